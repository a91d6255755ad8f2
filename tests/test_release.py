"""What a release stored still opens whole, and a program written for it still runs.

Each test works in a copy of a user's folder as a release left it: 0.1.0, which release/make.py
describes, or for the tests marked `second_release`, that of release/make_d0ae5f7.py. Results may
gain fields. These may change, and so are compared with nothing: the untrained tagger's scores, the
default tree, the sensitive names, and what the default discovery method finds.
"""

import argparse
import csv
import hashlib
import json
import os
import re
import shlex
import shutil
import sqlite3
import tarfile
from contextlib import closing
from io import BytesIO
from itertools import takewhile
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from lxml import etree
from PIL import Image
from torch.optim.optimizer import register_optimizer_step_post_hook

from lightning_app.cli import main

ARCHIVES = Path(__file__).parent / "release"
CPU = "--trainer.accelerator cpu --data.num_workers 0"
SIGLIP = f"{CPU} --model.precision float32 --model.vision_language models/siglip"
BOTH = f"{SIGLIP} --model.self_supervised models/dino"
HITAG = f"--checkpoint runs/hitag/last.ckpt {SIGLIP}"
TOLERANCE = 0.005  # Another CPU may round an embedding to the next float16.

second_release = pytest.mark.parametrize("stored", ["d0ae5f7"], indirect=True)


@pytest.fixture(scope="module")
def stored(request, tmp_path_factory):
    with tarfile.open(ARCHIVES / f"{getattr(request, 'param', '0.1.0')}.tar.xz") as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("release"), filter="data")
    return folder


@pytest.fixture(autouse=True)
def users_folder(stored, tmp_path, monkeypatch):
    """It has the release's cache, and a CPU on which the precision `auto` is float32."""
    shutil.copytree(stored, tmp_path, ignore=shutil.ignore_patterns("gcd.ckpt"), dirs_exist_ok=True)
    if (stored / "runs/gcd").exists():
        (tmp_path / "runs/gcd/gcd.ckpt").symlink_to(stored / "runs/gcd/gcd.ckpt")  # 38 MB
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IMAGETAXA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: None)


@pytest.fixture
def forbid(monkeypatch):
    def forbid(function, why):
        monkeypatch.setattr(function, lambda *_, **__: pytest.fail(why))

    return forbid


def run(line):
    main(shlex.split(line))


def read(path):
    """A file's content, with numbers as numbers."""
    path = Path(path)
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".csv":
        rows = csv.DictReader(text.splitlines())
        numbers = {"score", "confidence"}
        return [{k: float(v) if k in numbers else v for k, v in row.items()} for row in rows]
    if path.suffix == ".jsonl":  # Tags that nearly tie may swap places.
        images = map(json.loads, text.splitlines())
        return [image | {"tags": {tag["name"]: tag for tag in image["tags"]}} for image in images]
    return json.loads(text) if path.suffix == ".json" else yaml.safe_load(text)


def assert_keeps(new, old, where="the result"):
    """`new` has everything that `old` has, and perhaps more fields."""
    if isinstance(old, dict):
        assert old.keys() <= new.keys(), where
        for key in old:
            assert_keeps(new[key], old[key], f"{where}[{key!r}]")
    elif isinstance(old, list):
        assert len(new) == len(old), where
        for place, pair in enumerate(zip(new, old, strict=True)):
            assert_keeps(*pair, f"{where}[{place}]")
    else:
        assert new == (pytest.approx(old, abs=TOLERANCE) if isinstance(old, float) else old), where


def assert_same(new, old, *files):
    for file in files:
        assert_keeps(read(f"{new}/{file}"), read(f"{old}/{file}"), file)


def assert_columns(new, old):
    assert list(new)[: len(old)] == list(old)


def files_in(folder):
    files = filter(Path.is_file, Path(folder).rglob("*"))
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def members(folder):
    found = {}
    for shard in Path(folder).glob("*.tar"):
        with tarfile.open(shard) as tar:
            found |= {f"{shard.name}/{m.name}": tar.extractfile(m).read() for m in tar}
    return {k: json.loads(v) if k.endswith(".json") else v for k, v in found.items()}


def embeddings(file):
    with closing(sqlite3.connect(file)) as db:
        rows = db.execute("SELECT digest, array FROM embeddings")
        return {digest: np.load(BytesIO(array)) for digest, array in rows}


def keywords(field, sidecar="album/rex.png.xmp"):
    packet = etree.parse(sidecar)
    return {item.text for item in packet.iterfind(f".//{{*}}{field}//{{*}}li")}


# What users stored


