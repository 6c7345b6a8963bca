"""The POSIX half of `cotal.system.conventions`."""

import os
import sys
from pathlib import Path

EDITOR = "vi"


def state_folder() -> Path:
    """Returns the usual place of Cotal's state."""
    return Path.home() / ".cotal"


def user_config_home() -> Path:
    """Returns the folder in which each program has a folder for its settings."""
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def shell_name() -> str:
    return Path(os.environ.get("SHELL", "")).name


def powershell_profiles() -> list[Path]:
    """Returns the file that each PowerShell reads as it starts."""
    return [user_config_home() / "powershell" / "Microsoft.PowerShell_profile.ps1"]


def machine_settings(name: str, *, in_etc: str) -> Path:
    """Returns the folder in which an administrator keeps a program's settings."""
    return Path("/Library/Application Support", name) if sys.platform == "darwin" else Path("/etc", in_etc)
