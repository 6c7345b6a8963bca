import shutil
import subprocess
import sys
from pathlib import Path

import cotal

PROGRAM = """
import pathlib, shutil, cotal
from cotal.workspace.pinning import pin_code

pin_code("wire", "lang")
package = pathlib.Path(cotal.__file__).parent
assert package.parent == pathlib.Path.cwd()
(package / "wire/durations.py").write_text("raise SystemExit('the new version')")
shutil.rmtree(package / "lang")
import cotal.lang.limits
from cotal.wire.durations import parse_duration
print(parse_duration("2m"))
"""


def test_a_late_import_gets_the_version_that_the_process_started_with(tmp_path):
    shutil.copytree(Path(cotal.__file__).parent, tmp_path / "cotal", ignore=shutil.ignore_patterns("__pycache__"))
    done = subprocess.run([sys.executable, "-c", PROGRAM], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stderr, float(done.stdout or 0)) == ("", 120)
