"""What a model is told says what to do next."""

from tests.rig.puppet import puppet


async def test_a_bad_argument_is_told_what_it_must_be_and_null_means_left_out(space):
    async with puppet(space, "ann") as ann:
        assert "`mode` must be one of task, fyi." in await ann.refused("cotal_dm", to="a", text="b", mode="urgent")
        assert "`mentions` must be an array of strings." in await ann.refused("cotal_send", text="b", mentions="bob")
        assert "missing required field `text`" in await ann.refused("cotal_dm", to="a", text=None)
        assert await ann.call("cotal_inbox", peek=None) == "No new messages."


async def test_the_card_says_how_to_wait_and_the_roster_what_a_peer_is_for(space):
    name = space.persona("plain", description='Knows the "parser"')
    async with puppet(space, "ann") as ann, space.mcp(name) as plain:
        assert "Mail wakes you" in (card := await ann.call("cotal_orientation")) and "A DM to operator" in card
        assert "Mail cannot wake you" in await plain.call("cotal_orientation")
        assert 'described as "Knows the &quot;parser&quot;"' in await ann.call("cotal_roster")


async def test_a_role_given_for_a_name_is_called_one(space):
    role = space.unique("role")
    async with puppet(space, "ann", role=role) as ann:
        advice = f"It is a role: send @{role} a request, or name a holder, such as {ann.name}."
        assert advice in await ann.refused("cotal_ask", to=role, text="Anyone?")
