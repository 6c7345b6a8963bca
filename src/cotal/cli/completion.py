"""Tab completion. Each shell's stub asks `cotal __complete`, which reads local files and never the mesh."""

import codecs
import os
from argparse import Action, ArgumentParser, Namespace, _SubParsersAction
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote

from cotal.agent.identity import project_root
from cotal.cli import all_commands
from cotal.cli.dispatch import parser_for
from cotal.cli.output import note, say
from cotal.system.conventions import powershell_profiles, shell_name, user_config_home
from cotal.system.quoting import shell_quote
from cotal.wire.channels import is_concrete
from cotal.wire.errors import CotalError
from cotal.workspace.files import write_text
from cotal.workspace.meshes import known_meshes
from cotal.workspace.personas import list_personas, load_persona
from cotal.workspace.project import find_root

# Candidates come from files that agents can write, so no stub lets its shell expand them.
STUBS = {
    "bash": r"""_cotal() {
  local word
  COMPREPLY=()
  while IFS= read -r word; do
    COMPREPLY+=("$(printf %q "$word")")
  done < <(cotal __complete "--current=${COMP_WORDS[COMP_CWORD]}" -- "${COMP_WORDS[@]:1:COMP_CWORD-1}")
}
complete -o default -F _cotal cotal
""",
    "zsh": r"""(( $+functions[compdef] )) || { autoload -Uz compinit && compinit }
_cotal() {
  local -a found
  found=(${(f)"$(cotal __complete "--current=${(Q)PREFIX}" -- "${(@Q)words[2,CURRENT-1]}")"})
  if (( $#found )); then compadd -a found; else _files; fi
}
compdef _cotal cotal
""",
    "fish": r"""function __cotal_complete
    set -l words (commandline -opc)
    set -l current (commandline -ct)
    set -e words[1]
    cotal __complete "--current=$current" -- $words; or return
end
complete -c cotal -f -a '(__cotal_complete)'
complete -c cotal -F -n 'string match -qr "^[.~]|/" -- (commandline -ct)'
""",
    "powershell": r"""Register-ArgumentCompleter -Native -CommandName cotal -ScriptBlock {
  param($current, $line, $cursor)
  $words = @($line.CommandElements | Select-Object -Skip 1 |
    Where-Object { $_.Extent.EndOffset -lt $cursor } | ForEach-Object { $_.Extent.Text })
  $typed = $current.Trim("'", '"')
  cotal __complete "--current=$typed" '--' @words | ForEach-Object {
    $quoted = [System.Management.Automation.Language.CodeGeneration]::EscapeSingleQuotedStringContent($_)
    $text = if ($_ -match '^[\w.-]+$') { $_ } else { "'$quoted'" }
    [System.Management.Automation.CompletionResult]::new($text, $_, 'ParameterValue', $_)
  }
}
""",
}


def completion_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("what", choices=(*STUBS, "install"), help="print that shell's stub, or install one")
    parser.add_argument("shell", nargs="?", choices=tuple(STUBS), help="the shell to install for (default: $SHELL)")


def completion(args: Namespace) -> None:
    """examples:
    source <(cotal completion zsh)
    cotal completion install
    """
    if args.what != "install":
        if args.shell:
            raise CotalError("Name one shell, or use `cotal completion install SHELL`.")
        return say(STUBS[args.what].rstrip())
    shell = args.shell or shell_name().replace("pwsh", "powershell")
    if shell not in STUBS:
        raise CotalError(f"$SHELL is none of {', '.join(STUBS)}: name the shell after `install`.")
    files = " and ".join(map(str, _install(shell)))
    return say(f"Completion for {shell} is installed in {files}, and works in each new shell.")


