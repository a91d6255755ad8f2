"""Parquet files as a source, written by the real `datasets` library and by pyarrow."""

import json
import pickle
import random
import tracemalloc
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datasets import ClassLabel, Dataset, Features, Image, List, Value

from imagetaxa import tag
from lightning_app.data import shuffling
from lightning_app.data.batches import EpochShare
from lightning_app.data.images import Sample
from lightning_app.data.remote import retries
from lightning_app.data.sources import open_source
from lightning_app.errors import InputError
from lightning_app.taxonomy.tree import Tag, Tree
from tests.support.servers import serving

PETS = ClassLabel(names=["cat", "dog"])
PNG = b"\x89PNG"


@pytest.fixture(autouse=True)
def in_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / ".datasets")


def write(path, rows_per_group=100, **columns):
    """Write columns, each given as (feature, values), with `datasets`."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    features = Features({name: feature for name, (feature, _) in columns.items()})
    values = {name: values for name, (_, values) in columns.items()}
    Dataset.from_dict(values, features).to_parquet(path, batch_size=rows_per_group)
    return path


def embedded(*files):
    return Image(), [file and {"bytes": file, "path": None} for file in files]


def numbered(path, start, count, rows_per_group):
    files = [PNG + b"%d" % n for n in range(start, start + count)]
    return write(path, rows_per_group, image=embedded(*files))


def read(images):
    return list(open_source(images).read())


@pytest.mark.parametrize("is_class_label", [True, False])
@pytest.mark.parametrize(
    "names",
    [
        ["tench, Tinca tinca", "Black footed Albatross"],
        ["n01440764", "n02058221-Black_footed_Albatross"],
        ["001.tench", "002.Black_footed_Albatross"],
    ],
)
def test_class_names_with_ids_or_synonyms_score_as_plain_ones(imagetaxa, names, is_class_label):
    column = (ClassLabel(names=names), [0, 1]) if is_class_label else (Value("string"), names)
    write("a.parquet", image=embedded(PNG, PNG), label=column)
    for first, second in (["tench", "black-footed albatross"], names):
        Path("found.csv").write_text(f"a.parquet/0;{first}\na.parquet/1;{second}\n")
        imagetaxa("score", "found.csv", "a.parquet", "--out=out")
        assert json.loads(Path("out/metrics.json").read_text())["sACC"] == 1
    for tags in (["tench", "Black footed Albatross"], names):
        assert [Tree(map(Tag, tags)).find(s.label) for s in read("a.parquet")] == [0, 1]


def test_names_that_only_resemble_ids_or_synonyms_are_kept():
    names = ["Paris, France", "Paris, Texas", "100.metres", "n99999999"]
    write("a.parquet", image=embedded(*[PNG] * 4), label=(ClassLabel(names=names), range(4)))
    assert [sample.label for sample in read("a.parquet")] == names


@pytest.mark.parametrize(
    ("values", "labels"),
    [(["a/b c", "dog", None], ["a/b c", "dog", None]), ([0, 1, -1], ["ant", "bee", None])],
)
def test_a_label_may_be_the_partition_column(values, labels):
    files = [PNG + b"%d" % number for number in range(3)]
    table = pa.table({"image": files, "label": values, "year": [2024] * 3})
    pq.write_to_dataset(table, "set", ["label", "year"], basename_template="part-{i}.parquet")
    Path("set/classnames.txt").write_text("ant\nbee\n")
    assert {s.data: s.label for s in read("set")} == dict(zip(files, labels, strict=True))


def test_class_names_tags_and_captions():
    write(
        "a.parquet",
        mask=embedded(b"m", b"m", b"m"),
        pixels=embedded(b"1", b"2", None),
        species=(PETS, [1, -1, 0]),
        found=(List(PETS), [[0, 1], [], None]),
        captions=(List(Value("string")), [["A dog. ", "Rex"], [], None]),
    )
    assert read("a.parquet") == [
        Sample("a.parquet/0", b"1", "dog", ("cat", "dog"), "A dog."),
        Sample("a.parquet/1", b"2", None, ()),
        Sample("a.parquet/2", b"", "cat", error="the row has no image"),
    ]


@pytest.mark.parametrize(
    ("columns", "label", "tags", "caption"),
    [
        ({"coarse_label": (PETS, [0]), "fine_label": (PETS, [1])}, "dog", None, None),
        (
            {"Label": (Value("string"), ["owl"]), "text": (Value("string"), ["Hi"])},
            "owl",
            None,
            "Hi",
        ),
        ({"labels": (List(Value("string")), [["a", "b"]])}, None, ("a", "b"), None),
        ({"tags": (Value("large_string"), ["a, b"])}, None, ("a", "b"), None),
        ({"labels": (List(Value("int8")), [[0, 1]]), "id": (Value("int8"), [3])}, None, None, None),
    ],
)
def test_columns_are_found_by_type_and_name(columns, label, tags, caption):
    write("a.parquet", image=embedded(b"1"), **columns)
    assert read("a.parquet") == [Sample("a.parquet/0", b"1", label, tags, caption)]


def test_plain_bytes_and_class_indices(picture):
    table = {"hash": [b"\1"], "content": [picture("red")], "label": [1]}
    pq.write_table(pa.table(table), "a.parquet")
    [sample] = read("a.parquet")
    assert (sample.data, sample.label, sample.label_is_index) == (picture("red"), "1", True)
    Path("classnames.txt").write_text("cat\ndog\n")
    assert read("a.parquet")[0].label == "dog"


def test_a_nan_label_is_no_label():
    pq.write_table(pa.table({"image": [PNG] * 3, "label": [1, float("nan"), 0.5]}), "a.parquet")
    assert [sample.label for sample in read("a.parquet")] == ["1", None, "0.5"]


def test_paths(picture):
    Path("set/images").mkdir(parents=True)
    Path("set/images/a.png").write_bytes(picture("red"))
    Path("set/notes").write_text("private")
    paths = ["images/a.png", str(Path("set/images/a.png").absolute()), "b.png", "notes"]
    paths.append("memory://a.png")
    write("set/data/text.parquet", file=(Value("string"), paths))
    cells = pa.array([{"bytes": None, "path": path} for path in paths], Image().pa_type)
    pq.write_table(pa.table({"image": cells}), "set/data/struct.parquet")
    for name in ("text", "struct"):
        samples = read(f"set/data/{name}.parquet")
        assert [sample.data for sample in samples] == [picture("red")] * 2 + [b""] * 3
        assert [sample.error for sample in samples[2:]] == [
            "the row's file b.png does not exist",
            "not an image",
            "the row only links to its image: embed it in the file",
        ]


def test_folders_and_globs(picture, caplog):
    numbered("set/train/0.parquet", 0, 2, 1)
    numbered("set/test/0.parquet", 2, 1, 1)
    write("set/stats.parquet", size=(Value("int8"), [3]))
    Path("set/README.md").write_text("A data set")
    Path("set/teaser.png").write_bytes(picture("red"))
    keys = ["test/0.parquet/0", "train/0.parquet/0", "train/0.parquet/1"]
    for images in ("set", "set/**/*.parquet", "set/{test,train}/0.parquet"):
        assert [sample.key for sample in read(images)] == keys
    assert "no image column, such as stats.parquet" in caplog.text
    # A table that describes a folder's images does not replace them.
    write("photos/metadata.parquet", file_name=(Value("string"), ["a.png", "a.png"]))
    Path("photos/a.png").write_bytes(picture("red"))
    assert [sample.key for sample in read("photos") if sample.data] == ["a.png"]


def test_files_that_cannot_be_used(imagetaxa):
    write("urls.parquet", url=(Value("string"), ["memory://a.jpg"]), text=(Value("string"), ["a"]))
    sound = pa.table({"sound": [{"bytes": b"RIFF", "path": "a.wav"}]})
    note = '{"info": {"features": {"sound": {"_type": "Audio"}}}}'
    pq.write_table(sound.replace_schema_metadata({"huggingface": note}), "sound.parquet")
    data = Path(numbered("good.parquet", 0, 50, 50)).read_bytes()
    Path("cut.parquet").write_bytes(data[:-20])
    Path("holed.parquet").write_bytes(data[:4] + bytes(100) + data[104:])
    for name, message in {
        "urls": "has no image column, only 'url', 'text': give",
        "sound": "has no image column",
        "cut": "is truncated, damaged or not Parquet",
        "holed": "is truncated, damaged or not Parquet",
    }.items():
        with pytest.raises(SystemExit, match=rf"^imagetaxa: .*{name}.parquet {message}.*\.$"):
            imagetaxa("pack", f"{name}.parquet", "--out", "out")
    assert not list(Path().glob("out/*"))


def test_parts_shuffling_and_fetching(monkeypatch):
    monkeypatch.setattr(shuffling, "_MAX_WINDOW_SAMPLES", 8)
    numbered("set/a.parquet", 0, 150, 150)
    numbered("set/b.parquet", 150, 23, 5)
    source = pickle.loads(pickle.dumps(open_source("set")))
    stored = list(source.read())
    assert [sample.data for sample in stored] == [PNG + b"%d" % n for n in range(173)]
    orders = [list(source.read(seed=seed)) for seed in (None, 0, 1)]
    assert stored == orders[0] != orders[1] != orders[2]
    for seed, order in zip((None, 0, 1), orders, strict=True):
        assert sorted(order, key=stored.index) == stored
        for parts in (2, 7, 200):
            assert [s for part in range(parts) for s in source.read(part, parts, seed)] == order
    epoch = [s for rank in range(2) for batch in EpochShare(source, 4, rank, 2) for s in batch]
    assert sorted(epoch, key=stored.index) == stored
    wanted = sorted(random.Random(0).sample(stored, 30), key=stored.index)
    unknown = ["a.parquet/150", "a.parquet/x", "a.parquet/-1", "a.parquet/01", "c.parquet/0"]
    assert list(source.fetch([sample.key for sample in wanted] + unknown)) == wanted


def test_a_large_row_group_is_read_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(shuffling, "_WINDOW_BYTES", 2 << 20)
    rng = random.Random(0)
    table = pa.table({"jpg": [rng.randbytes(100_000) for _ in range(800)]})
    pq.write_table(table, "a.parquet", write_batch_size=10, compression=None)
    del table
    before = pa.total_allocated_bytes()
    tracemalloc.start()
    try:
        in_arrow = max(pa.total_allocated_bytes() for _ in open_source("a.parquet").read(seed=0))
        in_python = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert in_arrow - before + in_python < 40e6  # of 80 MB


@pytest.mark.parametrize("ranges", [True, False])
def test_remote_parquet(monkeypatch, ranges):
    monkeypatch.setattr(retries, "WAITS_S", (0,) * 5)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    files = [random.Random(n).randbytes(40_000) for n in range(12)]
    write("a.parquet", 5, image=embedded(*files), label=(PETS, [0, 1] * 6))
    Path("a.png").write_bytes(PNG)
    write("paths.parquet", image=(Value("string"), [str(Path("a.png").absolute())]))
    with serving() as server:
        server.ranges = ranges
        server.files = {path.name: path.read_bytes() for path in Path().glob("*.parquet")}
        source = open_source(f"{server.url}/a*.parquet")
        assert list(source.read(seed=1)) == list(open_source("a.parquet").read(seed=1))
        assert [sample.data for sample in read(f"{server.url}/paths.parquet")] == [b""]
        server.cut = lambda start, stop: 100_000
        with pytest.raises(InputError, match=r"^Reading .* failed 6 times"):
            list(source.read())


def test_commands_and_the_api(imagetaxa, picture, tiny_siglip):
    files = [picture("red", n) for n in range(4)]
    write("a.parquet", 3, image=embedded(*files), label=(PETS, [0, 1, 1, 0]))
    imagetaxa("pack", "a.parquet", "--out=shards")
    labels = {sample.data: sample.label for sample in read("shards")}
    assert labels == dict(zip(files, ["cat", "dog", "dog", "cat"], strict=True))
    for images in ("a.parquet", [Path("a.parquet")]):
        result = tag(images, tree=["cat"], threshold=0, vision_language=tiny_siglip)
        assert list(result.tags["key"]) == [f"a.parquet/{row}" for row in range(4)]