def test_a_tree_opens_whole():
    from lightning_app.taxonomy.tree_files import read_tree

    assert_keeps(read_tree("tree.json").to_dict()["tags"], read("tree.json")["tags"])
    for format, file in {"skos": "tree.ttl", "lightroom": "keywords.txt"}.items():
        run(f"taxonomy export tree.json --format {format} --out new-{file}")
        assert Path(f"new-{file}").read_bytes() == Path(file).read_bytes()


def test_a_tree_grows_by_an_old_run_and_keeps_its_tags():
    run("taxonomy add runs/discover --tree tree.json --out grown.json")
    old, grown = read("tree.json")["tags"], read("grown.json")["tags"]
    assert_keeps(grown[: len(old)], old)
    assert "quilt" in {tag["name"] for tag in grown[len(old) :]}


@pytest.mark.parametrize("tagger", ["hitag", "euclidean", "attention"])
def test_a_taggers_checkpoint_gives_its_trained_tags_the_same_scores(tagger):
    shutil.rmtree("cache")
    run(f"tag shards --threshold 0 --checkpoint runs/{tagger}/last.ckpt {CPU} --out out")
    assert_same("out", f"runs/tag-{tagger}", "tags.jsonl")


@pytest.mark.filterwarnings("ignore:The dirpath has changed")
@pytest.mark.parametrize(("folder", "file"), [("hitag", "last.ckpt"), ("gcd", "gcd.ckpt")])
def test_a_fit_resumes_by_its_own_config(folder, file):
    old = torch.load(f"runs/{folder}/{file}", weights_only=True)
    epochs = read(f"runs/{folder}/config.yaml")["trainer"]["max_epochs"]
    steps = []
    with register_optimizer_step_post_hook(lambda *step: steps.append(step)):
        run(f"fit --ckpt_path runs/{folder}/{file} --trainer.max_epochs {epochs + 1} --out out")
    new = torch.load(f"out/{file}", weights_only=True)
    assert len(steps) == new["global_step"] - old["global_step"] == old["global_step"] / epochs


def test_a_gcd_checkpoint_gives_the_same_embeddings_and_names(stored):
    shutil.rmtree("cache")
    run("predict --config runs/tuned/config.yaml --out out")
    assert_same("out", "runs/tuned", "images.csv")
    # New embeddings will lie beside the old ones, so they must be the same too.
    files = sorted(Path("cache/embeddings-v1").glob("*.sqlite"))
    assert len(files) == 4  # texts, images, their regions, and the tuned features
    for file in files:
        new, old = embeddings(file), embeddings(stored / file)
        shared = list(new.keys() & old.keys())
        assert len(shared) >= 12
        np.testing.assert_allclose(*([rows[k] for k in shared] for rows in (new, old)), atol=0.005)


def test_a_catalogue_sorts_old_and_new_images_as_it_did():
    run(f"discover photos new --into runs/discover {BOTH} --out out")
    assert_same("out", "runs/into", "images.csv", "categories.csv", "skipped.csv")


def test_a_catalogue_knows_its_own_images():
    """Sorted afresh, zero-shot's images would get other scores."""
    run(f"discover photos --into runs/zero-shot {SIGLIP} --out out")
    assert_same("out", "runs/zero-shot", "images.csv", "categories.csv")


def test_a_catalogue_sorts_new_images_without_the_cache():
    shutil.rmtree("cache")
    run(f"discover new --into runs/discover {BOTH} --out out")
    old = [row for row in read("runs/into/images.csv") if row["key"].startswith("new/")]
    assert_keeps([row | {"key": f"new/{row['key']}"} for row in read("out/images.csv")], old)


@pytest.mark.parametrize("method", ["paper", "zero-shot"])
def test_the_papers_methods_give_the_same_names(method):
    run(f"discover photos --k 3 --method {method} --vocabulary names.txt {BOTH} --out out")
    assert_same("out", f"runs/{method}", "images.csv")


def test_a_config_repeats_its_test():
    run("test --config runs/partial/config.yaml --out out")
    assert_same("out", "runs/partial", "metrics.json", "images.csv")


def test_a_config_reruns_the_default_method_and_its_table_serves_as_labels():
    old = read("runs/discover/images.csv")
    lines = Path("runs/discover/images.csv").read_text(encoding="utf-8").splitlines()
    Path("labels.csv").write_text("\n".join(lines[::2]), encoding="utf-8")
    run("predict --config runs/discover/config.yaml --model.labels labels.csv --out out")
    new = read("out/images.csv")
    assert [row["key"] for row in new] == [row["key"] for row in old]
    assert [row["name"] for row in new[1::2]] == [row["name"] for row in old[1::2]]
    for table in ("images.csv", "categories.csv", "skipped.csv"):
        assert_columns(read(f"out/{table}")[0], read(f"runs/discover/{table}")[0])
    assert files_in("out").keys() >= files_in("runs/discover").keys()


