import contextlib
import sqlite3

from hypothesis import given
from hypothesis import strategies as st

from cotal.features.search.contract import match_expression
from cotal.wire.errors import CotalError

PIECES = ["a", "secret", "keys", ":", " ", " OR ", " AND ", "NOT", "NEAR", *"\"*-(){}^+,'\\\0é"]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join) | st.text(max_size=20))
def test_any_query_is_refused_in_words_or_runs_within_its_column(query):
    with contextlib.closing(sqlite3.connect(":memory:")) as db, contextlib.suppress(CotalError):
        db.execute("CREATE VIRTUAL TABLE words USING fts5(text, keys)")
        db.execute("INSERT INTO words VALUES ('', 'a secret')")
        assert db.execute("SELECT * FROM words(?)", (f"text : ({match_expression(query)})",)).fetchall() == []
