"""The benchmark. Every target is a ratio to something measured in the same run."""
