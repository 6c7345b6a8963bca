"""What each argument of an effect must look like. A rule takes JSON, and returns what the request records.

The checker applies the same rules to literals, so most mistakes are found before a run starts.
"""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from cotal.lang import limits, requests
from cotal.lang.errors import Fault, brief
from cotal.lang.patterns import compile_pattern

T = TypeVar("T")
Rule = Callable[[Any], Any]

STEP_NAME = re.compile(r"[a-z0-9]([a-z0-9-]{0,62}[a-z0-9])?")

_MILLISECONDS = {"ms": 1, "s": 1_000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
_FIELD_TYPES = {
    "string": (str,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "record": (dict,),
    "null": (type(None),),
}


def shaped(data: Any, shape: type[T], what: str, code: str = "L4016") -> T:
    try:
        return msgspec.convert(data, shape)
    except msgspec.ValidationError as error:
        raise Fault(code, f"{what} has the wrong shape: {str(error)[:200]}.") from None


def milliseconds(text: Any) -> int:
    found = re.fullmatch(r"([0-9]{1,15})(ms|s|m|h|d)", text) if isinstance(text, str) else None
    if not found or (length := int(found[1]) * _MILLISECONDS[found[2]]) > 36_500 * _MILLISECONDS["d"]:
        form = 'digits and one of ms, s, m, h or d, such as "90s", up to 100 years'
        raise Fault("L2034", f"{brief(str(text))} is not a duration: write a string of {form}.")
    return length


def duration(text: Any) -> Any:
    milliseconds(text)
    return text


def key_part(text: Any) -> str:
    """Checks a step's name or a branch's key."""
    if not isinstance(text, str):
        raise Fault("L3025", f"{brief(str(text))} cannot name a step or branch: use a string.")
    if re.search(r"[/#:\x00-\x1f\x7f-\x9f]", text) or len(text) > limits.NAME_CHARS:
        allowed = f"up to {limits.NAME_CHARS} characters on one line, without /, # or :"
        raise Fault("L3025", f"{brief(text)} cannot name a step or branch: use {allowed}.")
    return text


def agent(handle: Any) -> str:
    match handle:
        case {"agent": str(identity)}:
            return identity
    raise Fault("L3050", f"{brief(str(handle))} is not an agent: pass the handle that spawn returned.")


def agents(handles: Any) -> list[str]:
    if not isinstance(handles, list):
        raise Fault("L3050", "This takes a list of agents: put the handles in [ ].")
    return [agent(handle) for handle in handles]


def assignee(given: Any) -> str:
    """Takes an agent's handle, a peer's name or a @role."""
    return given if isinstance(given, str) else agent(given)


def task(handle: Any) -> str:
    match handle:
        case {"task": str(identity)} | str(identity):
            return identity
    raise Fault("L4016", f"{brief(str(handle))} is not a task: pass what addTask returned, or an id.")


def tasks(handles: Any) -> list[str]:
    return [task(handle) for handle in shaped(handles, list[Any], "after")]


def text(given: Any) -> str:
    if not isinstance(given, str) or not given.strip():
        raise Fault("L4016", f"{brief(str(given))} is not a text: give a string that is not blank.")
    return given


def command(words: Any) -> list[str]:
    if not (isinstance(words, list) and words and all(isinstance(word, str) and "\0" not in word for word in words)):
        raise Fault("L3051", 'A command never goes through a shell: give a list of strings, such as ["npm", "test"].')
    return words


def channel(handle: Any) -> str:
    match handle:
        case {"channel": name}:
            return channel_name(name)
    raise Fault("L4016", f'{brief(str(handle))} is not a channel: pass channel("name").')


def channel_name(name: Any) -> str:
    if not isinstance(name, str) or not name or re.search(r"[*>\s]", name):
        raise Fault("L4016", f"{brief(str(name))} does not name one channel: give a name without wildcards or spaces.")
    return name


def channels(handles: Any) -> list[str]:
    return [channel(handle) for handle in shaped(handles, list[Any], "join")]


def persona(given: Any) -> dict[str, Any]:
    """Returns the fields of a `SpawnStep` that its first argument decides."""
    if isinstance(given, dict) and "persona" not in given:
        inline = shaped(given, requests.InlinePersona, "The inline persona", "L3049")
        if not re.fullmatch(r"[A-Za-z0-9_-]+", inline.name) or not inline.prompt.strip():
            raise Fault("L3049", "An inline persona needs a prompt, and a name of letters, digits, _ or -.")
        return {"persona": inline.name, "model": inline.model, "variant": inline.variant, "inline": given}
    named = shaped(
        {"persona": given} if isinstance(given, str) else given, requests.NamedPersona, "The persona", "L3049"
    )
    key_part(named.persona)
    return msgspec.structs.asdict(named)


def permits(given: Any) -> dict[str, Any]:
    budgets = dict(shaped(given, dict[str, Any], "permits"))
    metered = {key: rule(budgets.pop(key)) for key, rule in _PERMITS.items() if key in budgets}
    return {**metered, "unmetered": list(budgets)}


def supervise(given: Any) -> dict[str, Any]:
    policy = shaped(given, dict[str, Any], "supervise")
    return {**policy, "restarts": count(policy.get("restarts")), "window": milliseconds(policy.get("window", "10m"))}


def count(number: Any) -> int:
    if type(number) is not int or number < 0:
        raise Fault("L4016", f"{brief(str(number))} is not a count: give a whole number.")
    return number


def absolute_path(path: Any) -> str:
    if not isinstance(path, str) or not path.startswith("/"):
        raise Fault("L3048", "cwd must be an absolute path.")
    return path


def placement(given: Any) -> Any:
    shaped(given, requests.Placement, "placement", "L3048")
    return given


def schema(given: Any) -> Any:
    if not isinstance(given, dict) or not all(type(kind) is str and kind in _FIELD_TYPES for kind in given.values()):
        kinds = ", ".join(f'"{kind}"' for kind in _FIELD_TYPES)
        raise Fault("L4022", f"An ask's schema is not JSON Schema: map each required field to one of {kinds}.")
    return given


def schema_mismatch(fields: dict[str, str], answer: Any) -> str | None:
    """Says why an answer does not fit an ask's schema, if it does not."""
    if not isinstance(answer, dict):
        return "the answer must be a record"
    wrong = [
        name for name, kind in fields.items() if name not in answer or type(answer[name]) not in _FIELD_TYPES[kind]
    ]
    return "; ".join(f"{brief(name)} must be given, of type {fields[name]}" for name in wrong[:10]) or None


def fact(given: Any) -> Any:
    notice = shaped(given, requests.NoticeFact, "The notice", "L3043")
    if not (STEP_NAME.fullmatch(notice.decision) and STEP_NAME.fullmatch(notice.outcome)):
        raise Fault("L3043", 'A notice\'s decision and outcome are kebab-case words, such as "needs-work".')
    if len(notice.detail) > 8 or not all(STEP_NAME.fullmatch(key) and len(key) <= 32 for key in notice.detail):
        raise Fault("L3043", "A notice's detail has at most 8 kebab-case keys of at most 32 characters.")
    for key, value in notice.detail.items():
        if isinstance(value, str) and (len(value) > 128 or re.search(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", value)):
            fix = "give longer text to the turn, as its `prompt` or `input`"
            raise Fault("L3043", f"The notice's {key} must be one line of at most 128 characters: {fix}.")
    return given


def pattern(text: Any) -> Any:
    compile_pattern(shaped(text, str, "matches"))
    return text


def event(given: Any) -> Any:
    if not isinstance(given, dict) or "event" not in given:
        raise Fault(
            "L4016", "wait takes an event: message(...), idle(...), replied(...), down(...) or taskClosed(...)."
        )
    for key, rule in (("channel", channel_name), ("matches", pattern), ("duration", milliseconds)):
        if key in given:
            rule(given[key])
    return given


def anything(given: Any) -> Any:
    return given


def check_together(call: str, given: dict[str, Any]) -> None:
    """Applies the rules that span arguments. The checker passes `...` for a value that is not a literal."""
    if call == "checkpoint" and "to" in given and given.get("onExpiry") not in ("escalate", ...):
        raise Fault("L3044", '`to` names whom an expired checkpoint goes to: add onExpiry: "escalate", or drop `to`.')
    if call == "spawn" and "cwd" in given and "placement" not in given:
        raise Fault("L3048", "cwd is a path on one machine: add placement: { endpoint, instanceId } for its manager.")
    if call == "spawn" and "tree" in given and given.keys() & {"worktree", "cwd", "placement"}:
        raise Fault("L3048", "`tree` says where the agent works: leave out worktree, cwd and placement.")
    if call == "waitUntil" and type(every := given.get("every")) is int:
        deadline = given.get("deadline")
        if every < 1_000 or (type(deadline) is int and every > deadline):
            raise Fault("L3047", "`every` must be at least 1s, and no longer than the deadline.")


_PERMITS: dict[str, Rule] = {"turns": count, "wallClock": milliseconds}
