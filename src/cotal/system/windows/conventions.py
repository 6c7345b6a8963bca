"""State stays on this machine, and settings may roam with the person."""

import ctypes
import os
from pathlib import Path

EDITOR = "notepad"

_DOCUMENTS = 5


def state_folder() -> Path:
    return Path(os.environ.get("LOCALAPPDATA") or Path.home() / "AppData" / "Local", "Cotal")


def user_config_home() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or os.environ.get("APPDATA") or Path.home() / "AppData" / "Roaming")


def shell_name() -> str:
    return Path(os.environ.get("SHELL") or "powershell").stem  # Git's bash sets it


def powershell_profiles() -> list[Path]:
    """The Windows PowerShell that comes with the system gets one only if it has one: by default it may run none."""
    documents = ctypes.create_unicode_buffer(260)  # OneDrive may have moved it
    ctypes.windll.shell32.SHGetFolderPathW(None, _DOCUMENTS, None, 0, documents)
    newer, older = (
        Path(documents.value or Path.home() / "Documents", name, "Microsoft.PowerShell_profile.ps1")
        for name in ("PowerShell", "WindowsPowerShell")
    )
    return [newer, older] if older.exists() else [newer]


def machine_settings(name: str, *, in_etc: str) -> Path:
    return Path(os.environ.get("PROGRAMFILES", r"C:\Program Files"), name)
