"""Who a principal is, and what it may do to others.

`rights.py` says which subjects and commands a profile gets, and the broker enforces that. Every further decision that
turns on a profile, an owner or the spelling of an id is a predicate here.
"""

from typing import Protocol

from cotal.wire.directory import Principal
from cotal.wire.messages import Message
from cotal.wire.names import LOCAL, OPERATOR_ID, REGISTRY_ID, owner_of
from cotal.wire.rights import Access, Level, Rights


class HasRights(Protocol):
    """A directory entry, a credential's holder, an applicant or an invitation's offer."""

    @property
    def rights(self) -> Rights: ...


# Who a principal is.


def is_operator(who: HasRights) -> bool:
    """Tells whether it has the operator's rights, which a program with a minted admin credential has too."""
    return who.rights.profile == "admin"


def is_owner(who: HasRights) -> bool:
    """Tells whether it is the operator or a guest: a person to whom agents and managers answer."""
    return who.rights.profile in ("admin", "guest")


def is_agent(who: HasRights) -> bool:
    """Tells whether it has an agent's rights, which an endpoint or a workflow run has too."""
    return who.rights.profile == "agent"


def is_observer(who: HasRights) -> bool:
    return who.rights.profile == "observer"


def is_manager(who: HasRights) -> bool:
    return who.rights.profile == "manager"


def is_enroller(who: HasRights) -> bool:
    return who.rights.profile == "enroller"


def is_invitation(who: HasRights) -> bool:
    return who.rights.profile == "invited"


def belongs_to_guest(entry: Principal) -> bool:
    """Tells whether it is a guest, or one of a guest's agents or managers."""
    return entry.owner != LOCAL


def is_part_of_mesh(entry: Principal) -> bool:
    """Tells whether the daemon made it for its own use, so that nobody enrolled or invited it."""
    return entry.parent is None and entry.machine is None and not entry.offer


def hosts_runs(entry: Principal) -> bool:
    """Tells whether it is a daemon's own manager, which keeps the journals and reads channels for runs."""
    return is_manager(entry) and entry.parent is None


def speaks_for_user(principal: str) -> bool:
    """Tells whether this id is the operator's, on the first machine or on one invited with --same-owner.

    No agent's id fits, because each has a `_`.
    """
    return principal.startswith(OPERATOR_ID) and "_" not in principal


def is_registry(principal: str) -> bool:
    return principal == REGISTRY_ID


def is_from_cotal(message: Message) -> bool:
    """Tells whether a message is a notice from Cotal itself, and not a peer's word."""
    return is_registry(message.sender.id)


# What it may do to others.


def permissions_bound(parent: Principal) -> Level | None:
    """Gives the highest permissions that an agent which `parent` starts may have."""
    return "full" if is_owner(parent) else parent.permissions


def may_enrol_for(caller: Principal, parent: Principal) -> bool:
    return not is_enroller(caller) and parent.owner == caller.owner


def may_give_role(parent: Principal, role: str | None) -> bool:
    """Tells whether `parent` may start an agent in this role, on a mesh with sign-in."""
    return not (belongs_to_guest(parent) and is_agent(parent)) or role in (None, *parent.rights.roles)


def may_ask_for(caller: Principal, requester: Principal) -> bool:
    """Tells whether `caller` may add a task in the name of `requester`, as a manager does for a run or a landing."""
    return (is_owner(caller) or is_manager(caller)) and requester.owner == caller.owner


def may_start_or_stop(caller: Principal, entry: Principal) -> bool:
    """Tells whether `caller` may resume or release `entry`: its owner may, and so may the launcher that holds it."""
    # In a cluster a run passes from one daemon's manager to another's.
    holds = entry.held_by in (None, caller.id) or (entry.kind == "run" and hosts_runs(caller))
    return (
        entry.parent is not None and entry.owner == caller.owner and (is_owner(caller) or (is_agent(entry) and holds))
    )


def may_call_manager(caller: Principal, manager_id: str, access: Access) -> bool:
    """Tells whether a manager takes this call. Only a manager's owner starts, stops or watches its agents."""
    return caller.owner == owner_of(manager_id) or access in ("anyone", "peer")


def commands_manager(caller: Principal, manager_id: str) -> bool:
    """Tells whether `caller` is a manager's owner, or a workflow run that the operator started."""
    operators_run = caller.kind == "run" and speaks_for_user(caller.parent or "")
    return caller.owner == owner_of(manager_id) and (is_owner(caller) or operators_run)


def may_handle_worktree(caller: Principal, manager_id: str, *concerned: str | None) -> bool:
    """Tells whether `caller` may read, land or remove a tree. `concerned` are its agent and whoever started that."""
    return commands_manager(caller, manager_id) or (caller.owner == owner_of(manager_id) and caller.id in concerned)


def may_revoke(caller: Principal, entry: Principal) -> bool:
    return is_operator(caller) or entry.owner == caller.owner


def may_steer(caller: Principal, agent: Principal) -> bool:
    """Tells whether `caller` may answer an agent's approvals or have it compact. A guest's agents are the guest's."""
    return is_owner(caller) and caller.owner == agent.owner


def may_be_paused(entry: Principal) -> bool:
    return entry.kind == "agent" and is_agent(entry) and not entry.retired


def may_read_closing_words(reader: Principal, speaker: Principal | None) -> bool:
    """Tells whether `reader` may see how a turn of `speaker` ended, which is part of its transcript."""
    return is_operator(reader) or (speaker is not None and speaker.parent == reader.id)


def may_watch_mesh(who: HasRights) -> bool:
    return is_operator(who) or is_observer(who)
