"""Search, and the memo that spares a rerun from reading unchanged files."""

import csv
import io
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from imagetaxa import InputError, search
from lightning_app.curation.search import Query
from lightning_app.curation.sentences import clean_query, parse_sentence
from lightning_app.data.digests import DigestMemo, Hashes
from lightning_app.data.images.sample import stamp_of
from lightning_app.data.sources import open_source
from lightning_app.embedding import image, text
from lightning_app.embedding.image import ImageEncoder
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.stage import embed
from lightning_app.outputs.run_folder import RunFolder
from lightning_app.results.decisions import RECORD, Decision, append_to_record
from tests.support import ROOT

COLOURS = {"blue.bmp": "blue", "green.bmp": "green", "warm/gold.bmp": "gold", "warm/red.bmp": "red"}


@pytest.fixture
def photos(tmp_path, picture, monkeypatch):
    """A folder of files of one size, which count as settled at once."""
    monkeypatch.setattr("lightning_app.data.images.sample._SETTLING_NS", 0)
    (tmp_path / "photos" / "warm").mkdir(parents=True)
    for key, colour in COLOURS.items():
        (tmp_path / "photos" / key).write_bytes(picture(colour, format="BMP"))
    time.sleep(0.02)  # a tick of the file system's clock
    return tmp_path / "photos"


@pytest.fixture
def find(tiny_siglip):
    return lambda *args, **options: search(*args, **options, vision_language=tiny_siglip)


@pytest.fixture
def command(imagetaxa, tiny_siglip, photos):
    return lambda *args: imagetaxa("search", *args, "--vision-language", tiny_siglip)


@pytest.fixture
def reads(monkeypatch):
    """Returns the names of the files that were read since it was last called."""
    open_file, opened = Path.open, []

    def recording(path, mode="r", *args, **kwargs):
        if path.suffix == ".bmp" and mode == "rb":
            opened.append(path.name)
        return open_file(path, mode, *args, **kwargs)

    def names():
        found = sorted(opened)
        opened.clear()
        return found

    monkeypatch.setattr(Path, "open", recording)
    return names


def ranked(sentence, **names):
    """Rank five images in a space whose two axes are `dog` and `grass`."""
    embeddings = torch.tensor([[-1.0, 0], [3, 4], [5, 0], [6, 8], [-3, 4]])

    def embed_text(text):
        return torch.tensor([2.0 * ("dog" in text), "grass" in text])

    best = Query.of(sentence, embed_text, names).best(embeddings, range(5), 9)
    return tuple(zip(*best, strict=True))


@pytest.mark.parametrize(
    ("sentence", "rows", "scores"),
    [
        ("dog", (2, 1, 3, 4, 0), [1, 0.6, 0.6, 0, 0]),
        ("dog not grass", (2, 1, 3, 0, 4), [1, 0, 0, 0, 0]),
        ("no grass", (0, 2, 1, 3, 4), [1, 1, 0.28, 0.28, 0.28]),
        ("rex on grass", (3, 2, 1, 4, 0), [0.9, 0.5, 0.4, 0.4, 0]),
        ("dog but not Rex", (1, 2, 3, 4, 0), [0.8, 0.5, 0.3, 0.2, 0]),
    ],
)
def test_ranking_by_hand(sentence, rows, scores):
    assert ranked(sentence, Rex=[2, 3]) == (rows, pytest.approx(scores))


@pytest.mark.parametrize(
    ("sentence", "wanted", "unwanted", "names"),
    [
        ("No people", "", ["people"], {}),
        ("a beach with no people or cars", "a beach", ["people", "cars"], {}),
        ("a man without a hat on a bike", "a man on a bike", ["a hat"], {}),
        ("a dog not on grass", "a dog", ["on grass"], {}),
        ("street, no cars, no people", "street", ["cars", "people"], {}),
        ("no cars and no people", "", ["cars", "people"], {}),
        ('a "no parking" sign', 'a "no parking" sign', [], {}),
        ("a piano note, bus no 5", "a piano note, bus no 5", [], {}),
        ("not", "not", [], {}),
        ("No defect", "No defect", [], {"no_defect": True}),
        ("Rex junior without REX", "Rex junior", ["REX"], {"Rex junior": True, "Rex": False}),
        ("Rexford in c++", "Rexford in c++", [], {"C++": True}),
    ],
)
def test_sentences(sentence, wanted, unwanted, names):
    known = ["Rex", "Rex junior", "no_defect", "C++"]
    assert parse_sentence(sentence, known) == (wanted, unwanted, names)


