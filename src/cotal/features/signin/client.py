"""The mesh's side of OpenID Connect's device flow. Every call blocks, and no error holds a token."""

from http.client import HTTPException
from pathlib import Path
from typing import Any, TypeVar
from urllib.error import HTTPError
from urllib.parse import urlencode, urlsplit
from urllib.request import HTTPRedirectHandler, ProxyHandler, Request, build_opener

import jwt
import msgspec
from msgspec import Struct
from msgspec.structs import replace

from cotal.features.signin.contract import Person
from cotal.wire.addresses import IdentityProvider, check_secure_url, is_loopback
from cotal.wire.errors import CotalError
from cotal.wire.names import quote
from cotal.workspace.files import read_text

T = TypeVar("T")

_SCOPES = ("email", "groups", "offline_access")
_ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "ES256", "ES384", "EdDSA"]
_CLOCK_SKEW_SECONDS = 30
_ANSWER_BYTES = 1 << 20


class _Discovery(Struct):
    issuer: str
    token_endpoint: str
    jwks_uri: str
    device_authorization_endpoint: str | None = None
    revocation_endpoint: str | None = None
    userinfo_endpoint: str | None = None
    scopes_supported: tuple[str, ...] = _SCOPES


class DeviceAuthorization(Struct):
    device_code: str
    user_code: str
    expires_in: float
    interval: float = 5
    verification_uri: str = ""
    verification_url: str = ""  # Google's spelling
    verification_uri_complete: str = ""

    @property
    def url(self) -> str:
        return self.verification_uri_complete or self.verification_uri or self.verification_url


class TokenAnswer(Struct):
    """The token endpoint's answer: an `error`, or tokens."""

    error: str | None = None
    access_token: str | None = None
    id_token: str | None = None
    refresh_token: str | None = None


class _IdClaims(Struct):
    sub: str
    azp: str | None = None
    email: str | None = None
    email_verified: bool | str = False
    groups: tuple[str, ...] | str | None = None

    def person(self, issuer: str) -> Person:
        return Person(
            issuer=issuer,
            subject=self.sub,
            email=self.email if self.email_verified in (True, "true") else None,
            groups=(self.groups,) if isinstance(self.groups, str) else self.groups or (),
        )


class _StayPut(HTTPRedirectHandler):
    def redirect_request(self, *_: object, **__: object) -> None:
        """Follows no redirect, since one could lead off TLS."""


