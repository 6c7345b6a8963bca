"""The command line that starts Claude Code as a peer, with no change to the user's own settings."""

from collections.abc import Mapping

from cotal.hosts.host import Dialog, Host, Launch, LaunchSpec, Program


class Claude(Host):
    name = command = "claude"
    title = "Claude Code"
    install = "npm install -g @anthropic-ai/claude-code"
    oldest = (2, 1, 197)
    dialogs = (Dialog("Yes, I trust this folder", "whether you trust this folder"),)

    def launch(self, spec: LaunchSpec, program: Program, environ: Mapping[str, str]) -> Launch:
        return Launch((program.path, "--append-system-prompt-file", spec.write("persona.md", spec.persona)))
