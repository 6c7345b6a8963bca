"""Each module's `measure(small)` yields the rows of one group."""

# Each group's heading in docs/speed.md, in the order in which they run.
HEADINGS = {
    "claude": "Claude Code beside hcom",
    "commands": "Commands",
    "core": "Connectors",
    "tasks": "Tasks",
    "landing": "Landing",
    "hosts": "Other hosts",
    "manager": "Running a team",
    "approvals": "Approvals",
    "receipts": "Asking and claims",
    "runs": "Workflows",
    "views": "Console and dashboard",
    "scale": "A crowded space",
    "machines": "Fan-out, failures and long use",
    "interfaces": "Every interface on a large mesh",
}
