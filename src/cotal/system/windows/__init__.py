"""The half of `cotal.system` for Windows. Its docstrings say only what differs from the POSIX half."""
