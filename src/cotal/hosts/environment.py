"""Decides which of a shell's variables an agent gets: all that its work needs, and no secret that was not asked for."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase

import msgspec

from cotal.hosts.host import Host, LaunchSpec
from cotal.system.programs import HOME_VARIABLE, SYSTEM_VARIABLES
from cotal.wire.errors import CotalError

SYSTEM = (
    *SYSTEM_VARIABLES,
    *("TZ", "LANG", "LANGUAGE", "LC_*", "XDG_*"),
    *("TERM", "TERMINFO*", "TERM_PROGRAM*", "COLORTERM", "COLORFGBG", "NO_COLOR", "FORCE_COLOR", "EDITOR", "VISUAL"),
    *("DISPLAY", "WAYLAND_DISPLAY", "DBUS_SESSION_BUS_ADDRESS", "__CF_USER_TEXT_ENCODING"),  # clipboard and keychain
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "all_proxy", "no_proxy"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
)
# The other COTAL_* variables say who a process is, and must not pass from one agent to the next.
MACHINE = ("COTAL_HOME", "COTAL_DEFAULT_*", "COTAL_*_BIN", "COTAL_FEEDBACK_*", "COTAL_DOCS_URL", "COTAL_DEBUG")

_TOOLCHAINS = (
    *("*_HOME", "*_ROOT", "*_PREFIX", "*_VERSION", "*_DIR", "*PATH", "*FLAGS", "*_OPTS", "*_OPTIONS"),
    *("VIRTUAL_ENV*", "PYTHON*", "PIP_*", "UV_*", "POETRY_*", "PDM_*", "PIPENV_*", "PYENV_*"),
    *("CONDA*", "_CONDA*", "_CE_*", "MAMBA*", "PIXI_*", "ASDF_*", "MISE_*", "SDKMAN_*", "HOMEBREW_*", "NIX_*"),
    *("NODE_*", "NVM_*", "FNM_*", "NPM_CONFIG_*", "npm_config_*", "YARN_*", "PNPM_*", "COREPACK_*", "BUN_*", "DENO_*"),
    *("GOROOT", "GOBIN", "GOOS", "GOARCH", "GOENV", "GOWORK", "GO*CACHE", "GO*PROXY", "GO*SUMDB", "GOPRIVATE", "CGO_*"),
    *("GOTOOLCHAIN", "GOINSECURE", "GO111MODULE", "CARGO_*", "RUST*", "SCCACHE_*", "CCACHE_*", "CMAKE_*", "CONAN_*"),
    *("JAVA_*", "JDK_*", "MAVEN_*", "GRADLE_*", "ANDROID_*", "DOTNET_*", "NUGET_*", "COMPOSER_*", "PHP*", "PERL*"),
    *("GEM_*", "BUNDLE_GEMFILE", "BUNDLE_MIRROR__*", "RUBY*", "RBENV_*", "MIX_*", "OPAM*", "R_LIBS*", "JULIA_*"),
    *("CC", "CXX", "FC", "AR", "LD", "LD_*", "DYLD_*", "PKG_CONFIG*", "SDKROOT", "MACOSX_*", "CUDA_*", "*_NUM_THREADS"),
)
_IDENTITIES = (
    *("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL", "EMAIL", "GNUPGHOME"),
    *("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "GIT_SSH*", "GIT_LFS_*", "JJ_USER", "JJ_EMAIL"),
)
_SELECTORS = (  # of a cluster, an account, an index or a server
    *("*_PROFILE", "*_REGION", "*_PROJECT", "*_CONTEXT", "*_NAMESPACE", "*_WORKSPACE", "*_ENV", "*_CONFIG_FILE"),
    *("KUBECONFIG", "HELM_*", "DOCKER_*", "COMPOSE_*", "CONTAINER_HOST", "CLOUDSDK_*", "AWS_ENDPOINT_URL*"),
    *("*_SUBSCRIPTION_ID", "*_TENANT_ID", "TF_CLI_*", "VAULT_ADDR", "NOMAD_ADDR", "GH_HOST", "GH_REPO", "GITLAB_HOST"),
    *("PGHOST", "PGPORT", "PGUSER", "PGDATABASE", "PGSERVICE*", "PGSSLMODE", "HF_ENDPOINT", "HF_HUB_*"),
)
_CERTIFICATES = ("*_CA_BUNDLE", "*_CAINFO", "*CAFILE", "*_CACERT", "*_CERT_FILE", "PGSSLROOTCERT")
WORK = (*_TOOLCHAINS, *_IDENTITIES, *_SELECTORS, *_CERTIFICATES)
_SECRET_FILES = ("AWS_SHARED_CREDENTIALS_FILE",)  # it chooses the account, as AWS_PROFILE does

# These describe one terminal, shell, repository or running agent, and would mislead the next. No pattern passes them.
_SESSION = (
    *("COTAL_*", "CLAUDECODE", "CLAUDE_PROJECT_DIR", "CLAUDE_PLUGIN_*", "CLAUDE_CODE_EXECPATH", "AI_AGENT"),
    *("GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX", "GIT_NAMESPACE", "GIT_EXEC_PATH"),
    *("TMUX*", "CMUX_*", "STY", "ZELLIJ*", "VSCODE_*", "KITTY_*", "ITERM_*", "WEZTERM_*", "GHOSTTY_*", "SSH_*"),
    *("_", "PWD", "OLDPWD", "SHLVL", "LINES", "COLUMNS", "BASH_ENV", "DIRENV_*", "GPG_TTY", "TERM_SESSION_ID"),
)
# Nobody misses these, so they are not named among what stayed behind.
_COSMETIC = (
    *("LS*COLORS", "CLICOLOR*", "LESS*", "*PAGER", "HIST*", "PS[0-4]", "PROMPT*", "ZSH*", "STARSHIP_*", "FZF_*"),
    *("HOSTNAME", "USERNAME", "MAIL", "MOTD_*", "WINDOW*", "XAUTHORITY", "XMODIFIERS", "SESSION_MANAGER", "XPC_*"),
    *("DESKTOP_*", "GDM*", "GNOME_*", "GTK*", "KDE_*", "KONSOLE_*", "QT_*", "VTE_*", "SYSTEMD_*", "WSL*", "WT_*"),
    *("INVOCATION_ID", "JOURNAL_STREAM", "COMMAND_MODE", "DEBUGINFOD_URLS", "__*", "BASH_FUNC_*"),
)
SSH_AGENT = "SSH_AUTH_SOCK"
_INHERITED = {"ssh": SSH_AGENT, "env": "*"}
LOOPBACK = ("127.0.0.1", "localhost", "::1")

_SECRET = re.compile(
    r"TOKEN|SECRET|PASSW|PASSPHRASE|CREDENTIAL|(^|[_-])(AUTH(?!OR_)|PASS\b|PWD\b|PAT\b)|KEY\b|KEY_ID", re.I
)
_URL_LOGIN = re.compile(r"(?<=://)[^/\s]+@")
_SSH_USER = re.compile(r"ssh://[^:/@\s]+@\S+")  # such as DOCKER_HOST's, which names a user and no password
_REFERENCE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)(?::-([^}]*))?\}")


def inherited(host: Host, spec: LaunchSpec, shell: Mapping[str, str]) -> dict[str, str]:
    """Returns the agent's environment: what passes from `shell`, with its persona's own variables over that."""
    own = {name: _expand(name, value, shell) for name, value in spec.env.items()}
    environ = {**shell, **own}
    always = (*SYSTEM, *MACHINE, *_SECRET_FILES, *host.inherited(environ))
    servers = [spec.mcp_servers, host.withheld_servers(spec.cwd, environ) if spec.own_servers else {}]
    named = {*spec.pass_env, *(name for name, _ in _REFERENCE.findall(msgspec.json.encode(servers).decode()))}
    kept = work_variables(shell) | {
        name: value
        for name, value in shell.items()
        if name in named or _matches(name, always) or (_matches(name, spec.pass_env) and not _matches(name, _SESSION))
    }
    kept = {name: value for name, value in (kept | own).items() if not _matches(name, host.withholds)}
    return kept | _direct_loopback(kept)


def with_inherited(pass_env: tuple[str, ...], inherit: tuple[str, ...]) -> tuple[str, ...]:
    """Adds to `spawn.env` what the words of `inherit` stand for."""
    return (*pass_env, *(_INHERITED[word] for word in inherit if word in _INHERITED))


def for_command(shell: Mapping[str, str], pass_env: tuple[str, ...], inherit: tuple[str, ...]) -> dict[str, str]:
    """Returns the environment of a workflow's command. It runs agents' code, so it gets no more than an agent does."""
    pass_env = with_inherited(pass_env, inherit)
    wanted = (*SYSTEM, *_SECRET_FILES, *pass_env)
    return work_variables(shell) | {
        name: value
        for name, value in shell.items()
        if name in pass_env or _matches(name, MACHINE) or (_matches(name, wanted) and not _matches(name, _SESSION))
    }


def work_variables(shell: Mapping[str, str]) -> dict[str, str]:
    """Picks the toolchains, identities, selectors and certificates, without any secret among them.

    An address loses its login and still passes, because being refused by the right index is safer than using another.
    """
    return {
        name: value if _SSH_USER.fullmatch(value) else _URL_LOGIN.sub("", value)
        for name, value in shell.items()
        if _matches(name, WORK) and not (_matches(name, _SESSION) or _SECRET.search(name) or _holds_secret(value))
    }


def personal_variables(host: Host, shell: Mapping[str, str]) -> dict[str, str]:
    """Picks what says who is working, and with what: the work variables, and the login and provider for this host."""
    login = host.inherited(shell)
    return work_variables(shell) | {name: value for name, value in shell.items() if _matches(name, login)}


def _holds_secret(value: str) -> bool:
    """Says whether a value sets a secret of its own, as `-Dproxy.password=x` and `?token=x` do."""
    return any(_SECRET.search(key) for key in re.findall(r'([\w-]{1,64})(?:=|":)', value))


def left_behind(host: Host, spec: LaunchSpec, shell: Mapping[str, str]) -> list[str]:
    """Names the variables that the agent does not get whole, with the likely secrets first."""
    kept, unmissed = inherited(host, spec, shell), (*SYSTEM, *_SESSION, *_COSMETIC, *host.withholds)
    names = [name for name in shell if name.isidentifier() and name not in spec.env and not _matches(name, unmissed)]
    lost = [name for name in names if shell[name] and kept.get(name) != shell[name]]
    return [
        f"the login in {name}" if name in kept else name
        for name in sorted(lost, key=lambda name: (not (name in kept or _SECRET.search(name)), name))
    ]


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _expand(name: str, value: str, shell: Mapping[str, str]) -> str:
    """Fills in `${VAR}`, `${VAR:-default}` and a leading `~/`."""

    def look_up(reference: re.Match[str]) -> str:
        found: str | None = shell.get(reference[1]) or reference[2]
        if found is None:  # an empty value would quietly fall back to another account
            raise CotalError(
                f"The persona takes {name} from {reference[1]}, which is not set: export it, and try again.",
                "failed-precondition",
            )
        return found

    return _REFERENCE.sub(look_up, re.sub(r"^~(?=/|$)", f"${{{HOME_VARIABLE}}}", value))


def _direct_loopback(environ: Mapping[str, str]) -> dict[str, str]:
    """Exempts loopback from any proxy, since hosts would otherwise hand the proxy their local tokens."""
    if not any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in environ):
        return {}
    theirs = [entry for name in ("NO_PROXY", "no_proxy") for entry in environ.get(name, "").split(",") if entry]
    direct = "*" if "*" in theirs else ",".join(dict.fromkeys([*theirs, *LOOPBACK]))
    return {"NO_PROXY": direct, "no_proxy": direct}
