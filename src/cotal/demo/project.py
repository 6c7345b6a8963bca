"""The small shop that the demo's agents work on: its first files, and the files of each commit that they make."""

from pathlib import Path

from cotal.workspace.files import write_text
from cotal.workspace.git import Git

REQUEST = "Let customers export their orders as CSV"
CHECK = "python -m unittest"

FIRST = {
    ".gitignore": "__pycache__/\n",
    "orders.py": 'ORDERS = [("A-1", "Teapot", 24), ("A-2", "Kettle", 31)]\n',
    "test_orders.py": """import unittest

from orders import ORDERS


class OrdersTest(unittest.TestCase):
    def test_each_order_has_its_own_number(self):
        self.assertEqual(len({order[0] for order in ORDERS}), len(ORDERS))
""",
    "orders.html": '<h1>Your orders</h1>\n<table id="orders"></table>\n',
}

_EXPORT = '''import csv
import io


def as_csv(orders):
    """Answers GET /orders.csv."""
    text = io.StringIO()
    csv.writer(text).writerows(orders)
    return text.getvalue()
'''

_TEST = """import unittest

from export import as_csv
from orders import ORDERS


class ExportTest(unittest.TestCase):
    def test_each_order_is_a_row(self):
        self.assertEqual(as_csv(ORDERS).split(), ["A-1,Teapot,24", "A-2,Kettle,31"])
"""

_ESCAPE = """

def escape(cell):
    return f"'{cell}" if str(cell).startswith(("=", "+", "-", "@")) else cell
"""

API = {"export.py": _EXPORT, "test_export.py": _TEST}
FIX = {"export.py": _EXPORT.replace("writerows(orders)", "writerows(map(escape, order) for order in orders)") + _ESCAPE}
BUTTON = {"orders.html": FIRST["orders.html"] + '<a href="/orders.csv" download>Export</a>\n'}


def write_files(folder: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        write_text(folder / name, text)


def commit_all(folder: Path, message: str) -> None:
    git = Git(folder)
    git("add", "--all")
    git("commit", "--message", message)
