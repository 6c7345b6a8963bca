"""Programs are .exe files or batch files. Windows runs a batch file with cmd.exe, which reads its arguments as code.

No quoting is safe from that, since the file may expand them again. So the batch files that npm writes are read and not
run, and any other is given only arguments that mean nothing to cmd.exe.
"""

import errno
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

ARGUMENT_BYTES = 12_000  # a whole command line has 32,767 characters, and quoting can double an argument
HOME_VARIABLE = "USERPROFILE"
SHELL_VARIABLES = {"NODEFAULTCURRENTDIRECTORYINEXEPATH": "1"}
SYSTEM_VARIABLES = (
    *("PATH", "PATHEXT", "COMSPEC", "SYSTEMROOT", "SYSTEMDRIVE", "WINDIR", "OS", "TEMP", "TMP", "TMPDIR", "SHELL"),
    *("USERPROFILE", "HOME", "HOMEDRIVE", "HOMEPATH", "APPDATA", "LOCALAPPDATA", "ALLUSERSPROFILE", "PUBLIC"),
    *("USERNAME", "USERDOMAIN*", "COMPUTERNAME", "LOGONSERVER", "SESSIONNAME", "ONEDRIVE*", "DRIVERDATA", "MSYSTEM"),
    *("PROGRAMDATA", "PROGRAMFILES*", "PROGRAMW6432", "COMMONPROGRAM*", "PSMODULEPATH", "WT_SESSION"),
    *("NUMBER_OF_PROCESSORS", "PROCESSOR_*", *SHELL_VARIABLES),
)

_BATCH = (".bat", ".cmd")
_RUNNABLE = (".com", ".exe", *_BATCH)
_SYNTAX = re.compile(r'["%!^&|<>()\x00-\x1f]')
# All of a file by npm's cmd-shim, with each run of white space as one space. It starts a program or a script.
_NPM_SHIM = re.compile(
    r"@ECHO off GOTO start :find_dp0 SET dp0=%~dp0 EXIT /b :start SETLOCAL CALL :find_dp0 "
    r'(?:IF EXIST "%dp0%\\(?P<interpreter>\w+)\.exe" \( [^()]+ \) ELSE \( [^()]+ \) '
    r'endLocal & goto #_undefined_# 2>NUL \|\| title %COMSPEC% & (?:set PATHEXT=\S+ & )?"%_prog%" '
    r'(?P<flags>(?:[\w=.,:-]+ )*))?"%dp0%\\(?P<target>[^"%]+)" %\*'
)


def find_program(name: str, environ: Mapping[str, str]) -> str | None:
    """Windows by itself would look in the working folder first, where a project or an agent may have put anything."""
    on_path = [Path(folder.strip('"')) for folder in environ.get("PATH", "").split(";")]
    folders = [folder for folder in on_path if folder.is_absolute()] if Path(name).name == name else [Path.cwd()]
    suffixes = [""] if name.lower().endswith(_RUNNABLE) else _RUNNABLE
    files = (folder / f"{name}{suffix}" for folder in folders for suffix in suffixes)
    return next(map(str, filter(os.path.isfile, files)), None)  # `Path.is_file` raises in a forbidden folder


def direct_command(argv: Sequence[str], environ: Mapping[str, str]) -> Sequence[str]:
    if (program := find_program(argv[0], environ)) is None:
        raise FileNotFoundError(errno.ENOENT, "No such program", argv[0])
    if not program.lower().endswith(_BATCH):
        return (program, *argv[1:])
    if command := _behind_npm_shim(Path(program)):
        return direct_command((*command, *argv[1:]), environ)
    if not all(map(stays_text, (program.replace(" (x86)", ""), *argv[1:]))):  # a path with a space is quoted
        problem = "It is a batch file, and cmd.exe would run part of its path or an argument: use the .exe behind it"
        raise OSError(errno.EINVAL, problem)
    return (program, *argv[1:])


def stays_text(value: str) -> bool:
    return not _SYNTAX.search(value)


def write_alias(path: Path, program: str) -> None:
    path.with_suffix(".cmd").write_text('@"{}" %*\n'.format(program.replace("%", "%%")), "oem")


def _behind_npm_shim(file: Path) -> tuple[str, ...] | None:
    """Returns the command that a batch file would start, if npm wrote it."""
    if not (shim := _NPM_SHIM.fullmatch(" ".join(file.read_text("utf-8", "replace").split()))):
        return None
    target = str(file.parent.joinpath(*shim["target"].split("\\")))
    if not shim["interpreter"]:
        return (target,)
    beside = file.with_name(f"{shim['interpreter']}.exe")
    return (str(beside) if beside.exists() else shim["interpreter"], *shim["flags"].split(), target)
