"""All of the daemon's SQL is in the `store` package."""

import ast
import re
from pathlib import Path

DAEMON_DIRECTORY = Path(__file__).parents[3] / "daemon"
SQL_PATTERN = re.compile(
    r"\b(SELECT|INSERT|UPDATE|DELETE FROM|PRAGMA|CREATE TABLE|WHERE|ORDER BY)\b|\bjson_(extract|each|type)\("
)


def find_sql(source):
    """Return the line numbers of SQL text, `sqlite3` imports and calls of the store's query methods."""
    line_numbers = set()
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Constant(value=str(text)) if SQL_PATTERN.search(text):
                line_numbers.add(node.lineno)
            case ast.alias(name="sqlite3") | ast.ImportFrom(module="sqlite3"):
                line_numbers.add(node.lineno)
            case ast.Attribute(attr="query_value" | "query_pages" | "set_setting_text"):
                line_numbers.add(node.lineno)
    return sorted(line_numbers)


def test_daemon_outside_store_contains_no_sql():
    paths = [path for path in DAEMON_DIRECTORY.rglob("*.py") if path.parent != DAEMON_DIRECTORY / "store"]
    assert len(paths) > 100
    assert [f"{path}:{line}" for path in paths for line in find_sql(path.read_text(encoding="utf-8"))] == []


def test_find_sql_each_form_is_reported():
    source = 'import sqlite3\nfrom sqlite3 import Row\nf"SELECT {x}"\nstore.query_value(sql)\n"Select a file"'
    assert find_sql(source) == [1, 2, 3, 4]
