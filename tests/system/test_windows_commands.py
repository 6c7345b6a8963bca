"""How command lines are made for Windows. This is logic alone, so it runs on every system."""

import os
import re
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cotal.system.windows.programs import direct_command, find_program
from cotal.system.windows.quoting import shell_join, shell_quote, shell_split

HEAD = "@ECHO off\nGOTO start\n:find_dp0\nSET dp0=%~dp0\nEXIT /b\n:start\nSETLOCAL\nCALL :find_dp0\n"
NPM_10 = HEAD + (
    '\nIF EXIST "%dp0%\\node.exe" (\n  SET "_prog=%dp0%\\node.exe"\n) ELSE (\n  SET "_prog=node"\n'
    "  SET PATHEXT=%PATHEXT:;.JS;=;%\n)\n\n"
    'endLocal & goto #_undefined_# 2>NUL || title %COMSPEC% & "%_prog%" --no-warnings "%dp0%\\lib\\cli.js" %*\n'
)
FILES = {
    "script.cmd": NPM_10,
    "script": "#!/bin/sh\n",
    "binary.cmd": HEAD + '"%dp0%\\lib\\host.exe"   %*\n',
    "edited.cmd": NPM_10.replace("SETLOCAL", "SETLOCAL\nSET PROFILE=work"),
    "own.bat": "@host %*\n",
    "node.exe": "",
    "lib/host.exe": "",
}
hostile = st.lists(st.text(st.sampled_from('&|<>^%!()"\\ \r\n\ta=;,') | st.characters(), max_size=12), max_size=4)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("npm")
    (made / "lib").mkdir()
    for name, text in FILES.items():
        (made / name).write_text(text, newline="\r\n")
    return made


@given(hostile)
def test_the_program_behind_an_npm_shim_gets_any_text_without_cmd(folder, words):
    node, script, binary = (str(folder / name) for name in ("node.exe", "lib/cli.js", "lib/host.exe"))
    assert direct_command(["script", *words], {"PATH": str(folder)}) == (node, "--no-warnings", script, *words)
    assert direct_command(["binary", *words], {"PATH": str(folder)}) == (binary, *words)


@given(st.sampled_from(["own", "edited"]), hostile)
def test_any_other_batch_file_gets_nothing_that_cmd_would_read(folder, name, words):
    try:
        command = direct_command([name, *words], {"PATH": str(folder)})
    except OSError as error:
        assert "batch file" in error.strerror
    else:
        assert list(command[1:]) == words
        assert re.fullmatch(r'([^"]|"[^"]*")*', line := subprocess.list2cmdline(words))
        assert not set(line) & set("&|<>^%!()\r\n\0")


def test_another_batch_file_is_run_with_plain_arguments(folder):
    words = ["--model=a/b", r"C:\My files\x.json"]
    assert direct_command(["edited", *words], {"PATH": str(folder)}) == (str(folder / "edited.cmd"), *words)


def test_a_batch_file_is_refused_if_cmd_would_read_its_own_path(tmp_path):
    for name in ("R&D", "Program Files (x86)"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "own.bat").touch()
    assert direct_command(["own"], {"PATH": str(tmp_path / name)}) == (str(tmp_path / name / "own.bat"),)
    with pytest.raises(OSError, match="batch file"):
        direct_command(["own"], {"PATH": str(tmp_path / "R&D")})


def test_a_forbidden_folder_on_path_is_passed_over(folder, monkeypatch):
    def stat(path, real=os.stat, **options):
        if "systemprofile" in str(path):
            raise PermissionError
        return real(path, **options)

    monkeypatch.setattr(os, "stat", stat)
    assert find_program("own", {"PATH": f"{folder / 'systemprofile'};{folder}"}) == str(folder / "own.bat")


def test_a_program_is_not_taken_from_the_working_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)
    assert find_program("own", {"PATH": ";.;"}) is None
    assert find_program("own", {"PATH": f';"{folder}"'}) == str(folder / "own.bat")
    with pytest.raises(FileNotFoundError):
        direct_command(["own"], {})


@pytest.mark.parametrize(
    ("word", "quoted"),
    [("cotal/x", "cotal/x"), ("", '""'), (r"C:\a & b", r'"C:\a & b"'), ("it's $(x)", "'it''s $(x)'"), ("a\\", "'a\\'")],
)
def test_a_word_is_quoted_for_the_persons_shell(word, quoted):
    assert shell_quote(word) == quoted


@given(st.lists(st.text(st.sampled_from('ab \\:#&$%"'), max_size=8), max_size=4))
def test_splitting_undoes_joining_and_keeps_backslashes(words):
    assert shell_split(shell_join(words)) == words
