"""The CSV reader and the CSV writer."""

import csv
import io
import random

import pytest

from lightning_app.errors import InputError
from lightning_app.sheets import format_row, read_number, read_table, write_csv

ROWS = [
    {"key": "a.jpg", "name": "dog, small", "note": ""},
    {"key": "=b.jpg", "name": "cat", "note": ""},
]


def read(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    return list(read_table(tmp_path / "t.csv", ["key", "name"], ["note"]))


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ('key,name\na.jpg,"dog, small"\n\'=b.jpg,cat', [2, 3]),
        ("\ufeffName;KEY;n\r\ndog, small;a.jpg;0,5\r\n;;\r\ncat;'=b.jpg;1\r\n", [2, 4]),
        ("Pets, May, 2024\r\rkey\tname\ra.jpg\tdog, small\r'=b.jpg\t cat \t\t\r", [4, 5]),
        ('key, name\na.jpg, "dog, small"\n\ufeffKey,Name\n=b.jpg, cat\n,,,\n', [2, 4]),
        ('sep=|\nkey|name|x\na.jpg|dog, small|"two\nlines"\n=b.jpg|cat\n', [3, 5]),
    ],
)
def test_a_table_is_read_however_it_was_saved(tmp_path, text, lines):
    assert read(tmp_path, text) == list(zip(lines, ROWS, strict=True))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\nkey;label\na;b\n", "t.csv has no column headed name:"),
        ("", "no column headed key or name"),
        ("key,name\na,b,c\n", "t.csv, line 2: expected 2 columns"),
        ('key,name\na,b\nc,"d\ne,f', "line 3: a quote is never closed"),
        ("key,name,note,Note\n", "line 1: two columns are headed note"),
    ],
)
def test_an_invalid_table_is_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_a_title_may_be_written_as_words(tmp_path):
    (path := tmp_path / "table.csv").write_text("Key,Saved As\na,b\n")
    assert list(read_table(path, ["key", "saved_as"])) == [(2, {"key": "a", "saved_as": "b"})]


def test_numbers_may_have_a_decimal_comma():
    assert list(map(read_number, ["0,25", " 0.25", "2,5E-01", "-1"])) == [0.25, 0.25, 0.25, -1]
    for text in ["", "nan", "1,234.5", "high"]:
        with pytest.raises(InputError, match="is not a number"):
            read_number(text)


def test_cells_are_changed_only_where_they_must_be():
    assert format_row(["a;=1+1;.jpg", "a;=1+1", -0.5, None]) == '"a;=1+1;.jpg","a;\'=1+1",-0.5,'
    assert format_row(["a\rb", "IMG - Copy.jpg", "Rex's toy"]) == '"a\rb",IMG - Copy.jpg,Rex\'s toy'


def test_no_separator_gives_a_formula_and_every_key_comes_back(tmp_path):
    rng, path = random.Random(0), tmp_path / "t.csv"
    pieces = [*";,|\t\r\n \"'a", "=1", "+1", "-1", "@1"]
    texts = ["".join(rng.choices(pieces, k=rng.randint(0, 6))) for _ in range(6000)]
    rows = [(first, second, 1) for first, second in zip(texts[::2], texts[1::2], strict=True)]
    for header, keys in [(["key", "x", "n"], texts[::2]), (["x", "key", "n"], texts[1::2])]:
        write_csv(path, header, rows)
        assert [row["key"] for _, row in read_table(path, ["key"])] == keys
        for separator in ",;|\t ":
            text = io.StringIO(path.read_bytes().decode(), newline="")
            cells = [cell for row in csv.reader(text, delimiter=separator) for cell in row]
            assert not [cell for cell in cells if cell.startswith(tuple("=+-@"))]
