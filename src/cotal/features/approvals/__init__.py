"""Approvals: the operator answers a host's permission prompts and questions without attaching to it."""

COMMANDS = {"Run a team": {"approve": "see what agents ask permission for, and allow or deny it"}}