def test_the_cache_spares_every_image_and_thumbnail(forbid):
    forbid("PIL.Image.open", "An image was decoded.")
    run("predict --config runs/tuned/config.yaml --out tuned")
    run("predict --config runs/into/config.yaml --out into")
    run(f"tag shards --threshold 0 {HITAG} --out tag")
    assert_same("tag", "runs/tag-hitag", "tags.jsonl")


def test_the_cache_spares_every_text_and_answer(forbid):
    forbid("torch.nn.functional.embedding", "A model read a text.")
    run("vocabulary build --vocabulary names.txt --vision-language models/siglip")
    run(f"annotate photos --verifier models/smolvlm --shard-size 10 {HITAG} --out out")
    assert_keeps(members("out"), members("runs/annotate"))
    for table in ("failures.csv", "skipped.csv"):
        new, old = (Path(folder, table).read_text() for folder in ("out", "runs/annotate"))
        assert_columns(*(text.splitlines()[0].split(",") for text in (new, old)))


def test_a_shards_index_spares_reading_its_headers(forbid):
    from lightning_app.data.sources import open_source

    # An index goes by its shard's path and times, which no copy keeps.
    shard = Path("shards/000000.tar").resolve()
    facts, name = shard.stat(), hashlib.sha256(os.fsencode(shard)).hexdigest()[:32]
    _, entries = Path("shard-index.txt").read_text().split("\n", 1)
    Path("cache/shards-v1").mkdir()
    state = f"{facts.st_size} {facts.st_mtime_ns} {facts.st_ctime_ns}"
    Path(f"cache/shards-v1/{name}.txt").write_text(f"{state}\n{entries}")
    packed = members("shards")
    forbid("tarfile.TarFile", "The shard was indexed again.")
    samples = list(open_source(str(shard)).read())
    assert len(samples) == 10
    for sample in samples:
        assert sample.data == packed[f"{sample.key}.png"]
        assert sample.label == packed[f"{sample.key}.json"]["label"]


def test_a_name_index_gives_the_same_vectors():
    from lightning_app.embedding.hub import find_model
    from lightning_app.embedding.index import Index

    index, old = Index(Path("index.npz")), np.load("index-decoded.npz")
    assert index.weights_digest == find_model("models/siglip").weights_digest
    assert index.texts() == old["texts"].tolist()
    np.testing.assert_allclose(index.vectors(range(12)), old["vectors"], atol=1e-5)


def test_annotated_shards_score_a_tagger_as_they_did():
    run("test --ckpt_path runs/hitag/last.ckpt --data.images runs/annotate --out out")
    assert_same("out", "runs/test", "metrics.json")


def test_annotated_shards_train_a_tagger():
    run(f"fit --config hitag.yaml --data.images runs/annotate {SIGLIP} --out out")
    run(f"tag new --checkpoint last --threshold 0 {CPU} --out tagged")
    names = {tag["name"] for tag in read("tree.json")["tags"]}
    assert read("tagged/tags.jsonl")[0]["tags"].keys() == names
    used = read("tagged/config.yaml")["model"]["init_args"]["checkpoint"]
    assert used == str(Path("out/last.ckpt").resolve())


def test_old_runs_export_as_they_did():
    run("export runs/tag-hitag --format fiftyone --out fiftyone")
    assert_same("fiftyone", "exports/fiftyone", "labels.json")
    assert files_in("fiftyone/data") == files_in("exports/fiftyone/data")
    run("export runs/partial --images shards --format imagefolder --out imagefolder")
    assert_same("imagefolder", "exports/imagefolder", "index.csv")
    assert files_in("imagefolder").keys() == files_in("exports/imagefolder").keys()


def test_old_exports_and_results_are_not_taken_for_images():
    shutil.move("exports", "photos")
    shutil.move("runs/discover", "photos")
    run("pack photos --out out --shard-size 10")
    assert members("out").keys() == members("shards").keys()
    assert_keeps(members("out"), members("shards"))
    assert_same("out", "shards", "skipped.csv")


def test_a_sidecar_needs_no_change_for_the_same_results():
    old = files_in("album")
    run("export runs/album-tag --format xmp")
    run("predict --config runs/album-discover/config.yaml")
    assert files_in("album") == old


