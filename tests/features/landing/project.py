"""A mesh on a git repository, and the work that agents do there."""

import asyncio
import json
import os
from concurrent.futures import ThreadPoolExecutor

from cotal.workspace import worktrees
from tests.rig.git import Repository


class Project:
    def __init__(self, space):
        self.space, self.root = space, space.home.project
        self.git = Repository(space.home)
        self.commit(self.root, {".gitignore": ".env\nnotes/\nbuild/\nnode_modules/\nscratch/\n"})
        self._first = self.git("rev-parse", "main")
        self._settings = (self.root / ".git/config").read_text()

    def reset(self):
        self.space.home.write(".cotal/config.json", "{}")
        (self.root / ".git/config").write_text(self._settings)
        for hook in self.root.glob(".git/hooks/*"):
            hook.unlink()
        if self.space.json("ps", "--all"):
            self.space.cotal("stop", "--all", "--force")
        for line in self.git("worktree", "list", "--porcelain").splitlines()[1:][::-1]:
            if line.startswith("worktree "):
                self.git("worktree", "remove", "--force", "--force", line.removeprefix("worktree "))
        self.git("checkout", "--force", "-B", "main", self._first)
        self.git("clean", "-ffdx", "--exclude=/.cotal")
        for branch in set(self.git("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads").split()) - {"main"}:
            self.git("branch", "-D", branch)

    def configure(self, **config):
        self.space.home.write(".cotal/config.json", json.dumps(config))
        self.space.cotal("trust", "--yes")

    def agent(self, stem, files=None, *flags, **keys):
        """Starts an agent in a tree of its own, commits `files` there, and returns its name."""
        name = self.space.persona(stem, **keys)
        self.space.cotal("start", name, "--worktree", *flags)
        if files:
            self.commit(self.git.tree(name), files)
        return name

    def tree(self, stem, files=None, **wish):
        """Like `agent`, but leaves only the tree, as an agent that was stopped does. That is quicker."""
        name, root = self.space.unique(stem), str(self.root)
        providing = worktrees.provide(worktrees.WorktreeSpec(root=root, **wish), name, root, lasting=True)
        with ThreadPoolExecutor() as thread:  # the test may have an event loop of its own
            tree, _ = thread.submit(asyncio.run, providing).result()
        if files:
            self.commit(tree.path, files)
        return name

    def write(self, folder, files):
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(os.fsencode(content))

    def commit(self, folder, files):
        self.write(folder, files)
        self.git("add", "--force", "--", *files, cwd=folder)
        self.git("commit", "-m", f"Write {', '.join(files)}", cwd=folder)
        return self.git("rev-parse", "HEAD", cwd=folder)

    def hook(self, name, script):
        self.space.home.write(f".git/hooks/{name}", f"#!/bin/sh\n{script}\n").chmod(0o755)

    def rows(self):
        return {row["name"]: row for row in self.space.json("worktrees")}

    def files_on(self, branch="main"):
        return set(self.git("ls-tree", "-r", "--name-only", branch).split()) - {".gitignore", "src/app.txt"}
