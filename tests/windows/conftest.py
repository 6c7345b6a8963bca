from tests.rig.install import WINDOWS

collect_ignore_glob = [] if WINDOWS else ["test_*.py"]  # `scripts/test windows` runs them