def test_a_sidecars_keywords_are_known_as_ours_or_the_users():
    fields = ("subject", "hierarchicalSubject", "TagsList")
    assert {"Holiday", "Zorblat", "animal|dog|beagle"} < keywords("hierarchicalSubject")
    run(f"tag album --threshold 1 --xmp {HITAG} --out out")
    assert list(map(keywords, fields)) == 3 * [{"Holiday", "Zorblat"}]
    Path("pet.txt").write_text("Quibbet")
    run("predict --config runs/album-discover/config.yaml")
    assert list(map(keywords, fields)) == 3 * [{"Holiday", "Quibbet"}]


# What programs use


def test_every_command_takes_every_flag_and_choice(monkeypatch):
    """commands.txt has a line for each. They are parsed, and not run."""
    parse, parsed = argparse.ArgumentParser.parse_args, []

    def parse_only(parser, args):
        options = parse(parser, args)
        options.run = parsed.append
        return options

    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", parse_only)
    for line in Path("commands.txt").read_text().splitlines():
        run(line)
    assert len(parsed) == 99


def printed_config(line, capsys):
    with pytest.raises(SystemExit) as exit:
        run(f"{line} --print_config")
    assert not exit.value.code
    return yaml.safe_load(capsys.readouterr().out)


def test_every_bundled_config_keeps_its_name_classes_and_keys(capsys):
    """settings/ has what --print_config gave for each."""
    files = sorted(Path("settings").iterdir())
    assert len(files) == 9
    for file in files:
        old, new = read(file), printed_config(f"predict --config {file.name}", capsys)
        assert new["out"] == old["out"]
        for part in ("model", "data"):
            assert new[part]["class_path"] == old[part]["class_path"]
            assert new[part]["init_args"].keys() >= old[part]["init_args"].keys() - {"write"}


def test_a_config_of_the_annotator_keeps_every_value(capsys):
    """The tests above run the other modules' configs."""
    new = printed_config("predict --config runs/annotate/config.yaml", capsys)
    assert_keeps(new, read("runs/annotate/config.yaml"))


def test_settings_keep_the_choices_that_no_stored_config_has(capsys):
    choices = ["method=upper-bound", "precision=bfloat16", "precision=float16"]
    choices += ["paper.features=vision-language"]
    choices += ["paper.clustering=ss-k-means", "paper.clustering=k-means"]
    settings = " ".join(f"--model.{choice}" for choice in choices)  # Each is checked as it is read.
    assert printed_config(f"predict --config discover {settings}", capsys)


def test_a_notebook_discovers():
    from lightning_app import Categories, InputError, discover

    models = {"vision_language": "models/siglip", "self_supervised": "models/dino"}
    found = discover("photos", k=3, method="paper", vocabulary="names.txt", seed=0, **models)
    assert isinstance(found, Categories)
    old = [row | {"outlier": row["outlier"] == "1"} for row in read("runs/paper/images.csv")]
    assert_keeps(found.images.to_dict("records"), old)
    assert_columns(found.images, old[0])
    assert_columns(found.categories, read("runs/paper/categories.csv")[0])
    assert_keeps(found.skipped.to_dict("records"), read("runs/paper/skipped.csv"))
    assert_columns(found.to_imagefolder(out="folders"), ["key", "reason"])
    assert len(list(Path("folders").glob("*/*.png"))) == 18

    paths, names = sorted(Path("photos").glob("*/*.png")), ["oak", "kayak", "tulip", "anvil"]
    options = {"vocabulary": names, "granularity": "coarse", "sensitive": True, **models}
    found = discover(paths, labels={paths[0]: "Rex"}, checkpoint="runs/gcd/gcd.ckpt", **options)
    assert found.images.loc[0, ["key", "name"]].tolist() == [str(paths[0]), "Rex"]

    rows = np.random.default_rng(0).normal(size=(12, 40))
    found = discover(images=rows[:, :32], features=rows, k=2, **options)
    assert found.images["key"].tolist() == list(map(str, range(12)))
    with pytest.raises(InputError):
        discover("nowhere", **options)


def test_a_notebook_tags():
    from lightning_app import Tags, tag

    tagged = tag("shards", threshold=0, checkpoint="runs/hitag/last.ckpt")
    assert isinstance(tagged, Tags)
    assert_columns(tagged.tags, ["key", "name", "path", "score"])
    assert_columns(tagged.skipped, ["key", "reason"])
    old = {
        (image["key"], name): {"path": tuple(found["path"]), "score": found["score"]}
        for image in read("runs/tag-hitag/tags.jsonl")
        for name, found in image["tags"].items()
    }
    assert_keeps(tagged.tags.set_index(["key", "name"]).to_dict("index"), old)
    assert_columns(tagged.to_fiftyone(out="fiftyone"), ["key", "reason"])
    assert files_in("fiftyone/data") == files_in("exports/fiftyone/data")

    options = {"tree": ["dog", "mouse: a pointing device"], "threshold": 0, "sensitive": True}
    for images in (Image.new("RGB", (40, 40)), torch.ones(1, 32), Path("new/navy.png")):
        tagged = tag(images=images, vision_language="models/siglip", **options)
        assert sorted(tagged.tags["name"]) == ["dog", "mouse"]
    planned = tagged.to_xmp(dry_run=True)
    assert_columns(planned, ["path", "action", "detail"])
    assert planned["action"].tolist() == ["created"]


