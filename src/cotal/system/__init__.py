"""All that depends on the operating system, so that nothing above it asks which one it is on.

Each module covers one topic, and its names say what is wanted and not which call does it. Where systems differ, the
module only lists those names, and takes them from its namesake in `posix/` or `windows/`. A lint rule keeps the
systems' own modules out of every other package. Nothing here imports the rest of Cotal, and a module that commands
need at their start imports neither asyncio nor psutil.
"""
