"""The half of `cotal.system` for Linux and macOS. Its docstrings say what each name promises on every system."""