def _install(shell: str) -> list[Path]:
    config = user_config_home()
    if shell == "fish":
        write_text(stub := config / "fish" / "completions" / "cotal.fish", STUBS[shell])
        return [stub]
    write_text(stub := config / "cotal" / f"completion.{shell.replace('powershell', 'ps1')}", STUBS[shell])
    if shell == "powershell":
        startups = powershell_profiles()
        quoted = "'" + str(stub).replace("'", "''") + "'"
        if not quoted.isascii():  # Windows PowerShell reads a profile in the system's code page
            quoted = f"([uri]::UnescapeDataString('{quote(str(stub))}'))"
        line = f"if (Test-Path -LiteralPath {quoted}) {{ . {quoted} }}"
    else:
        startups = [Path((shell == "zsh" and os.environ.get("ZDOTDIR")) or Path.home(), f".{shell}rc")]
        line = f"if [ -f {shell_quote(str(stub))} ]; then . {shell_quote(str(stub))}; fi"
    for startup in startups:
        _add_line(startup, line)
    return startups


def _add_line(path: Path, line: str) -> None:
    """Appends a line that a file lacks, in the file's own encoding: Windows PowerShell writes UTF-16."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab+") as file:
        file.seek(0)
        encoding = "utf-16-le" if (content := file.read()).startswith(codecs.BOM_UTF16_LE) else "utf-8"
        if line not in content.decode(encoding, "surrogateescape").splitlines():
            file.write(f"\n{line}\n".encode(encoding, "surrogateescape"))


def __complete_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--current", default="", help="the word being typed")
    parser.add_argument("words", nargs="*", help="the words before it")


def __complete(args: Namespace) -> int:
    """Prints all of the candidates, or fails and prints none."""
    try:
        found = sorted({word for word in _candidates(args.words, args.current) if word.startswith(args.current)})
    except CotalError as error:
        if os.environ.get("COTAL_COMPLETE_DEBUG"):
            note(f"cotal: {error}")
        return 1
    for word in filter(str.isprintable, found):
        say(word)
    return 0


def _candidates(words: list[str], current: str) -> Iterable[str]:
    commands = {name: entry for name, entry in all_commands().items() if entry[1]}
    if words in ([], ["help"]):
        return commands
    if words[0] not in commands:
        return ()
    parser: ArgumentParser = parser_for(words[0], *commands[words[0]])
    positionals = parser._get_positional_actions()
    given: dict[str, str] = {}
    option: Action | None = None  # one that still waits for its value
    for word in words[1:]:
        if option:
            if word != "=":  # bash splits --space=demo into three words
                given[option.dest], option = word, None
        elif word.startswith("-") and word != "-":
            flag, equals, value = word.partition("=")
            option = parser._option_string_actions.get(flag)
            if option and (equals or option.nargs == 0):
                given[option.dest], option = value, None
        elif positionals:
            filled = positionals[0] if positionals[0].nargs in ("*", "+") else positionals.pop(0)
            given[filled.dest] = word
            if isinstance(filled, _SubParsersAction) and word in filled.choices:
                parser = filled.choices[word]
                positionals = parser._get_positional_actions()
    if option is None and current.startswith("-"):
        return parser._option_string_actions
    wanted = option or next(iter(positionals), None)
    return () if wanted is None else map(str, wanted.choices or _values(words[0], wanted.dest, given))


def _values(command: str, what: str, given: dict[str, str]) -> Iterable[str]:
    if command == "send" and what == "target":
        what = {"dm": "name", "msg": "channel", "ask": "role"}.get(given.get("kind", ""), "")
    elif (command, what) == ("channels", "name"):
        what = "channel"
    if what == "space":
        return [mesh.space for mesh in known_meshes() if mesh.running or command == "up"]
    if what == "agent":
        from cotal.hosts.catalog import names

        return names()
    if what not in ("persona", "name", "mention", "role", "channel", "subscribe", "allow_subscribe", "allow_publish"):
        return ()
    here = command in ("personas", "go") and "space" not in given
    files = list_personas(find_root(Path.cwd()) if here else project_root(given.get("space")))
    if (command, what) == ("personas", "persona"):  # a broken one is what `edit` and `rm` are for
        return files
    personas = [load_persona(file) for file in files.values()]
    if what == "persona":
        return files
    if what in ("name", "mention"):
        return [persona.name for persona in personas]
    if what == "role":
        return [persona.role for persona in personas if persona.role]
    declared = [(*persona.subscribe, *persona.allow_subscribe, *persona.allow_publish) for persona in personas]
    return [channel for channels in declared for channel in channels if is_concrete(channel)]