def test_the_metric_classes_give_the_same_values():
    from lightning_app.metrics import average_precision, clustering, semantic
    from lightning_app.metrics import tree as of_trees
    from lightning_app.taxonomy.tree_files import read_tree

    Path("tree.txt").write_text("animal\n  dog\n  cat\nfood")
    tree, true = read_tree("tree.txt"), torch.tensor([[1, 1, 0, 0], [0, 0, 0, 1]]).bool()
    scores = torch.tensor([[0.9, 0.2, 0.8, 0.1], [0.7, 0.3, 0.1, 0.6]])
    ranks, tags = {"scores": scores, "true": true}, {"predicted": scores > 0.5, "true": true}
    names = {"predicted": ["Dog", "cat", "cat"], "true": ["dog", "dog", "cat"]}
    groups = {"clusters": torch.tensor([1, 1, 0, 0]), "classes": torch.tensor([0, 0, 0, 1])}
    cases = [
        (of_trees.TreeEditDistance(tree=tree), tags, 1),
        (of_trees.TreeEditDistance(tree, fast=False), tags, 1),
        (of_trees.TreeJaccard(tree=tree), tags, 7 / 12),
        (of_trees.HierarchicalPrecision(tree=tree), tags, 2 / 3),
        (of_trees.HierarchicalRecall(tree=tree), tags, 5 / 6),
        (average_precision.MeanAveragePrecision(num_tags=4), ranks, 5 / 6),
        (clustering.ClusteringAccuracy(num_clusters=2, num_classes=2, among=None), groups, 3 / 4),
        (semantic.SemanticAccuracy(), names, 2 / 3),
        (semantic.SoftSemanticAccuracy(), names, 0.8525),
        (semantic.NameIoU(names=["dog", "cat"]), names | {"predicted": ["cat"] * 3}, 1 / 2),
    ]
    for metric, inputs, value in cases:
        metric.update(**inputs)
        assert float(metric.compute()) == pytest.approx(value, abs=1e-4), metric


# What users stored with the second release


def scores_in(folder):
    images = read(f"{folder}/tags.jsonl")
    return {(it["key"], *tag["path"]): tag["score"] for it in images for tag in it["tags"].values()}


def names_in(folder):
    return {row["key"]: row["name"] for row in read(f"{folder}/images.csv")}


def librarys_keywords():
    return {path: keywords("hierarchicalSubject", path) for path in Path("library").glob("*.xmp")}


@second_release
@pytest.mark.parametrize("tagger", ["class-means", "cone", "examples"])
def test_a_checkpoint_of_version_2_gives_the_same_scores(tagger):
    assert torch.load(f"runs/{tagger}/last.ckpt", weights_only=True)["imagetaxa_tagger_format"] == 2
    run(f"tag shards --threshold 0 --checkpoint runs/{tagger}/last.ckpt {CPU} --out out")
    new, old = scores_in("out"), scores_in(f"runs/tag-{tagger}")
    for tag in new.keys() | old.keys():  # A score that rounds to 0 is not listed.
        is_refitted = tagger == "examples" and tag[-1] != "beach"  # It stores only examples.
        is_untrained = tagger == "class-means" and tag[-1] == "animal"  # It has no class mean.
        if is_refitted or is_untrained:
            assert (new.get(tag, 0) >= 0.5) == (old.get(tag, 0) >= 0.5), tag
        else:
            assert new.get(tag, 0) == pytest.approx(old.get(tag, 0), abs=TOLERANCE), tag


@second_release
def test_a_shard_index_of_version_2_spares_reading_the_headers(forbid):
    shard = Path("shards/000000.tar").resolve()
    facts, name = shard.stat(), hashlib.sha256(os.fsencode(shard)).hexdigest()[:32]
    _, entries = Path("shard-index.txt").read_text().split("\n", 1)
    Path("cache/shards-v2").mkdir(parents=True)
    state = f"{facts.st_size} {facts.st_mtime_ns} {facts.st_ctime_ns}"
    Path(f"cache/shards-v2/{name}.txt").write_text(f"{state}\n{entries}")
    forbid("tarfile.TarFile.next", "The shard was indexed again.")
    run("predict --config runs/tag-cone/config.yaml --out out")
    assert_same("out", "runs/tag-cone", "tags.jsonl")


