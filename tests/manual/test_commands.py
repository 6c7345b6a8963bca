"""Every command that the help, the docs or a message shows is one that the real parser takes."""

import re
import shlex
import subprocess

import pytest

from cotal.cli import all_commands
from cotal.cli.dispatch import parser_for
from tests.manual.reading import FENCED, PAGES, ROOT, blocks, typed
from tests.rig.space import COTAL

KNOWN = {name: entry for name, entry in all_commands().items() if entry[1]}


def commands_in(line):
    """The arguments of each `cotal` in a line of shell."""
    words = shlex.shlex(line, posix=True, punctuation_chars=True)
    words.whitespace_split = True
    found = [[]]
    for word in words:
        if set(word) <= set(words.punctuation_chars):
            found.append([])
        elif found[-1] or "=" not in word:
            found[-1].append(word)
    return [command[1:] for command in found if command and command[0] in ("cotal", "scripts/cotal")]


def parser(name):
    return parser_for(name, *KNOWN[name])


def actions_of(name):
    """The words that choose what a command does, such as `new` in `cotal personas new`."""
    listed = re.findall(r"^  (\w+) .*  ", parser(name).epilog, re.MULTILINE)
    first = next(iter(parser(name)._get_positional_actions()), None)
    return set(listed or (first and first.dest in ("action", "kind") and first.choices) or ())


def listed_by(*arguments):
    shown = subprocess.run([COTAL, *arguments], capture_output=True, text=True, check=True).stdout
    return re.findall(r"^  (\w+) ", shown, re.MULTILINE), shown


def test_the_help_shows_a_working_day_and_leads_to_every_other_command():
    day, shown = listed_by("--help")
    assert len(day) == 12 and day[0] == "go" and len(shown.splitlines()) <= 26
    assert "`cotal help --all`" in shown
    assert listed_by()[0] == listed_by("help")[0] == day
    assert sorted(listed_by("help", "--all")[0]) == sorted(listed_by("--help", "--all")[0]) == sorted(KNOWN)


@pytest.mark.parametrize("name", KNOWN)
def test_help_explains_each_option_and_has_an_example_of_each_action(name):
    _, *examples = re.split(r"^examples?:", parser(name).format_help(), maxsplit=1, flags=re.MULTILINE)
    shown = [command for line in "".join(examples).splitlines() for command in commands_in(line)]
    assert shown and {command[0] for command in shown} == {name}
    for command in shown:
        parser(name).parse(command[1:])
    assert actions_of(name) <= {word for command in shown for word in command[1:2]}
    assert [action.dest for action in parser(name)._actions if not (action.help or action.choices)] == []


@pytest.mark.parametrize("page", PAGES)
def test_each_command_line_in_the_docs_parses(page):
    for line in (line for language in ("sh", "console") for block in blocks(page, language) for line in typed(block)):
        for name, *arguments in commands_in(line):
            parser(name).parse(arguments)


def test_each_command_and_option_that_prose_or_a_message_names_exists():
    texts = {page: FENCED.sub("", text) for page, text in PAGES.items()}
    texts |= {str(file.relative_to(ROOT)): file.read_text() for file in ROOT.glob("src/cotal/**/*.py")}
    named = [(place, *span) for place, text in texts.items() for span in re.findall(r"`cotal ([a-z]+)([^`]*)`", text)]
    assert len(named) > 200
    options = {name: set(parser(name)._option_string_actions) for name in KNOWN} | {"help": {"--all"}}
    wrong = [
        f"{place}: cotal {name}{rest}"
        for place, name, rest in named
        if name not in options or set(re.findall(r"(?<=[ \[])--?[a-z][\w-]*", rest)) - options[name]
    ]
    assert wrong == []
