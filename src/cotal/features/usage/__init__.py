"""Usage: what agents have spent, how full their contexts are, and budgets that pause them."""

COMMANDS = {
    "Run a team": {
        "usage": "show tokens, money and context, by agent, task or day",
        "budget": "pause an agent or the team once it has spent an amount",
        "compact": "have an agent's host shorten its conversation",
    },
    "When nothing comes back": {"logs": "print what an agent has said and done"},
}
