import pytest

from lightning_app.datamodules.labels import gcd_split, keep_matching, read_labels
from lightning_app.errors import InputError
from lightning_app.outputs.tables import guard, unguard, write_csv
from lightning_app.taxonomy import wordnet
from lightning_app.taxonomy.vocabulary import load_vocabulary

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
        "key, name\na/1.jpg, Border collie\nb 2.jpg, café\na/1.jpg, border_collie\n",
    ],
)
def test_labels_as_people_save_them(file, text):
    assert read_labels(file(text)) == LABELS


@pytest.mark.parametrize(
    ("text", "encoding", "message"),
    [
        ("a.jpg,cat\na.jpg,dog\n", "utf-8", "line 2: a.jpg is both cat and dog"),
        ("a.jpg,cat\nb.jpg,dog, small\n", "utf-8", "line 2: expected 2 columns"),
        ('a.jpg,"cat\nb.jpg,dog\nc.jpg,fox\n', "utf-8", "line 3: expected 2 columns"),
        ("key,name\n", "utf-8", "holds no labels"),
        ("a.jpg,café\n", "cp1252", "save it again as UTF-8"),
        ("a.jpg,cat\n", "utf-16-le", "save it again as UTF-8"),
    ],
)
def test_unclear_labels_name_the_cause(file, text, encoding, message):
    with pytest.raises(InputError, match=message):
        read_labels(file(text, encoding))


def test_formulas_stay_text_and_come_back_whole(tmp_path):
    cells = ["=1+1", "+x", "-1.jpg", "@a", "'=quoted", "'plain", 'say "a, b"']
    assert [guard(cell)[0] for cell in cells[:5]] == ["'"] * 5
    assert [unguard(guard(cell)) for cell in cells] == cells
    write_csv(tmp_path / "images.csv", ["key", "name", "score"], [(c, c, 1) for c in cells])
    assert read_labels(tmp_path / "images.csv") == {cell: cell for cell in cells}


def test_labels_of_no_image_are_reported(capsys):
    assert keep_matching({"a": "x", "b": "y"}, {"a", "c"}) == {"a": "x"}
    assert "1 labels of no readable image: b" in capsys.readouterr().err
    with pytest.raises(InputError, match=r"b should look like photos/a\.jpg"):
        keep_matching({"b": "y"}, {"photos/a.jpg"})


def test_the_gcd_split_labels_half_of_the_first_half():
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


def test_the_default_vocabulary_is_wordnets_first_lemmas():
    everything, usual = (set(load_vocabulary(None, sensitive)) for sensitive in (True, False))
    assert len(everything) == 67_186
    assert {"dog", "canis", "paris"} <= usual
    assert "domestic dog" not in everything
    assert "leper" in everything - usual


def test_wordnet_ids_are_imagenets():
    assert wordnet.first_lemma(wordnet.synset_by_id("n02084071")) == "dog"
    assert wordnet.synset_id(wordnet.senses("Domestic-Dog")[0]) == "n02084071"
