"""Reading labels and vocabulary files, matching keys, and the GCD split."""

import csv
import io

import pytest

from lightning_app.data.labels import gcd_split, keep_matching, read_labels
from lightning_app.errors import InputError
from lightning_app.sheets import format_row, write_csv
from lightning_app.taxonomy import wordnet
from lightning_app.taxonomy.words.vocabulary import load_vocabulary

LABELS = {"a/1.jpg": "Border collie", "b 2.jpg": "café"}


@pytest.fixture
def file(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "file.csv").write_bytes(text.encode(encoding))
        return tmp_path / "file.csv"

    return write


@pytest.mark.parametrize(
    "text",
    [
        "a/1.jpg,Border collie\nb 2.jpg,café",
        "\ufeffkey,name\r\na/1.jpg,Border collie\r\n\r\nb 2.jpg,café\r\n,\r\n",
        "My labels;;\n\nName;KEY;note\nBorder collie;a/1.jpg;x, y\ncafé;b 2.jpg;\n;c.jpg;\n",
        'a/1.jpg\t"Border collie"\t\rb 2.jpg \t café\t\r',
        'key,name,note\na/1.jpg,Border\xa0collie,"two\nlines"\n\ufeffkey,name\nb 2.jpg,café\n',
        'sep=,\n"a/1.jpg", "Border collie"\n "b 2.jpg", café\n',
        "a/1.jpg,Border collie\nb 2.jpg,cafe\u0301",
        ".\\A\\1.JPG|Border collie\n./b 2.jpg|café\n",
        "key, name\na/1.jpg, Border collie\nb 2.jpg, café\na/1.jpg, border_collie\n",
    ],
)
def test_labels_are_read_from_common_csv_variants(file, text):
    assert keep_matching(read_labels(file(text)), LABELS) == LABELS


@pytest.mark.parametrize(
    ("text", "encoding", "message"),
    [
        ("a.jpg,cat\na.jpg,dog\n", "utf-8", "line 2: a.jpg is both cat and dog"),
        ("a.jpg,cat\nb.jpg,dog, small\n", "utf-8", "line 2: expected 2 columns"),
        ('a.jpg,"cat\nb.jpg,dog\nc.jpg,fox\n', "utf-8", "line 1: a quote is never closed"),
        ('a.jpg,"cat\nb.jpg,dog"\n', "utf-8", "line 1: a name contains a line break"),
        ('key,name,note\na.jpg,cat,"5 cm\nb.jpg,dog,\n', "utf-8", "line 2: a quote is never"),
        ("a.jpg,\x1b[32mcat\n", "utf-8", "line 1: a name contains a control character"),
        ("key,name,Name\na.jpg,cat,dog\n", "utf-8", "two columns are headed name"),
        ("a.jpg,cat\n,dog\n", "utf-8", "line 2: dog has no key"),
        ("id,file,label\n1,a.jpg,cat\n", "utf-8", "add a header row with key and name"),
        ("key,name\n", "utf-8", "holds no labels"),
        ("a.jpg,café\n", "cp1252", "save it again as UTF-8"),
        ("a.jpg,cat\n", "utf-16-le", "save it again as UTF-8"),
    ],
)
def test_an_invalid_labels_file_gives_an_error_with_the_cause(file, text, encoding, message):
    with pytest.raises(InputError, match=message):
        read_labels(file(text, encoding))


def test_formulas_are_escaped_and_round_trip(tmp_path):
    cells = ["=1+1", "+x", "-1.jpg", "@a", "'=quoted", "'plain", 'say "a, b"']
    assert [format_row([cell])[0] for cell in cells[:5]] == ["'"] * 5
    write_csv(tmp_path / "images.csv", ["key", "name", "score"], [(c, c, 1) for c in cells])
    assert read_labels(tmp_path / "images.csv") == {cell: cell for cell in cells}


HARD_KEYS = [" a.jpg", "a.jpg", "a.jpg ", "A.jpg", "\ta.jpg", "=a.jpg", "'=a.jpg", " =a.jpg", "key"]
HARD_KEYS += [
    "a\nb",
    "a\rb",
    "a\r\nb",
    "a\n\nb",
    "a\\b",
    "a/b",
    'a, "b"',
    ' "a";b|c',
    "é",
    "e\u0301",
]
HARD_KEYS += ["caf\udce9.jpg", "caf\udce8.jpg", "猫\u2028.jpg", " "]


def test_any_key_round_trips_through_images_csv(tmp_path):
    labels = {key: f"name {number}" for number, key in enumerate(HARD_KEYS)}
    write_csv(tmp_path / "images.csv", ["key", "name"], labels.items())
    assert keep_matching(read_labels(tmp_path / "images.csv"), HARD_KEYS) == labels


def test_any_key_round_trips_through_a_file_that_quotes_every_cell(file):
    labels = {key: f"name {number}" for number, key in enumerate(HARD_KEYS)}
    rows = [("key", "name"), *labels.items()]
    saved = io.StringIO()
    csv.writer(saved, quoting=csv.QUOTE_ALL).writerows(csv.reader(map(format_row, rows)))
    assert keep_matching(read_labels(file("\ufeff" + saved.getvalue())), HARD_KEYS) == labels


