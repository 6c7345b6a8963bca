"""Generates the reference pages of docs/ from the definitions in wire/ and tools/. `scripts/docs` runs it."""

import inspect
import json
from pathlib import Path

import msgspec

from cotal.features.endpoints.contract import built_in_commands
from cotal.tools.catalog import TOOLS
from cotal.wire.directory import Principal
from cotal.wire.messages import Message
from cotal.wire.presence import Presence
from cotal.wire.subjects import Stream, Subjects

DOCS = Path(__file__).parents[1] / "docs"
NOTICE = "`scripts/docs` generates this page from the code."

SPEC = """# Wire specification

The subjects, streams, records and commands that a client of a Cotal mesh meets on NATS. {notice}

## Identity

A principal's id is `<owner>.<actor>`, each made of letters, digits and `_`. The local owner is `local`. With auth on,
each principal has a NATS account of its own, whose imports are all that it may send and hear. A subject holds its
writer's id, so a reader takes the sender from the subject, and the sender's name and role from the directory.

## Subjects

`<sender>`, `<to>` and the other ids take two tokens. In an endpoint's name a dot becomes `~`, and in an instance's
id it becomes `-`. The instance `any` reaches one of the endpoint's servers.

{subjects}

## Streams

{streams}. Agents read them through consumers that the registry makes, and reach the JetStream API as `$COTAL.JS`.

## Messages

A message is one JSON object with exactly one of `channel`, `to` and `toService`. Its `id` is also its `Nats-Msg-Id`,
so a retry is stored once, and its `ts` is in epoch milliseconds. A part is `{{"kind": "text", "text": …}}` or
`{{"kind": "data", "data": …}}`. Readers skip unknown fields and kinds of part, and discard a message whose `from.id`
is not the subject's. Delivery is at least once. [The schema](schema.md) has every field.

## Commands

A call is `{{id, args}}` on the `call` subject. It is answered on the `answer` subject with `{{id, result}}` or
`{{id, error: {{code, message, outcome, details}}}}`. The access word is part of the subject, so the broker enforces it.
Each call needs a new `id` of at most 500 characters: the broker can deliver a call twice,
so a server ignores a caller's recent ones.
While a slow command runs, its server sends `{{id}}` each second, with `+` after the id.
A caller that has had one gives up after 10 s of silence.
`cotal describe ENDPOINT --json` gives the full schemas, and [endpoints](endpoints.md) covers serving your own.
Each endpoint's commands follow, by access word.

{commands}
"""


def table(heading, rows):
    lines = [heading, ["---"] * len(heading), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def subject_rows():
    subjects = Subjects("<space>")
    for name, method in inspect.getmembers(subjects, inspect.ismethod):
        parameters = inspect.signature(method).parameters
        if name.startswith("_") or "subject" in parameters or any(p.annotation is not str for p in parameters.values()):
            continue
        yield name.replace("_", " "), f"`{method(*(f'<{key}>' for key in parameters))}`"


def access_lines(commands):
    """Lists one endpoint's commands with their arguments, under the access word that each needs."""
    for access in sorted({command.access for command in commands}):
        yield f"- {access}"
        for command in sorted(commands, key=lambda command: command.name):
            if command.access == access:
                yield f"  - `{command.name}({', '.join(command.args.__struct_encode_fields__)})`"


def spec():
    commands = [
        f"### `{endpoint}`\n\n" + "\n".join(access_lines(known.values()))
        for endpoint, known in sorted(built_in_commands().items())
    ]
    return SPEC.format(
        notice=NOTICE,
        subjects=table(("Use", "Subject"), subject_rows()),
        streams=", ".join(f"`{stream}`" for stream in Stream),
        commands="\n\n".join(commands),
    )


def simplified(node):
    """Drops what a part of the schema need not say, and writes a choice of plain types as one list."""
    is_title = isinstance(node.get("title"), str)  # and not a field of that name
    node = {key: value for key, value in node.items() if value is not None and not (key == "title" and is_title)}
    if "anyOf" in node and all(choice.keys() == {"type"} for choice in node["anyOf"]):
        return {"type": [choice["type"] for choice in node.pop("anyOf")], **node}
    return node


def schema():
    (message, *_), definitions = msgspec.json.schema_components([Message, Presence, Principal])
    definitions = json.loads(json.dumps(definitions), object_hook=simplified)
    lines = ",\n".join(f"    {json.dumps(name)}: {json.dumps(part)}" for name, part in definitions.items())
    lines = lines.replace('"Principal"', '"Entry"')  # the name under which it was published
    return (
        f"# Message schema\n\nThe JSON Schema of a message, with those of presence and directory entries. {NOTICE}\n\n"
        '```json\n{\n  "$schema": "https://json-schema.org/draft/2020-12/schema",\n'
        f'  "$ref": "{message["$ref"]}",\n  "$defs": {{\n{lines}\n  }}\n}}\n```\n'
    )


def type_of(field):
    if "enum" in field:
        return ", ".join(f"`{choice}`" for choice in field["enum"])
    return f"{type_of(field['items'])} list" if "items" in field else field.get("type", "any")


def argument_line(name, field, required):
    label = f"**`{name}`**" if required else f"`{name}`"
    kind = "" if type_of(field) == "string" else f" ({type_of(field)})"
    meaning = f": {field['description']}" if "description" in field else ""
    return f"- {label}{kind}{meaning}"


def tools():
    parts = [
        f"# MCP tools\n\nEvery `cotal_*` tool, as a model is shown it. {NOTICE}",
        "An argument is a string unless another type is given. Those in **bold** are required.",
    ]
    for tool in TOOLS:
        facts = {"Read-only.": tool.read_only, f"Needs the `{tool.needs}` capability.": tool.needs}
        parts += [f"## {tool.name}", " ".join([tool.description, *(fact for fact, holds in facts.items() if holds)])]
        shape = tool.schema()
        required = shape.get("required", ())
        lines = [argument_line(name, field, name in required) for name, field in shape["properties"].items()]
        parts += ["\n".join(lines)] if lines else []
    return "\n\n".join(parts) + "\n"


PAGES = {"spec": spec, "schema": schema, "mcp-tools": tools}

if __name__ == "__main__":
    for name, generate in PAGES.items():
        (DOCS / f"{name}.md").write_text(generate(), encoding="utf-8")
