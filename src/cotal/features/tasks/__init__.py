"""Tasks: a request that wants a result stays open until it is done, and is always somebody's move."""

COMMANDS = {"Run a team": {"tasks": "see the board, and add, close, reassign or cancel tasks"}}
