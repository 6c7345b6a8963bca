"""The environment that an agent inherits: an allow-list, so that the operator's other secrets stay behind."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase

import msgspec

from cotal.hosts.host import Host, LaunchSpec

SYSTEM = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TMPDIR", "TZ", "LANG", "LANGUAGE", "LC_*", "XDG_*"),
    *("TERM", "TERMINFO*", "TERM_PROGRAM*", "COLORTERM", "COLORFGBG", "NO_COLOR", "FORCE_COLOR", "EDITOR", "VISUAL"),
    *("DISPLAY", "WAYLAND_DISPLAY", "DBUS_SESSION_BUS_ADDRESS", "__CF_USER_TEXT_ENCODING"),  # clipboard and keychain
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "all_proxy", "no_proxy"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
)
# The other COTAL_* variables say who a process is, and must not pass from one agent to the next.
MACHINE = ("COTAL_HOME", "COTAL_DEFAULT_*", "COTAL_*_BIN", "COTAL_FEEDBACK_*", "COTAL_DOCS_URL", "COTAL_DEBUG")
LOOPBACK = ("127.0.0.1", "localhost", "::1")

_REFERENCE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)")


def inherited(host: Host, spec: LaunchSpec, environ: Mapping[str, str]) -> dict[str, str]:
    patterns = (*SYSTEM, *MACHINE, *host.inherited(environ))
    servers = [spec.mcp_servers, host.withheld_servers(spec.cwd, environ) if spec.own_servers else {}]
    named = {*spec.pass_env, *_REFERENCE.findall(msgspec.json.encode(servers).decode())}
    kept = {
        name: value
        for name, value in environ.items()
        if (name in named or _matches(name, patterns)) and not _matches(name, host.withholds)
    }
    return kept | _direct_loopback(kept)


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _direct_loopback(environ: Mapping[str, str]) -> dict[str, str]:
    """Hosts send even loopback traffic through a proxy, which would hand it their local tokens."""
    if not any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in environ):
        return {}
    theirs = [entry for name in ("NO_PROXY", "no_proxy") for entry in environ.get(name, "").split(",") if entry]
    direct = "*" if "*" in theirs else ",".join(dict.fromkeys([*theirs, *LOOPBACK]))
    return {"NO_PROXY": direct, "no_proxy": direct}
