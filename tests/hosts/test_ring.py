import pytest

from tests.rig.script import call
from tests.rig.space import eventually
from tests.rig.team import team_on
from tests.rig.variant import variants

pytestmark = pytest.mark.hosts

RING = ("claude", "codex", "opencode2", "pi", "hermes")


@pytest.mark.timeout(400)
@pytest.mark.long
async def test_a_message_goes_round_a_ring_of_five_vendors():
    hosts = [next(variant for variant in variants() if variant.pin == pin) for pin in RING]
    with team_on(*hosts) as team:
        members = [team.persona(agent=host.agent) for host in hosts]
        for name, _ in members:
            team.space.cotal("start", name, "--wait", "120")

        def passing(to, signed):
            """Each model passes on the text that it was really given, with its own name added."""

            def step(request):
                baton = request.new[request.new.index("baton:") :].partition("<")[0]
                return call("cotal_dm", to=to, text=f"{baton} {signed}")

            return step

        names = [name for name, _ in members]
        for (_, script), to, host in zip(members, names[1:] + names[:1], hosts, strict=True):
            script.on("baton:", passing(to, host.agent))
        team.space.cotal("send", "dm", names[0], "baton:")

        home = await members[0][1].saw("baton: claude codex opencode pi hermes", within=240)
        assert f'from="{names[-1]}"' in home.new
        await eventually(
            lambda: [row["unread"] for row in team.space.json("roster") if row["name"] in names] == [0] * 5
        )
