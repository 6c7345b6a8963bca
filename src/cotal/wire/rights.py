"""What a principal may do. The broker enforces it through the imports of the principal's account."""

from typing import Literal, get_args

from msgspec import Struct

from cotal.wire.channels import allows

Profile = Literal["agent", "observer", "admin", "manager", "enroller", "guest", "invited"]
Capability = Literal["spawn", "run"]
# Who may call an endpoint command. The word is part of the command's subject, so the broker enforces it.
# No account imports `self`, so such a call reaches only the other connections of its own credential.
Access = Literal[
    "self", "anyone", "peer", "spawn", "run", "launcher", "control", "owner", "admin", "granted", "invited"
]
# How much a host lets its agent do unasked, in words that mean the same on every host. Each allows more than the last.
Level = Literal["read", "ask", "edit", "full"]
LEVELS: tuple[Level, ...] = get_args(Level)

_ACCESS: dict[Profile, tuple[Access, ...]] = {
    "agent": ("anyone", "peer"),
    "observer": ("anyone",),
    "enroller": ("launcher",),
    "manager": ("anyone", "peer", "launcher", "control"),
    "admin": ("anyone", "peer", "launcher", "control", "owner", "admin", "granted"),
    "guest": ("anyone", "peer", "launcher", "owner"),  # a person with an owner of their own
    "invited": ("invited",),
}


class EndpointGrant(Struct, frozen=True, omit_defaults=True, rename="camel", forbid_unknown_fields=True):
    endpoint: str
    commands: tuple[str, ...]
    instance_id: str | None = None


class Rights(Struct, frozen=True, omit_defaults=True, rename="camel"):
    profile: Profile = "agent"
    read: tuple[str, ...] = ()
    post: tuple[str, ...] = ()
    capabilities: tuple[Capability, ...] = ()
    endpoints: tuple[EndpointGrant, ...] = ()  # commands it may call on users' endpoints
    serves: tuple[str, ...] = ()  # endpoints it may answer for
    roles: tuple[str, ...] = ()  # those that a guest's agents may take, or that an agent may give its teammates
    workflow: bool = False  # a run's own principal, which may start agents and stop those that it started

    def can(self, capability: Capability) -> bool:
        return self.profile == "admin" or capability in self.capabilities

    @property
    def access(self) -> tuple[Access, ...]:
        granted: dict[Access, bool] = {"spawn": self.can("spawn") or self.workflow, "run": self.can("run")}
        return (*_ACCESS[self.profile], *(word for word, given in granted.items() if given))

    def may_read(self, pattern: str) -> bool:
        return self.profile == "admin" or allows(self.read, pattern)

    def may_call(self, endpoint: str, command: str, instance: str | None = None) -> bool:
        return any(
            grant.endpoint == endpoint and command in grant.commands and grant.instance_id in (None, instance)
            for grant in self.endpoints
        )

    def beyond(self, bound: "Rights") -> list[str]:
        """Lists in words the rights that `bound` lacks. Rights only narrow, so a child's list must be empty."""
        if bound.profile == "admin":
            return []
        profiles = ("agent", "manager") if bound.profile == "guest" else ("agent",)
        return [
            *([f"the {self.profile} profile"] if self.profile not in profiles else []),
            *(f"reading {pattern}" for pattern in self.read if not allows(bound.read, pattern)),
            *(f"posting to {pattern}" for pattern in self.post if not allows(bound.post, pattern)),
            *(f"the {capability} capability" for capability in self.capabilities if not bound.can(capability)),
            *(f"the role:{role} capability" for role in self.roles if role not in bound.roles),
            *(["a workflow's rights"] if self.workflow else []),
            *(f"serving {endpoint}" for endpoint in self.serves if endpoint not in bound.serves),
            *(
                f"calling {command} on {grant.endpoint}"
                for grant in self.endpoints
                for command in grant.commands
                if not bound.may_call(grant.endpoint, command, grant.instance_id)
            ),
        ]


OPERATOR_RIGHTS = Rights("admin", (">",), (">",))


def child_permissions(configured: Level | None, parent: Level | None) -> Level | None:
    """Gives the level of an agent that another starts: never above its parent's, nor above the operator's setting.

    None is the host's own setting. It could be anything, so it is compared with no level above `ask`.
    """
    if parent == "full":
        return configured
    if parent is None:
        return configured if configured in ("read", "ask") else None
    return min(parent, configured or "ask", key=LEVELS.index)
