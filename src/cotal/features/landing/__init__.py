"""Landing: seeing agents' work in their worktrees, merging it through a checked queue, and cleaning up after it."""

COMMANDS = {
    "Run a team": {
        "worktrees": "list agents' worktrees with their work and conflicts, or clean them up",
        "diff": "show what an agent's worktree adds to its base",
        "land": "merge agents' branches, if the result passes the project's check",
    },
}
