"""The space's signing keys, all derived from one secret, and the JWTs that they sign."""

import hmac
import time
from base64 import b32encode
from hashlib import sha256

import msgspec
from msgspec.structs import replace

from cotal.broker import grants
from cotal.wire.directory import Principal
from cotal.wire.durations import now_ms
from cotal.wire.keys import Credential, CredentialHolder, KeyKind, NKey, base64url, jwt_claims
from cotal.wire.names import REGISTRY_ID
from cotal.wire.subjects import JS, Subjects

# In a JWT an omitted limit means zero.
_USER_LIMITS = {"subs": -1, "data": -1, "payload": -1}
_ACCOUNT_LIMITS = {**_USER_LIMITS, "conn": -1, "leaf": 0, "imports": -1, "exports": -1, "wildcards": True}
_JETSTREAM_LIMITS = dict.fromkeys(("mem_storage", "disk_storage", "streams", "consumer", "max_ack_pending"), -1)


def _jwt(issuer: NKey, subject: str, name: str, nats: dict[str, object], **extra: object) -> str:
    claims = {"iat": int(time.time()), "iss": issuer.public, "sub": subject, "name": name, **extra}
    claims["nats"] = {**nats, "version": 2}
    claims["jti"] = b32encode(sha256(msgspec.json.encode(claims)).digest()).rstrip(b"=").decode()
    signed = base64url(b'{"typ":"JWT","alg":"ed25519-nkey"}') + b"." + base64url(msgspec.json.encode(claims))
    return (signed + b"." + issuer.sign(signed)).decode()


def _expiry(at: int | None) -> dict[str, int]:
    return {} if at is None else {"exp": at // 1000 + 1}


class SigningKeys:
    def __init__(self, secret: bytes, space: str) -> None:
        self._secret = secret
        self._space = space
        self._subjects = Subjects(space)
        self._operator = self._key("operator", "signing")
        self.system_account = self._key("account", "system")
        self.space_account = self._key("account", "space")
        self.system_password = self._derive("system password").hex()

    def _derive(self, purpose: str) -> bytes:
        return hmac.digest(self._secret, purpose.encode(), "sha256")

    def _key(self, kind: KeyKind, purpose: str) -> NKey:
        return NKey(kind, self._derive(f"{kind} {purpose}"))

    def operator_jwt(self) -> str:
        root = self._key("operator", "root")
        claims = {"system_account": self.system_account.public, "signing_keys": [self._operator.public]}
        return _jwt(root, root.public, "cotal", {"type": "operator", **claims})

    def built_in_accounts(self) -> dict[str, str]:
        """Gives the JWTs of the system account and of the space's, which holds the streams, by public key."""
        system, space = self.system_account.public, self.space_account.public
        limits = _ACCOUNT_LIMITS | _JETSTREAM_LIMITS
        mappings = {f"{JS}.>": [{"subject": f"{grants.API}.>", "weight": 100}]}  # the registry runs the same client
        exports = grants.exports(self._subjects)
        return {
            system: self._account(system, "SYS"),
            space: self._account(space, self._space, limits=limits, exports=exports, mappings=mappings),
        }

    def _account(self, public: str, name: str, expires_at: int | None = None, **claims: object) -> str:
        nats = {"type": "account", "limits": _ACCOUNT_LIMITS, **claims}
        # Nodes settle on the copy with the highest `iat`, and use it for nothing else. In seconds, a node that missed
        # a revocation could tie, and hand the credential back to the others.
        return _jwt(self._operator, public, name, nats, iat=time.time_ns() // 1000, **_expiry(expires_at))

    def has_signed(self, account_jwt: bytes) -> bool:
        """Says whether this is an account's JWT exactly as these keys signed it."""
        signed, _, signature = account_jwt.rpartition(b".")
        return self._operator.sign(signed) == signature  # Ed25519 gives the same signature every time

    def has_our_exports(self, space_jwt: bytes) -> bool:
        """Says whether the space's account, as a broker has stored it, exports what this version does."""
        if not self.has_signed(space_jwt):
            return False
        claims = msgspec.json.decode(jwt_claims(space_jwt.decode()))
        return bool(claims["nats"]["exports"] == grants.exports(self._subjects))

    def account_of(self, entry: Principal) -> str:
        return self._key("account", f"of {entry.account or entry.id}").public

    def _signer(self, entry: Principal) -> NKey:
        """Derives a signing key for one user key. When the account stops listing it, the broker drops that user."""
        return self._key("account", f"signing {entry.id} {entry.key}")

    def account_jwt(self, entry: Principal) -> str:
        if entry.key is None:  # it must outlast the one that it replaces, and need last no longer
            until = max(entry.expires_at, now_ms() + 60_000) if entry.expires_at else None
            return self._account(self.account_of(entry), entry.id, until)
        imports = grants.imports(self._subjects, self.space_account.public, entry)
        return self._account(
            self.account_of(entry),
            entry.id,
            entry.expires_at,
            imports=imports,
            signing_keys=[self._signer(entry).public],
        )

    def deletion_jwt(self, entry: Principal) -> str:
        return _jwt(self._operator, self._operator.public, "delete", {"accounts": [self.account_of(entry)]})

    def user_jwt(self, entry: Principal) -> str:
        """Signs a principal's JWT. It lists no permissions, so a change of rights needs no new credential."""
        assert entry.key is not None
        claims = {"type": "user", "issuer_account": self.account_of(entry), **_USER_LIMITS}
        rights = entry.rights
        holder = CredentialHolder(entry.id, self._space, rights.profile, rights.capabilities, rights.workflow)
        return _jwt(
            self._signer(entry),
            entry.key,
            entry.id,
            claims,
            cotal=holder,
            **_expiry(entry.expires_at if entry.offer else None),
        )

    def own_key(self, principal: str) -> NKey:
        """Derives the key of one of the mesh's own principals. It never changes, so a restart cuts nobody off."""
        return self._key("user", principal)

    def own_credential(self, fixture: Principal) -> Credential:
        key = self.own_key(fixture.id)
        return Credential(self.user_jwt(replace(fixture, key=key.public)), key)

    def trusted_credential(self, account: NKey) -> Credential:
        """Makes a credential for the registry itself, in the system account or the space's."""
        key = NKey("user")
        holder = CredentialHolder(REGISTRY_ID, self._space, "admin")
        return Credential(_jwt(account, key.public, REGISTRY_ID, {"type": "user", **_USER_LIMITS}, cotal=holder), key)
