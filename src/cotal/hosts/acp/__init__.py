"""Any agent that speaks the Agent Client Protocol, run headless with a log in place of its terminal UI."""
