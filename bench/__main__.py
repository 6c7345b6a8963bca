"""Runs the groups of rows that the command line names, or all, and prints a Markdown table."""

import argparse
import asyncio
import importlib
import inspect
import os
import pkgutil
import platform
import sys

from bench import rows
from bench.row import Row

FIRST = ["claude", "commands", "core"]  # the table leads with what a user feels


def main() -> int:
    groups = FIRST + [module.name for module in pkgutil.iter_modules(rows.__path__) if module.name not in FIRST]
    parser = argparse.ArgumentParser(prog="scripts/bench")
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(groups))
    parser.add_argument("--small", action="store_true", help="tiny sizes, to see that it runs")
    args = parser.parse_args()
    if unknown := set(args.groups) - set(groups):
        parser.error(f"there is no group {', '.join(unknown)}")
    missed = []

    def report(row: Row) -> None:
        print(f"| {' | '.join(row.cells())} |", flush=True)
        missed.extend([] if row.met else [row])

    async def report_all(measured) -> None:
        async for row in measured:
            report(row)

    print(f"{os.cpu_count()} cores, Python {platform.python_version()}, load {os.getloadavg()[0]:.1f}\n")
    print("| Measure | Cotal | Reference | Ratio | Target | |\n|---|---|---|---|---|---|")
    for group in args.groups or groups:
        measured = importlib.import_module(f"bench.rows.{group}").measure(args.small)
        if inspect.isasyncgen(measured):
            asyncio.run(report_all(measured))
        else:
            for row in measured:
                report(row)
    return 1 if missed else 0


sys.exit(main())