def test_an_inexact_key_matches_only_if_the_match_is_unique(caplog):
    keys = {"e\u0301.jpg", "caf\udce9.jpg", "a.jpg", "A.jpg"}
    given = {"É.JPG": "1", "caf\ufffd.jpg": "2", "./A.jpg": "3", "a.JPG": "4"}
    assert keep_matching(given, keys) == {"e\u0301.jpg": "1", "caf\udce9.jpg": "2", "A.jpg": "3"}
    assert "no readable image: a.JPG" in caplog.text
    with pytest.raises(InputError, match="labelled both cat and dog"):
        keep_matching({"a.jpg": "cat", "./a.jpg": "dog"}, keys)


def test_a_row_with_another_separator_is_reported(file, caplog):
    assert read_labels(file("key,name\na.jpg,cat\nb.jpg;dog\nc.jpg,\n")) == {"a.jpg": "cat"}
    assert "1 rows have no ',', from line 3" in caplog.text


def test_labels_that_match_no_image_are_reported(caplog):
    assert keep_matching({"a": "x", "b": "y"}, {"a", "c"}) == {"a": "x"}
    assert "1 labels that match no readable image: b" in caplog.text
    with pytest.raises(InputError, match=r"b should look like photos/a\.jpg"):
        keep_matching({"b": "y"}, {"photos/a.jpg"})
    with pytest.raises(InputError, match="none is readable"):
        keep_matching({"b": "y"}, set())


def test_the_gcd_split_labels_half_the_images_of_half_the_classes():
    truth = {f"{name}{i}": name for name in "dcba" for i in range(6)}
    split = gcd_split(truth, seed=0)
    assert sorted(split.values()) == list("aaabbb")
    assert split == gcd_split(dict(reversed(truth.items())), seed=0) != gcd_split(truth, seed=1)


def test_losing_an_image_barely_moves_the_gcd_split():
    truth = {f"{name}{i}": name for name in "ab" for i in range(41)}
    without = {key: name for key, name in truth.items() if key != "a7"}
    assert len(gcd_split(truth, 0).keys() ^ gcd_split(without, 0).keys()) <= 2


def test_a_vocabulary_keeps_the_users_first_spelling(file):
    path = file("\ufeffBlue Jay\r\n\r\n  blue_jay \r\nx, y\r\n")
    assert load_vocabulary(str(path), sensitive=False) == ["Blue Jay", "x, y"]
    with pytest.raises(InputError, match="is empty"):
        load_vocabulary(str(file(" \n\n")), sensitive=False)


@pytest.mark.parametrize(
    "text",
    [
        'Name\r\njay\r\n"x, y"\r\n"5"" disk"\r\n',
        'My birds;;\n;;\nname;;\njay;;\nx, y;;\n"5"" disk";;\n',
        '"jay",""\n"x, y",""\n"5"" disk",""\n',
        'species\n,jay\n,"x, y"\n5" disk\t\n',
        'Title\nid;NAME;size\n1;jay;3\n2;x, y;4\n3;"5"" disk";5\n',
    ],
)
def test_a_vocabulary_is_read_from_spreadsheet_exports(file, text):
    assert load_vocabulary(str(file(text)), sensitive=False) == ["jay", "x, y", '5" disk']


@pytest.mark.parametrize("text", ["1,jay\n2,wren\n", "jay\t3\nwren\t4\n", "jay, wren, owl\n"])
@pytest.mark.parametrize("name", ["names.txt", "names.csv"])
def test_a_row_with_several_columns_is_not_read_as_a_name(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=r"line 1: .* separates several columns"):
        load_vocabulary(str(tmp_path / name), sensitive=False)


def test_a_list_may_hold_synonyms_and_the_word_name(tmp_path, file, caplog):
    names = ["tench, Tinca tinca", "name", "cock, rooster"]
    (tmp_path / "names.txt").write_text("\n".join(names))
    assert load_vocabulary(str(tmp_path / "names.txt"), sensitive=False) == names
    assert load_vocabulary(str(file("Bird\njay\n")), sensitive=False) == ["Bird", "jay"]
    assert "so Bird is its first name" in caplog.text


def test_the_default_vocabulary_is_wordnets_first_lemmas():
    everything, usual = (set(load_vocabulary(None, sensitive)) for sensitive in (True, False))
    assert len(everything) == 67_186
    assert {"dog", "canis", "paris"} <= usual
    assert "domestic dog" not in everything
    assert "leper" in everything - usual


def test_wordnet_ids_match_imagenet_ids():
    assert wordnet.first_lemma(wordnet.synset_by_id("n02084071")) == "dog"
    assert wordnet.synset_id(wordnet.senses("Domestic-Dog")[0]) == "n02084071"


@pytest.mark.parametrize("total", ["Total,2,1.4", ",Total,1.4", "Grand total:,,140%", "Sum,2,"])
def test_a_last_row_of_totals_is_no_label(tmp_path, total):
    (path := tmp_path / "labels.csv").write_text(f"key,name,score\nsum,7,1\na.jpg,total,1\n{total}")
    assert read_labels(path) == {"sum": "7", "a.jpg": "total"}
