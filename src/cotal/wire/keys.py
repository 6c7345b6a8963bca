"""NATS nkeys and the credential that a client logs in with."""

import base64
import binascii
import os
import re
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import msgspec
from msgspec import Struct

from cotal.wire.errors import CotalError
from cotal.wire.rights import Capability, Profile, Rights

if TYPE_CHECKING:
    from nacl.signing import SigningKey

KeyKind = Literal["operator", "account", "user"]
_PREFIX: dict[KeyKind, int] = {"operator": 14 << 3, "account": 0, "user": 20 << 3}
_SEED = 18 << 3


def base64url(data: bytes) -> bytes:
    return base64.urlsafe_b64encode(data).rstrip(b"=")


def jwt_claims(jwt: str) -> bytes:
    """Returns the JSON of a JWT's claims, without checking its signature."""
    return base64.urlsafe_b64decode(jwt.split(".")[1] + "==")


def _checked(data: bytes) -> str:
    return base64.b32encode(data + binascii.crc_hqx(data, 0).to_bytes(2, "little")).rstrip(b"=").decode()


def is_user_key(text: str) -> bool:
    return re.fullmatch("U[A-Z2-7]{55}", text) is not None and _checked(base64.b32decode(text)[:-2]) == text


class NKey:
    def __init__(self, kind: KeyKind, secret: bytes | None = None) -> None:
        self._prefix = _PREFIX[kind]
        self._secret = secret or os.urandom(32)

    @cached_property
    def _signer(self) -> "SigningKey":
        from nacl.signing import SigningKey  # a connector reads its credential before it needs to sign

        return SigningKey(self._secret)

    @cached_property
    def public(self) -> str:
        return _checked(bytes([self._prefix]) + bytes(self._signer.verify_key))

    @property
    def seed(self) -> str:
        return _checked(bytes([_SEED | self._prefix >> 5, (self._prefix & 31) << 3]) + self._secret)

    def sign(self, data: bytes) -> bytes:
        return base64url(self._signer.sign(data).signature)


class CredentialHolder(Struct, frozen=True):
    """Our own claim in a user JWT. It lets a connector list its tools before it has connected."""

    id: str
    space: str
    profile: Profile
    capabilities: tuple[Capability, ...] = ()
    workflow: bool = False

    @property
    def rights(self) -> Rights:
        """The holder's rights, without its channels, which are in the directory."""
        return Rights(self.profile, capabilities=self.capabilities, workflow=self.workflow)


class _Claims(Struct):
    cotal: CredentialHolder
    iss: str = ""
    exp: int | None = None


class Credential:
    def __init__(self, jwt: str, key: NKey) -> None:
        self.jwt = jwt
        self.key = key
        self._claims = msgspec.json.decode(jwt_claims(jwt), type=_Claims)
        self.holder = self._claims.cotal
        self.expires = self._claims.exp  # epoch seconds; only an invitation has it

    @property
    def intact(self) -> bool:
        """Whether it is as its issuer signed it. Only the broker knows whether to trust that issuer."""
        from nacl.exceptions import BadSignatureError
        from nacl.signing import VerifyKey

        signed, _, signature = self.jwt.rpartition(".")
        try:
            issuer = VerifyKey(base64.b32decode(self._claims.iss)[1:-2])
            issuer.verify(signed.encode(), base64.urlsafe_b64decode(signature + "=="))
        except (ValueError, BadSignatureError):
            return False
        return True

    @classmethod
    def parse(cls, text: str, label: str) -> "Credential":
        parts = re.findall(r"-+BEGIN [A-Z ]+-+\s+(\S+)", text)
        jwt, seed = parts if len(parts) == 2 else ("", "")
        return cls.of(jwt, seed, label)

    @classmethod
    def of(cls, jwt: str, seed: str, label: str) -> "Credential":
        try:
            key = NKey("user", base64.b32decode(seed + "======")[2:34])
            if key.seed == seed:
                return cls(jwt, key)
        except (ValueError, IndexError):
            pass
        raise CotalError(f"{label} is not a Cotal credential: make one with `cotal mint`.", "unauthenticated")

    @property
    def text(self) -> str:
        """A standard NATS creds file."""
        return (
            f"-----BEGIN NATS USER JWT-----\n{self.jwt}\n------END NATS USER JWT------\n\n"
            f"-----BEGIN USER NKEY SEED-----\n{self.key.seed}\n------END USER NKEY SEED------\n"
        )
