import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from hypothesis import given
from hypothesis import strategies as st

from cotal.features.signin.client import verified_person
from cotal.features.signin.contract import Grant, within
from cotal.wire.addresses import IdentityProvider, check_secure_url
from cotal.wire.channels import allows
from cotal.wire.errors import CotalError
from cotal.wire.rights import Rights

PROVIDER = IdentityProvider("https://id.example", "cotal")
KEY = rsa.generate_private_key(65537, 2048)
KEYS = {"keys": [jwt.algorithms.RSAAlgorithm.to_jwk(KEY.public_key(), as_dict=True) | {"kid": "one"}]}


def token(key=KEY, algorithm="RS256", kid="one", **changes):
    now = int(time.time())
    claims = {"iss": PROVIDER.issuer, "aud": "cotal", "sub": "ada", "iat": now, "exp": now + 3600}
    return jwt.encode(claims | changes, key, algorithm, {"kid": kid})


def altered():
    head, _, signature = token().split(".")
    return ".".join([head, token(sub="eve").split(".")[1], signature])


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: token(iss="https://other.example"), "Invalid issuer"),
        (lambda: token(aud="other"), "Audience doesn't match"),
        (lambda: token(aud=["cotal", "other"], azp="other"), "another client"),
        (lambda: token(exp=1), "has expired"),
        (altered, "Signature verification failed"),
        (lambda: token(None, "none"), "not signed"),
        (lambda: token("a shared secret of thirty-two bytes", "HS256"), "not signed"),
        (lambda: token(kid="two"), "not one of the provider's"),
        (lambda: "", "Not enough segments"),
    ],
)
def test_a_bad_token_is_refused_with_its_cause(make, cause):
    with pytest.raises(CotalError, match=cause):
        verified_person(make(), KEYS, PROVIDER)


@pytest.mark.parametrize("verified", [True, False])
def test_only_a_verified_address_counts(verified):
    person = verified_person(token(email="Ada@example.test", email_verified=verified), KEYS, PROVIDER)
    assert Grant(name="ada", claim="email", value="ada@example.test", rights=Rights()).covers(person) is verified


@pytest.mark.parametrize("url", ["http://id.example", "http://localhost@id.example", "file:///keys", "https://[", ""])
def test_a_provider_beyond_loopback_needs_tls(url):
    with pytest.raises(CotalError, match="not an https"):
        check_secure_url(url)


PATTERNS = st.lists(st.sampled_from([">", "*", "a", "b", "a.>", "a.*", "*.b", "a.b"]), unique=True).map(tuple)


@given(PATTERNS, PATTERNS)
def test_narrowed_patterns_allow_nothing_that_either_side_did_not(had, bound):
    narrowed = within(had, bound)
    assert all(allows(had, pattern) and allows(bound, pattern) for pattern in narrowed)
    assert all(allows(narrowed, pattern) for pattern in had if allows(bound, pattern))