@second_release
@pytest.mark.parametrize(
    ("command", "file", "table", "name"),
    [
        ("discover", "labels.csv", "images.csv", "Hunde"),
        ("tag", "corrections.json", "tags.jsonl", "Rex"),
    ],
)
@pytest.mark.parametrize("state", ["uncorrected", "corrected"])
def test_saved_corrections_apply_to_a_run_and_its_report(command, file, table, name, state):
    shutil.copytree(f"runs/{command}-corrected", "expected")
    run(f"correct runs/{command}-{state} saved/{file}")
    assert_same(f"runs/{command}-{state}", "expected", table)
    assert name in Path(f"runs/{command}-{state}/report.html").read_text(encoding="utf-8")
    assert not list(Path("runs").rglob("*.bak"))


@second_release
def test_a_corrected_run_is_reviewed_and_keeps_its_corrections():
    from imagetaxa import Review

    before = names_in("runs/discover-corrected")
    review = Review("runs/discover-corrected")
    corrected = {it for it, name in before.items() if name == "Hunde"}
    review.label(key := min(before.keys() - corrected), "Neu")
    review.save()
    after = names_in("runs/discover-corrected")
    assert after[key] == "Neu" and {after[it] for it in corrected} == {"Hunde"}
    assert "Neu" in Path("runs/discover-corrected/report.html").read_text(encoding="utf-8")


@second_release
def test_saved_labels_give_the_next_run_their_categories():
    run(f"discover library --labels saved/labels.csv --vocabulary names.txt {BOTH} --out out")
    assert names_in("out") == names_in("runs/discover-corrected")


@second_release
def test_saved_tag_corrections_teach_a_new_tag():
    run("fit --config runs/examples/config.yaml --out out")
    run(f"tag new/red.png new/blue.png --checkpoint out/last.ckpt {CPU} --out tagged")
    found = {Path(it["key"]).stem: "Rex" in it["tags"] for it in read("tagged/tags.jsonl")}
    assert found == {"red": True, "blue": False}


@second_release
def test_corrected_runs_export_with_their_corrections():
    from pyarrow.parquet import read_table

    run("export runs/discover-corrected --format parquet --out parquet")
    new, old = (read_table(f"{folder}/data") for folder in ("parquet", "exports/parquet"))
    assert new.select(["key", "label", "score"]) == old.select(["key", "label", "score"])
    run("export runs/tag-corrected --format imagefolder --out folders")
    assert sorted(files_in("folders/Rex")) == ["red-0.png", "red-1.png"]
    assert "blue-1.png" not in files_in("folders/tabby")


@second_release
def test_the_results_record_tells_our_files_from_edited_ones():
    with Path("runs/paper/categories.csv").open("a") as table:
        table.write("mine\n")
    run("predict --config runs/paper/config.yaml --model.k 2")
    assert [path.name for path in Path("runs/paper").glob("*.bak")] == ["categories.csv.bak"]


@second_release
@pytest.mark.parametrize(
    ("folder", "table"),
    [("paper", "images.csv"), ("into", "images.csv"), ("audit", "findings.csv")],
)
def test_a_config_repeats_its_run(folder, table):
    """`into` reads the release's catalogue."""
    run(f"predict --config runs/{folder}/config.yaml --out out")
    assert_same("out", f"runs/{folder}", table)


@second_release
@pytest.mark.parametrize(("command", "keyword"), [("discover", None), ("tag", "animal|tabby")])
def test_a_config_with_the_xmp_callback_writes_sidecars(command, keyword):
    for sidecar in Path("library").glob("*.xmp"):
        sidecar.unlink()
    run(f"predict --config runs/{command}-uncorrected/config.yaml --out out")
    [written] = keywords("hierarchicalSubject", "library/blue-2.png.xmp")
    assert written.endswith(keyword or names_in("out")["blue-2.png"])
    assert len(librarys_keywords()) == 18


@second_release
def test_an_audit_exports_without_its_findings():
    run("export runs/audit --format imagefolder --out out")
    keys = {row["key"] for row in read("out/index.csv")}
    assert keys == files_in("examples").keys() - {"beagle/copy.png"}


@second_release
def test_an_embeddings_export_keeps_its_arrays():
    run("export runs/discover-uncorrected --format embeddings --validation 0.34 --out out")
    new, old = (np.load(f"{folder}/embeddings.npz") for folder in ("out", "exports/embeddings"))
    assert new["keys"].tolist() == old["keys"].tolist()
    assert set(new["splits"]) == set(old["splits"])
    assert_keeps(*(json.loads(str(file["header"])) for file in (new, old)))
    for name in ("embeddings", "features"):
        assert new[name].dtype == old[name].dtype
        np.testing.assert_allclose(new[name], old[name], atol=TOLERANCE)


