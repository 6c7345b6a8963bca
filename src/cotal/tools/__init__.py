"""The cotal_* tools, each defined once, and the MCP server. Listing them imports neither asyncio nor nats."""