def test_search_knows_the_names_of_the_default_runs_by_picture(
    imagetaxa, command, find, photos, tiny_siglip, capsys
):
    Path("tags.txt").write_text("dog")
    imagetaxa("tag", "photos", "--tree", "tags.txt", "--vision-language", tiny_siglip)
    found = RunFolder(Path("runs/tag")).found
    pictures = dict(zip(found.keys, found.pictures, strict=True))
    decisions = [Decision(1, "present", ("dog", "Rex"), pictures[key], key) for key in COLOURS]
    removed = [it._replace(time=2, verdict="absent") for it in decisions[:3]]
    append_to_record(Path("runs/tag", RECORD), decisions + removed)
    (photos / "warm/red.bmp").rename(photos / "moved.bmp")
    capsys.readouterr()
    command("photos", "Rex on a beach", "--top", 1)
    assert capsys.readouterr().out.startswith(str(Path("photos/moved.bmp")))
    Path("runs/tag").rename("elsewhere")
    assert find(photos, "not Rex", run="elsewhere")["key"][3] == "moved.bmp"
    with pytest.raises(InputError, match="name a folder"):
        find(photos, "Rex", run="nowhere")
    Path("runs/tag").mkdir()
    assert len(find(photos, "Rex")) == 4


@pytest.mark.parametrize("family", ["tiny_siglip", "tiny_clip"])
def test_scores_are_the_cosines_of_transformers(family, photos, request):
    from transformers import AutoImageProcessor, AutoModel, AutoTokenizer

    model = request.getfixturevalue(family)
    padding = {"padding": "max_length", "max_length": 64} if "siglip" in family else {}
    tokens = AutoTokenizer.from_pretrained(model)(["a red square"], **padding, return_tensors="pt")
    images = [Image.open(photos / key) for key in COLOURS]
    pixels = AutoImageProcessor.from_pretrained(model)(images, return_tensors="pt").pixel_values
    output = AutoModel.from_pretrained(model)(input_ids=tokens.input_ids, pixel_values=pixels)
    found = search(photos, "A red  square\n", vision_language=model).set_index("key")["score"]
    expected = (output.image_embeds @ output.text_embeds[0]).clamp(min=0)
    assert found[list(COLOURS)].tolist() == pytest.approx(expected.tolist(), abs=0.02)
    found = search(photos, like=images[1], vision_language=model).set_index("key")["score"]
    expected = (output.image_embeds @ output.image_embeds[1]).clamp(min=0)
    assert found[list(COLOURS)].tolist() == pytest.approx(expected.tolist(), abs=0.02)
    assert found.is_monotonic_decreasing and found.index[0] == "green.bmp"


def test_a_query_is_the_same_however_it_was_typed():
    assert clean_query(" cafe\u0301\u3000noir\n") == "caf\u00e9 noir"


def test_embeddings_can_be_searched(find, photos, tiny_siglip):
    [batch] = embed(open_source(str(photos)), {"": ImageEncoder(tiny_siglip, Runtime.create())})
    found = find(batch.embeddings[""].numpy(), like=photos / "warm/gold.bmp", top=1)
    assert found.to_numpy().tolist() == [["2", pytest.approx(1)]]


def test_a_later_call_loads_nothing_and_sees_every_change(
    find, photos, picture, reads, monkeypatch
):
    example = picture("purple", format="BMP")
    find(photos, "a dog")
    assert len(reads()) == 4
    monkeypatch.setattr(image, "load_backbone", None)
    monkeypatch.setattr(text, "load_text_tower", None)
    find(photos, like=picture("teal"))
    assert len(find(photos, "another dog")) == 4
    assert not reads()

    before = (photos / "blue.bmp").stat()
    (photos / "blue.bmp").write_bytes(example)
    # Windows has no change time, so there only the modification time tells.
    if os.name != "nt":
        os.utime(photos / "blue.bmp", ns=(before.st_atime_ns, before.st_mtime_ns))
    (photos / "new.bmp").write_bytes(example)
    (photos / "green.bmp").unlink()
    found = find(photos, like=example)
    assert found["key"][:2].tolist() == ["blue.bmp", "new.bmp"] and len(found) == 4
    assert found["score"][:2].tolist() == pytest.approx([1, 1])
    assert reads() == ["blue.bmp", "new.bmp"]


def test_a_file_that_changed_just_now_is_read_again(find, photos, reads, monkeypatch):
    monkeypatch.setattr("lightning_app.data.images.sample._SETTLING_NS", 60 * 10**9)
    os.utime(photos / "blue.bmp", (0, 0))
    for _ in range(2):
        find(photos, "a dog")
        assert len(reads()) == 4


def test_a_file_that_changes_while_it_is_read_is_not_remembered(photos):
    stamps = [stamp_of(str(photos / name)) for name in ("blue.bmp", "green.bmp")]
    (photos / "blue.bmp").write_bytes(b"other")
    DigestMemo().put([(stamp, Hashes(b"digest", "picture")) for stamp in stamps])
    assert DigestMemo().get(dict(enumerate(stamps))) == {1: (b"digest", "picture")}


