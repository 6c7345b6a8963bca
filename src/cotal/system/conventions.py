"""Where this system keeps a person's state and settings, and the programs that they have unless they chose others."""

import sys

if sys.platform == "win32":
    from cotal.system.windows.conventions import *
else:
    from cotal.system.posix.conventions import *

__all__ = ["EDITOR", "machine_settings", "powershell_profiles", "shell_name", "state_folder", "user_config_home"]
