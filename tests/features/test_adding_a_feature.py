"""A feature is added by one folder and one line, as docs/architecture.md says."""

import shutil
from pathlib import Path

import cotal
from tests.rig.home import Home
from tests.rig.space import Space


def install_with_toy(folder):
    """Copies Cotal's source to `folder`, and adds the feature in `toy/` to that copy."""
    features = shutil.copytree(Path(cotal.__file__).parent, folder / "cotal") / "features"
    shutil.copytree(Path(__file__).with_name("toy"), features / "toy")
    listing = features / "__init__.py"
    listing.write_text(listing.read_text().replace("FEATURES = [\n", 'FEATURES = [\n    "toy",\n'))


async def test_one_folder_and_one_line_add_a_command_a_tool_and_two_services(tmp_path):
    install_with_toy(tmp_path)
    with Home() as home:
        home.env["PYTHONPATH"] = str(tmp_path)
        with Space(home) as space:
            assert "greet       have the mesh say hello" in space.cotal("help", "--all")
            assert space.cotal("greet", "Ann") == "Hello, Ann, from the registry.\nHello, Ann, from a manager.\n"
            assert "- greet (read" in space.cotal("describe", "registry")
            async with space.mcp("bob") as bob:
                assert "cotal_greet" in [tool["name"] for tool in bob.tools]
                assert await bob.call("cotal_greet", name="Bob") == "Hello, Bob, from the registry."
