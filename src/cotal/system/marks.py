"""The variables by which a shell is known to be an agent's."""

# Set in the shells that agent hosts give their models.
HOST_MARKS = (
    "CLAUDECODE",
    "CODEX_THREAD_ID",
    "CODEX_SANDBOX",
    "GEMINI_CLI",
    "OPENCODE",
    "CURSOR_AGENT",
    "PI_CODING_AGENT",
    "HERMES_INTERACTIVE",
)
