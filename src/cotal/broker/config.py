"""The broker's configuration file. The broker reads JSON, which spares us its own quoting rules."""

import json
from pathlib import Path

from cotal.broker.authority import Authority
from cotal.broker.grants import API
from cotal.wire import limits
from cotal.wire.subjects import JS

SYSTEM_USER = "system"


def broker_config(authority: Authority, store: Path, port: int, *, open_mesh: bool) -> str:
    config: dict[str, object] = {
        "listen": f"127.0.0.1:{port}",
        # An endpoint's answer wraps a whole message, and the broker hangs up on anything larger than this.
        "max_payload": 2 * limits.MESSAGE_BYTES,
        # The streams set their own limits. Left unset, this one would refuse to start on a nearly full disk.
        "jetstream": {"store_dir": str(store), "sync_interval": "always", "max_file_store": 1 << 50},
        **(_open(authority) if open_mesh else _secure(authority, store)),
    }
    return json.dumps(config, indent=2, ensure_ascii=False)


def _secure(authority: Authority, store: Path) -> dict[str, object]:
    return {
        "operator": authority.operator_jwt(),
        "system_account": authority.system_account.public,
        "resolver": {"type": "full", "dir": str(store / "accounts"), "allow_delete": True, "hard_delete": True},
        "resolver_preload": authority.built_in_accounts(),
    }


def _open(authority: Authority) -> dict[str, object]:
    """Everyone shares one account, where a subject mapping stands in for the imports."""
    return {
        "accounts": {
            "SYS": {"users": [{"user": SYSTEM_USER, "password": authority.system_password}]},
            "OPEN": {"jetstream": "enabled", "users": [{"user": "anyone"}], "mappings": {f"{JS}.>": f"{API}.>"}},
        },
        "system_account": "SYS",
        "no_auth_user": "anyone",
    }
