"""What an applicant may ask for, whoever else is on the mesh."""

from msgspec.structs import replace

from cotal.wire import limits
from cotal.wire.channels import check_pattern
from cotal.wire.errors import CotalError
from cotal.wire.keys import is_user_key
from cotal.wire.names import check_name, check_role, check_token, check_user_endpoint, quote
from cotal.wire.registry import Applicant
from cotal.wire.rights import Rights
from cotal.wire.runs import is_run


def check_applicant(applicant: Applicant) -> None:
    check_name(applicant.name)
    rights = applicant.rights
    for role in (*rights.roles, *([] if applicant.role is None else [applicant.role])):
        check_role(role)
    for patterns in (rights.read, rights.post, applicant.subscribe):
        if len(patterns) > limits.CHANNEL_PATTERNS:
            raise CotalError(f"The limit is {limits.CHANNEL_PATTERNS} channels: cover them with a pattern.")
        for pattern in patterns:
            check_pattern(pattern)
    for endpoint in (*rights.serves, *(grant.endpoint for grant in rights.endpoints)):
        check_user_endpoint(endpoint)
    for grant in rights.endpoints:
        for token in (*grant.commands, grant.instance_id or "any"):
            check_token(token, "command or instance")
    if is_run(applicant.name) != (applicant.kind == "run"):
        raise CotalError("A name of the form run-<32 hex digits> is for a workflow run alone: choose another.")
    if applicant.kind not in ("agent", "endpoint", "person", "run"):
        raise CotalError(f"{quote(applicant.kind)} is not a kind of peer: use agent or endpoint.")


def check_key(key: str) -> str:
    if not is_user_key(key):
        raise CotalError("The public key is not a NATS user key.")
    return key


def guest_rights(bound: Rights, applicant: Applicant) -> Rights:
    """What a guest's agent gets. `>` means all that its owner has, and only the mesh's own owner starts runs."""
    asked = applicant.rights
    fitted = replace(
        asked,
        read=bound.read if asked.read == (">",) else asked.read,
        post=bound.post if asked.post == (">",) else asked.post,
        capabilities=("spawn",) if asked.capabilities else (),
    )
    role = [f"the role {applicant.role}"] if applicant.role not in (None, *bound.roles) else []
    if excess := [*fitted.beyond(bound), *role]:
        raise CotalError(
            f"This machine's invitation does not cover {', '.join(excess[:10])}: ask the operator for a wider one.",
            "permission-denied",
        )
    return fitted
