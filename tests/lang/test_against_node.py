import json
import subprocess

import pytest

from tests.lang.generate import NODE_LIBRARY, program
from tests.lang.running import logged
from tests.rig.install import installed

pytestmark = pytest.mark.slow


def test_generated_programs_log_the_same_as_under_node():
    programs = [program(seed) for seed in range(300)]
    runs = "".join(f"out = []; {{ {source} }}; console.log(JSON.stringify(out));\n" for source in programs)
    # pi runs on Node, so its install brings one.
    node = subprocess.run(
        [installed("pi") / "node", "--input-type=module"], input=(NODE_LIBRARY + runs).encode(), capture_output=True
    )
    assert node.returncode == 0, node.stderr.decode()
    for source, line in zip(programs, node.stdout.splitlines(), strict=True):
        # Through text, so that 1 is not true; through floats, since 1e21 can be written in two ways.
        ours, theirs = (json.loads(text, parse_int=float) for text in (json.dumps(logged(source)), line))
        assert repr(ours) == repr(theirs), source