def test_the_memo_changes_no_batch(photos, tiny_dino, tiny_clip, reads, empty_cache):
    def run(*models, keep_bytes=False):
        encoders = {model: ImageEncoder(model, Runtime.create()) for model in models}
        [batch] = embed(open_source(str(photos)), encoders, keep_bytes)
        return batch

    first, _, again = run(tiny_dino), reads(), run(tiny_dino)
    assert not reads()
    assert again.samples == first.samples
    assert [sample.label for sample in again.samples] == [None, None, "warm", "warm"]
    assert again.embeddings[tiny_dino].equal(first.embeddings[tiny_dino])
    assert len(run(tiny_dino, tiny_clip).embeddings[tiny_clip]) == len(reads()) == 4
    kept = run(tiny_dino, keep_bytes=True).samples
    assert [sample.data for sample in kept] == [(photos / key).read_bytes() for key in COLOURS]


def test_the_command_prints_paths_or_csv(command, photos, capsys):
    (photos / "green.bmp").rename(photos / '=a,"b".bmp' if os.name != "nt" else photos / "=a,b.bmp")
    command("photos", "--like", "photos/warm/red.bmp", "--top", 2)
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == f"{Path('photos/warm/red.bmp')}\t1.0000" and len(lines) == 2
    command("photos", "--csv", "a dog")
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert [list(row) for row in rows] == [["key", "score"]] * 4
    assert min(row["key"] for row in rows).replace('"', "") == "'=a,b.bmp"
    command("photos/blue.bmp", "photos/warm/red.bmp", "a dog")
    paths = [line.split("\t")[0] for line in capsys.readouterr().out.splitlines()]
    assert sorted(Path(path).name for path in paths if Path(path).is_file()) == [
        "blue.bmp",
        "red.bmp",
    ]


def test_unreadable_files_are_reported(find, command, photos, capsys):
    (photos / "empty.jpg").touch()
    assert find(photos, "a dog").attrs["skipped"] == {"empty.jpg": "the file is empty"}
    command("photos", "a dog")
    assert "Skipped 1 of 5, such as empty.jpg (the file is empty)" in capsys.readouterr().err
    with pytest.raises(InputError, match="None of the 1 images"):
        find(photos / "empty.jpg", "a dog")


def test_a_rerun_imports_no_large_library_and_survives_a_closed_pipe(command, photos, tiny_siglip):
    (photos / "damaged.jpg").write_bytes(b"\xff\xd8\xff\xe0 and no more")
    command("photos", "a dog")
    code = (
        "import sys; from lightning_app.cli import main; main();"
        "assert not {'lightning', 'transformers', 'pandas', 'scipy'} & set(sys.modules)"
    )
    reader, writer = os.pipe()
    os.close(reader)
    arguments = ["search", photos, "a dog", "--vision-language", tiny_siglip]
    run = subprocess.run(
        [sys.executable, "-c", code, *arguments], cwd=ROOT, stdout=writer, stderr=subprocess.PIPE
    )
    os.close(writer)
    assert run.returncode == 0, run.stderr
    assert run.stderr.decode().splitlines()[-1].startswith("Skipped 1 of 5")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["photos"], "Give a text"),
        (["photos", "photos/blue.bmp"], "--like IMAGE"),
        (["photos", " "], "query is empty"),
        (["photos", ""], "query is empty"),
        (["photos", "caf\udce9"], "not valid Unicode"),
        (["photos", "a", "dog"], "in quotes"),
        (["photos", "a dog.", "--like", "photos/blue.bmp"], "not both"),
        (["photos", "--like", "missing.jpg"], "Cannot read the example missing.jpg"),
        (["photos", "--like", "photos"], "Cannot read the example photos"),
        (["nowhere", "a dog"], "nowhere"),
    ],
)
def test_bad_arguments_get_one_line(command, capsys, arguments, message):
    with pytest.raises(SystemExit, match=message) as error:
        command(*arguments)
    assert "\n" not in str(error.value) and not capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either"),
        ({"text": "a dog", "like": "dog.jpg"}, "either"),
        ({"text": ["a dog"]}, "one string"),
        ({"text": "a dog", "top": 0}, "positive integer"),
        ({"text": "a dog", "top": 1.5}, "positive integer"),
        ({"like": b"no image"}, "Cannot read the example"),
        ({"text": "a dog", "images": np.ones((2, 5))}, "5 dimensions"),
    ],
)
def test_bad_python_arguments(find, photos, options, message):
    with pytest.raises(InputError, match=message):
        find(**{"images": photos} | options)
