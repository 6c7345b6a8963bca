"""Runs the groups of rows that the command line names, or all, and prints a Markdown table for each."""

import argparse
import os
import platform
import sys

from bench import page
from bench.group import GroupError, measure
from bench.row import Row, now
from bench.rows import HEADINGS


def run_group(group: str, *, small: bool, write: bool) -> bool:
    """Prints a group's table, and returns whether it ran to its end and met every target."""
    print(f"\n## {HEADINGS[group]}\n\n{page.HEADER}", flush=True)
    rows, start, load = list[Row](), now(), os.getloadavg()[0]
    try:
        for row in measure(group, small):
            print(row.markdown(), flush=True)
            rows.append(row)
    except GroupError as error:
        print(f"\n**The group `{group}` failed** after {now() - start:.0f} s: {error}", flush=True)
        return False
    print(f"\nThe group `{group}` took {now() - start:.0f} s, and began at a load of {load:.1f}.", flush=True)
    if write:
        page.write(HEADINGS[group], rows)
    return all(row.met for row in rows)


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench")
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(HEADINGS))
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--small", action="store_true", help="tiny sizes, to see that it runs")
    how.add_argument("--write", action="store_true", help="put each finished group into docs/speed.md and README.md")
    args = parser.parse_args()
    if unknown := set(args.groups) - set(HEADINGS):
        parser.error(f"there is no group {', '.join(unknown)}")
    print(f"{os.cpu_count()} cores, Python {platform.python_version()}", flush=True)
    wanting = [group for group in args.groups or HEADINGS if not run_group(group, small=args.small, write=args.write)]
    print(f"\nFailed, or missed a target: {', '.join(wanting) or 'none'}.")
    return 1 if wanting else 0


sys.exit(main())
