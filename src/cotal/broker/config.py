"""The broker's configuration file. The broker reads JSON, which spares us its own quoting rules."""

import json
from pathlib import Path

from msgspec import Struct

from cotal.broker.grants import API
from cotal.broker.signing import SigningKeys
from cotal.wire import limits
from cotal.wire.addresses import host_port, split_url
from cotal.wire.login import OPEN_USER
from cotal.wire.subjects import JS

SYSTEM_USER = "system"
ROUTE_OFFSET = 2000  # nodes talk to each other this far above their port for clients


class BrokerAddress(Struct, frozen=True, kw_only=True):
    name: str
    host: str
    port: int
    certificate: tuple[str, str] | None  # the files of the chain and of its key
    open: bool
    token: str | None
    nodes: tuple[str, ...]  # the URLs of a cluster


def broker_config(keys: SigningKeys, store: Path, log: Path, listener: BrokerAddress, *, fsync: bool) -> str:
    config: dict[str, object] = {
        "server_name": listener.name,
        "listen": host_port(listener.host, listener.port),
        # An endpoint's answer wraps a whole message, and the broker hangs up on anything larger than this.
        "max_payload": 2 * limits.MESSAGE_BYTES,
        # The streams set their own limits. Left unset, this one would refuse to start on a nearly full disk.
        "jetstream": {"store_dir": str(store), "sync_interval": "always" if fsync else "2m", "max_file_store": 1 << 50},
        "authorization": {"timeout": 12},  # its own 2 seconds are too few while a whole team starts
        "log_file": str(log),
        "logfile_size_limit": limits.LOG_BYTES,
        "logfile_max_num": limits.LOGS_KEPT + 1,
        **(_open(keys, listener.token) if listener.open else _secure(keys, store)),
    }
    if listener.certificate:
        tls = {"cert_file": listener.certificate[0], "key_file": listener.certificate[1], "timeout": 10}
        # A machine that sleeps closes nothing. Until the broker notices, calls to it wait for their whole time.
        config |= {"tls": tls, "ping_interval": "10s", "ping_max": 2}
        if listener.nodes:
            config |= _cluster(listener, tls | {"ca_file": listener.certificate[0], "verify": True})
    return json.dumps(config, indent=2, ensure_ascii=False)


def _cluster(listener: BrokerAddress, tls: dict[str, object]) -> dict[str, object]:
    """Configures a cluster, whose nodes know each other by the one certificate that they share."""
    routes = [host_port(host, port + ROUTE_OFFSET) for host, port in map(split_url, listener.nodes)]
    own = host_port(listener.host, listener.port + ROUTE_OFFSET)
    return {
        "cluster": {
            "name": "cotal",
            "listen": own,
            "routes": [f"nats://{route}" for route in routes if route != own],
            "tls": tls,
            "ping_interval": "2s",
            "no_advertise": True,
        },
    }


def _secure(keys: SigningKeys, store: Path) -> dict[str, object]:
    # The interval is how soon a node that was away learns what was revoked meanwhile.
    resolver = {"dir": str(store / "accounts"), "allow_delete": True, "hard_delete": True, "interval": "5s"}
    return {
        "operator": keys.operator_jwt(),
        "system_account": keys.system_account.public,
        "resolver": {"type": "full", **resolver},
        "resolver_preload": keys.built_in_accounts(),
    }


def _open(keys: SigningKeys, token: str | None) -> dict[str, object]:
    """Configures an open mesh: everyone shares one account, where a subject mapping stands in for the imports."""
    user = {"user": OPEN_USER, **({"password": token} if token else {})}
    return {
        "accounts": {
            "SYS": {"users": [{"user": SYSTEM_USER, "password": keys.system_password}]},
            "OPEN": {"jetstream": "enabled", "users": [user], "mappings": {f"{JS}.>": f"{API}.>"}},
        },
        "system_account": "SYS",
        **({} if token else {"no_auth_user": OPEN_USER}),
    }