@second_release
def test_corrected_sidecars_keep_their_keywords_and_undo_byte_for_byte():
    old = librarys_keywords()
    assert old[Path("library/red-0.png.xmp")] > {"Holiday", "Hunde", "animal|dog|Rex"}
    shutil.copytree("library", "untouched")
    for command in ("discover", "tag"):
        run(f"export runs/{command}-corrected --format xmp")
    assert librarys_keywords() == old
    for folder in ("library", "untouched"):
        run(f"xmp undo {folder}")
        left = {name: data for name, data in files_in(folder).items() if name[-4:] != ".png"}
        assert left == files_in("originals")


# What the second release's manual shows


@second_release
def test_every_commands_help_has_its_flags_and_choices(capsys):
    """commands.txt has a line for each flag and choice, with 1 and 2 for any other value."""
    words = {}
    for line in map(str.split, Path("commands.txt").read_text().splitlines()):
        command = tuple(takewhile(str.isalpha, line))
        words.setdefault(command, set()).update(line[len(command) :])
    assert len(words) == 21
    for command, used in words.items():
        with pytest.raises(SystemExit) as exit:
            main([*command, "--help"])
        assert not exit.value.code
        assert used - {"1", "2"} <= set(re.findall(r"[\w-]+", capsys.readouterr().out)), command


@second_release
def test_the_manuals_configs_take_their_settings(capsys):
    lines = [line for line in Path("manual.txt").read_text().splitlines() if "--config" in line]
    lines += [f"predict --config {file.name}" for file in Path("settings").iterdir()]
    settings = {}  # Each is checked as it is read, so one call for each config checks them all.
    for line in lines:
        config, rest = re.search(r"--config (\S+)(.*)", line).groups()
        settings[config] = settings.get(config, "") + rest
    settings["discover.yaml"] = (
        "--model.seed 1 --model.sample_size 9 --model.cache_regions false --model.gcd_split true "
        "--model.precision float16 --model.method upper-bound --model.self_supervised dino "
        "--model.paper.features vision-language --model.paper.top_m 2 --model.paper.iterations 1 "
        "--model.paper.linear_assignment false --model.paper.clustering ss-k-means "
        "--model.paper.min_size 1 --model.paper.max_size 9 --trainer.num_nodes 2"
    )
    settings["hitag.yaml"] += (
        " --model.vision_language clip --model.backbone swin --model.train_backbone true "
        "--model.head distance --model.geometry euclidean --model.dimensions 8 "
        "--model.negatives null --model.keep_best false --model.class_means false "
        "--model.losses [tag,caption,tag_image,caption_image,tag_caption,parent_child] "
        "--model.entailment_weight 1 --model.learning_rate 0.1 --model.rate_decay 0.5 "
        "--model.warmup_steps 1 --model.weight_decay 0 --model.partial_labels true "
        "--model.cache_regions false --data.held_out 0 --trainer.callbacks.every_n_steps 9"
    )
    settings["corrections.yaml"] += " --model.tree tree.txt --model.checkpoint last.ckpt"
    settings["gcd.yaml"] += " --model.keep_best false --data.val_images new"
    settings["annotate.yaml"] += " --model.concurrency 32"
    settings["audit.yaml"] += " --model.self_supervised dino"
    assert len(settings) == 13
    for config, own in settings.items():
        new = printed_config(f"predict --config {config} {own}", capsys)
        old = read(f"settings/{config}")
        for part in ("model", "data"):
            assert new[part]["class_path"] == old[part]["class_path"]


@second_release
def test_the_manuals_other_commands_run(capsys):
    run("search library --like library/red-0.png --top 3 --csv --vision-language models/siglip")
    rows = list(csv.DictReader(capsys.readouterr().out.splitlines()))
    assert (len(rows), rows[0]["key"], list(rows[0])) == (3, "red-0.png", ["key", "score"])
    Path("names.csv").write_text(
        "key,name\n" + "".join(f"{k},tabby\n" for k in files_in("examples"))
    )
    run("score names.csv examples")
    assert re.search(r"sACC\W+0\.3125", capsys.readouterr().out)  # 5 of 16
    run("taxonomy show tree.txt --under dog")
    assert "beagle" in capsys.readouterr().out


MODELS = {"vision_language": "models/siglip", "self_supervised": "models/dino"}


