"""One read model of the team, and the console and dashboard that draw it."""
