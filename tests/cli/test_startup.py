"""Cotal's own processes put off collecting garbage while they load, and only until then."""

import subprocess
import sys

from tests.rig.home import Home

TWO_COMMANDS = """
import contextlib, gc, sys, weakref
from cotal.cli import run_here

class Cycle:
    def __init__(self):
        self.me = self

sys.argv[1:] = ["meshes"]
for _ in range(2):  # as in the command server
    garbage = weakref.ref(Cycle())
    with contextlib.suppress(SystemExit):
        run_here()
kept = [[] for _ in range(20_000)]
sys.exit(garbage() is not None)
"""


def test_garbage_is_collected_once_a_command_has_loaded():
    with Home() as home:
        subprocess.run([sys.executable, "-c", TWO_COMMANDS], env=home.env, cwd=home.project, check=True)
