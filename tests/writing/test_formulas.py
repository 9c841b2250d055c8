"""`Csv(escape_formulas=True)`."""

import csv

import pytest

import aioshard
from aioshard.formats import Csv

FORMULAS = [
    "=1+1",
    "+1",
    "-1+1",
    "@SUM(A1)",
    "\t=1",
    "\r=1",
    "\n=1",
    "  =1",
    "\uff1d1",
    "-",
    "-1\n",
]
PLAIN = ["-1", "-1.5", "-.5", "-1,5", "-2e-3", "1", "a=b", "'=1", 'a",=1', "x;=1", " a"]


def written(path, rows, format):
    with aioshard.sync.create(path, format=format) as writer:
        writer.write_many(rows)
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file, delimiter=format.delimiter or ","))


@pytest.mark.parametrize(
    "options",
    [{}, {"delimiter": "\t"}, {"names": ["=a", "b"], "header": True}, {"keep_empty": True}],
)
def test_formulas_are_escaped_in_values_and_header(tmp_path, options):
    rows = [{"=a": cell, "b": cell} for cell in FORMULAS + PLAIN]
    cells = written(tmp_path / "a.csv", rows, Csv(escape_formulas=True, **options))
    assert cells == [["'=a", "b"], *(["'" + c] * 2 for c in FORMULAS), *([c] * 2 for c in PLAIN)]


def test_values_are_exact_by_default(tmp_path):
    assert written(tmp_path / "a.csv", [{"=a": "=1"}], Csv()) == [["=a"], ["=1"]]


def test_another_delimiter_in_a_value_is_quoted(tmp_path):
    written(tmp_path / "a.csv", [{"a": "x;=1", "b": "2"}], Csv(escape_formulas=True))
    assert (tmp_path / "a.csv").read_bytes() == b'a,b\r\n"x;=1","2"\r\n'


def test_it_needs_quotes():
    with pytest.raises(ValueError, match="usual quote"):
        Csv(escape_formulas=True, quote=None)
