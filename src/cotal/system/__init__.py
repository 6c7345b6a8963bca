"""All that depends on the operating system. Today that is POSIX: Linux and macOS.

Each module covers one topic, and its names say what is wanted and not which call does it, so that another system can
be put behind them. A lint rule keeps the POSIX modules out of every other package. Nothing here imports the rest of
Cotal, and a module that commands need at their start imports neither asyncio nor psutil.
"""
