"""Runs the groups of rows that the command line names, or all, and prints a Markdown table for each."""

import argparse
import os
import platform
import sys

from bench import page
from bench.group import GroupError, measure
from bench.row import Row, now
from bench.rows import HEADINGS
from cotal import __version__


def run_group(group: str, *, small: bool) -> list[Row] | None:
    """Prints a group's table as it is measured. Returns its rows, or None if it failed."""
    print(f"\n## {HEADINGS[group]}\n\n{page.HEADER}", flush=True)
    rows, start = list[Row](), now()
    try:
        for row in measure(group, small):
            print(row.markdown(), flush=True)
            rows.append(row)
    except GroupError as error:
        print(f"\n**The group `{group}` failed** after {now() - start:.0f} s: {error}", flush=True)
        return None
    print(f"\nThe group `{group}` took {now() - start:.0f} s.", flush=True)
    return rows


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench")
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(HEADINGS))
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--small", action="store_true", help="tiny sizes, to see that it runs")
    how.add_argument("--write", action="store_true", help="put each finished group into docs/speed.md and README.md")
    args = parser.parse_args()
    if unknown := set(args.groups) - set(HEADINGS):
        parser.error(f"there is no group {', '.join(unknown)}")
    machine = f"{os.cpu_count()} cores and Python {platform.python_version()}, from a load of {os.getloadavg()[0]:.1f}"
    print(f"Cotal {__version__}, with {machine}", flush=True)
    finished: dict[str, list[Row]] = {}
    for group in (wanted := args.groups or HEADINGS):
        if rows := run_group(group, small=args.small):
            finished[group] = rows
            if args.write:
                page.write(HEADINGS[group], rows)
    if args.write and finished.keys() == HEADINGS.keys():
        page.write_origin(f"one run of Cotal {__version__}, with {machine}")
    failed = [group for group in wanted if group not in finished]
    missed = sum(not row.met for rows in finished.values() for row in rows)
    print(f"\nTargets missed: {missed}. Groups that failed: {', '.join(failed) or 'none'}.")
    return 1 if failed or missed else 0


sys.exit(main())