@second_release
def test_a_notebook_edits_and_exports_categories():
    from imagetaxa import Catalogue, Categories, discover

    options = {"k": 3, "vocabulary": "names.txt", "sample_size": 1000, "fast": False, **MODELS}
    found = discover("library", labels={"red-0.png": "Rex"}, **options)
    assert isinstance(found, Categories)
    assert found.embeddings.shape == (len(found.keys), 32) == (18, 32)
    catalogue = Catalogue(found)
    catalogue.save("kept")
    assert set(Catalogue("kept", **MODELS).names) == set(found.categories["name"])
    assert catalogue(Path("new/red.png")).images["name"].tolist() == ["Rex"]
    assert "Rex" in discover("new", into=found, **MODELS).images["name"].tolist()

    found.images = found.images[found.images.key != "red-1.png"]
    found.categories.loc[found.categories.name == "Rex", "name"] = "favourites"
    filters = {"min_score": 0, "drop_outliers": False, "drop_duplicates": False, "seed": 1}
    assert_columns(found.to_parquet("parquet", validation=0.2, **filters), ["key", "reason"])
    found.to_imagefolder("folders")
    assert {"red-0.png", "red-1.png"} & set(files_in("folders/favourites")) == {"red-0.png"}


@second_release
def test_a_notebook_sorts_new_images_into_a_stored_run():
    from imagetaxa import Catalogue

    found = Catalogue("runs/discover-uncorrected")(sorted(Path("new").iterdir())).images
    assert set(zip(found["key"], found["name"], strict=True)) < names_in("runs/into").items()


@second_release
def test_a_notebook_searches_audits_and_keeps_a_tagger():
    from imagetaxa import Audit, Tagger, audit, search

    model, red = {"vision_language": "models/siglip"}, Path("new/red.png")
    found = search("library", "a dog", 4, **model)
    assert (list(found), len(found), found.attrs["skipped"]) == (["key", "score"], 4, {})
    assert search("library", like=red, top=1, **model)["key"][0].startswith("red-")
    audited = audit("examples", labels=None, **MODELS)
    assert isinstance(audited, Audit)
    assert_keeps(audited.findings.to_dict("records"), read("runs/audit/findings.csv"))
    assert_columns(audited.skipped, ["key", "reason"])
    tagger = Tagger(checkpoint="runs/class-means/last.ckpt", sensitive=False, cache_regions=False)
    assert sorted(tagger.names) == ["animal", "beach", "beagle", "dog", "tabby"]
    for image in (red.read_bytes(), np.asarray(Image.open(red))):
        assert set(tagger(image, threshold=0.3).tags["name"]) == {"animal", "dog", "beagle"}


OWN_METHOD = """
import torch
from imagetaxa.methods import Discovery, Method, Options, Problem

class InTurn(Method):
    def discover(self, problem: Problem, options: Options) -> Discovery:
        assert (options.k, options.granularity, options.seed) == (2, "normal", 0)
        assert problem.embeddings[:].shape == problem.features[:].shape == (4, 32)
        assert problem.labels.tolist() == [-1] * 4 and not problem.known
        assert len(problem.lexicon.names) == len(problem.lexicon.vectors)
        names = [list(problem.lexicon.names).index(name) for name in ("oak", "zebra")]
        return Discovery(torch.tensor(names), torch.arange(4) % 2, torch.ones(4))
"""


@second_release
def test_a_users_own_method_runs_by_its_class_path_and_as_an_object(monkeypatch):
    from imagetaxa import discover

    Path("released_method.py").write_text(OWN_METHOD)
    monkeypatch.syspath_prepend(Path.cwd())
    run(f"discover new --method released_method.InTurn --k 2 --vocabulary names.txt {BOTH}")
    method = __import__("released_method").InTurn()
    found = discover("new", method=method, k=2, vocabulary="names.txt", **MODELS)
    names = sorted(names_in("runs/discover").values())
    assert names == sorted(found.images["name"]) == ["oak", "oak", "zebra", "zebra"]


@second_release
def test_the_manuals_tree_functions_keep_their_paths():
    from lightning_app.metrics.tree import TreeJaccard
    from lightning_app.taxonomy.default_tree import default_tree
    from lightning_app.taxonomy.sensitive import sensitive_names
    from lightning_app.taxonomy.tree import Tag, Tree
    from lightning_app.taxonomy.tree_files import read_tree

    tree = Tree([Tag("animal"), Tag("dog", parent=0), Tag("cat", parent=0)])
    assert TreeJaccard(tree)(*torch.eye(3).bool()[1:, None]) == 0.5
    for name in read_tree("tree.txt").names[:3]:
        assert name not in sensitive_names()
        assert default_tree(sensitive=True).find(name) is not None
