from tests.rig.space import Space


def test_two_meshes_are_listed_chosen_between_and_reached_from_any_folder(home, shell):
    other, outside = (
        home.write(home.root / "other/.cotal/agents/olga.md", "---\nname: olga\n---\n").parents[2],
        home.path,
    )
    with Space(home, "--space", "first"):
        shell.cotal("up", "--space", "second", cwd=other)
        try:
            assert "cotal use" in shell.refused("status", cwd=outside)
            assert "no mesh third" in shell.refused("use", "third")
            shell.cotal("use", "second")
            assert {row["space"]: row["default"] for row in shell.json("meshes")} == {"first": False, "second": True}
            assert shell.json("status", cwd=outside)["space"] == "second"
            assert shell.json("status")["space"] == "first"
            assert shell.cotal("__complete", "--current=o", "--", "spawn", cwd=outside) == "olga\n"
            assert shell.cotal("__complete", "--", "spawn", "--space") == "first\nsecond\n"
            assert [row["running"] for row in shell.json("personas", "--running", cwd=outside)] == [False, False]
            made = shell.cotal("personas", "new", "n", "--prompt", "x", cwd=home.root)
            assert made.startswith(str(home.root / ".cotal"))
        finally:
            shell.cotal("down", "--space", "second")
        assert [row["space"] for row in shell.json("meshes")] == ["first"]
        assert shell.json("status", cwd=outside)["space"] == "first"