class OidcClient:
    def __init__(self, provider: IdentityProvider) -> None:
        self._provider = provider

    def begin(self) -> DeviceAuthorization:
        """Asks for a code for the person to enter."""
        found = self.discover()
        scope = " ".join(["openid", *(scope for scope in _SCOPES if scope in found.scopes_supported)])
        answer = self._post(found.device_authorization_endpoint or "", dict[str, Any], scope=scope)
        if error := answer.get("error"):
            raise CotalError(
                f"The identity provider refused to begin ({quote(str(error))}): the operator can check --client-id.",
                "failed-precondition",
            )
        try:
            return msgspec.convert(answer, DeviceAuthorization, strict=False)
        except msgspec.ValidationError as error:
            raise CotalError(f"The identity provider gave no code ({error}).", "unavailable") from None

    def poll(self, device_code: str) -> TokenAnswer:
        return self._tokens(grant_type="urn:ietf:params:oauth:grant-type:device_code", device_code=device_code)

    def refresh(self, token: str) -> TokenAnswer:
        return self._tokens(grant_type="refresh_token", refresh_token=token)

    def _tokens(self, **form: str) -> TokenAnswer:
        answer = self._post(self.discover().token_endpoint, TokenAnswer, **form)
        if not (answer.error or answer.access_token):  # as from a gateway in front of the provider
            raise CotalError("The identity provider answered with neither a token nor a cause.", "unavailable")
        return answer

    def revoke(self, token: str) -> None:
        if endpoint := self.discover().revocation_endpoint:
            self._post(endpoint, TokenAnswer, token=token)

    def identify(self, tokens: TokenAnswer, known: Person | None = None) -> Person:
        """Says whom tokens are for. A refresh of those of a `known` person need not bring an ID token."""
        found = self.discover()
        if known and not tokens.id_token:
            person = Person(issuer=known.issuer, subject=known.subject) if found.userinfo_endpoint else known
        else:  # the keys are fetched each time, so a rotation needs no care
            person = verified_person(tokens.id_token or "", self._fetch(found.jwks_uri, dict[str, Any]), self._provider)
        if (person.email and person.groups) or not found.userinfo_endpoint:
            return person
        # The standard lets a provider give the address and the groups only here.
        more = self._fetch(found.userinfo_endpoint, _IdClaims, bearer=tokens.access_token).person(person.issuer)
        if more.subject != person.subject:
            raise CotalError("The provider's token was refused: its user info is another's.", "unauthenticated")
        return replace(person, email=person.email or more.email, groups=person.groups or more.groups)

    def discover(self) -> _Discovery:
        issuer = self._provider.issuer
        found = self._fetch(f"{issuer.rstrip('/')}/.well-known/openid-configuration", _Discovery)
        if found.issuer != issuer:
            raise CotalError(f"The provider at {issuer} calls itself {quote(found.issuer, 200)}: give that to --idp.")
        if not found.device_authorization_endpoint:
            raise CotalError(f"The provider {issuer} does not offer the device flow: turn that on there.")
        return found

    def _post(self, url: str, kind: type[T], **form: str) -> T:
        form["client_id"] = self._provider.client_id
        if file := self._provider.secret_file:
            form["client_secret"] = read_text(Path(file)).strip()
        return self._fetch(url, kind, urlencode(form).encode())

    def _fetch(self, url: str, kind: type[T], body: bytes | None = None, *, bearer: str | None = None) -> T:
        headers = {"Accept": "application/json"} | ({"Authorization": f"Bearer {bearer}"} if bearer else {})
        local = is_loopback(urlsplit(check_secure_url(url)).hostname or "")
        opener = build_opener(_StayPut, ProxyHandler({} if local else None))
        try:
            try:
                response = opener.open(Request(url, body, headers), timeout=10)
            except HTTPError as refusal:
                response = refusal
            with response:
                if response.status >= 500 or (body is None and response.status != 200):
                    raise OSError(f"HTTP {response.status}")
                return msgspec.json.decode(response.read(_ANSWER_BYTES) or b"{}", type=kind)
        except (OSError, HTTPException, ValueError) as error:
            raise CotalError(f"The identity provider did not answer at {url} ({error}).", "unavailable") from None


def verified_person(id_token: str, keys: dict[str, Any], provider: IdentityProvider) -> Person:
    """Says whom a token is for, if one of `keys` signed it for this provider and client, and it is still valid."""
    try:
        if (header := jwt.get_unverified_header(id_token)).get("alg") not in _ALGORITHMS:
            raise jwt.InvalidAlgorithmError("It is not signed with a public key")
        known = [key for key in jwt.PyJWKSet.from_dict(keys).keys if header.get("kid") in (None, key.key_id)]
        if not known:
            raise jwt.InvalidKeyError("Its key is not one of the provider's")
        checked = jwt.decode(
            id_token,
            known[0].key,
            _ALGORITHMS,
            audience=provider.client_id,
            issuer=provider.issuer,
            leeway=_CLOCK_SKEW_SECONDS,
            options={"require": ["exp", "iat", "sub"]},
        )
        if (claims := msgspec.convert(checked, _IdClaims)).azp not in (None, provider.client_id):
            raise jwt.InvalidAudienceError("It was issued to another client")
    except (jwt.PyJWTError, msgspec.ValidationError, TypeError) as error:
        raise CotalError(f"The provider's token was refused: {error}.", "unauthenticated") from None
    return claims.person(provider.issuer)
