"""Claude Code: a per-launch MCP server that also takes its hooks and wakes it."""
