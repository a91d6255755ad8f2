"""`annotate`: its decisions on synthetic scores, and the command with tiny random models."""

import csv
import json
import os
import signal
import subprocess
import sys
import tarfile
import zlib
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from lightning_app.data.images import Sample
from lightning_app.data.shards import write_shards
from lightning_app.language import local, open_model
from lightning_app.outputs.annotations import Annotations
from lightning_app.tagging.annotation import Annotator, mentioned
from lightning_app.taxonomy.tree import Tag, Tree
from tests.support import ROOT
from tests.support.language_tools import mock_endpoint, save_tiny_smolvlm

pytestmark = pytest.mark.usefixtures("empty_cache")
PETS = Tree(
    [
        *(Tag("animal"), Tag("dog", 0), Tag("beagle", 1), Tag("pug", 1), Tag("mouse", 0)),
        *(Tag("hot dog"), Tag("Sofa", aliases=("couch",)), Tag("t-shirt")),
    ]
)
TREE = "warm\n  red\n  yellow\ncool\n  blue\n  green\n"


@pytest.mark.parametrize(
    ("caption", "names"),
    [
        ("Two hot dogs on a COUCH.", {"hot dog", "Sofa"}),
        ("It is hot, dogs know.", {"dog"}),
        ("The beagle’s mice wear T-shirts", {"beagle", "mouse", "t-shirt"}),
        ("A dogged pugilist", set()),
    ],
)
def test_captions_mention_tags_by_name_alias_or_plural(caption, names):
    assert {PETS.names[tag] for tag in mentioned(caption, PETS)} == names


@pytest.fixture
def annotated(picture):
    """A function that returns one image's tag names, given the tagger's scores for some tags."""

    def run(scores, caption=None, discovered=None, verifier=None):
        row = PETS.subtree_max(torch.tensor([[scores.get(name, 1e-4) for name in PETS.names]]))
        sample = Sample("a.png", picture("red"), caption=caption)
        [tags] = Annotator(PETS, 0.5, discovered or {}, verifier)([sample], row)
        return None if tags is None else {PETS.names[tag] for tag in tags}

    return run


def test_likely_tags_come_with_their_ancestors(annotated):
    assert annotated({"beagle": 0.6, "Sofa": 0.4}) == {"animal", "dog", "beagle"}
    assert annotated({"Sofa": 0.4}) == set()


def test_a_caption_raises_a_score_but_is_not_enough_alone(annotated):
    assert annotated({"Sofa": 0.3, "pug": 0.3}, "a couch and a mouse") == {"Sofa"}


def test_a_discovered_category_suppresses_only_the_other_categories(annotated):
    found = annotated({"beagle": 0.8, "Sofa": 0.8}, discovered={"a.png": 3, "b.png": 2})
    assert found == {"animal", "dog", "pug", "Sofa"}
    assert annotated({"dog": 0.8}, discovered={"a.png": 4, "b.png": 2}) == {"animal", "mouse"}


def test_the_verifier_decides_and_a_rejected_tag_keeps_its_parent(annotated):
    def script(request):
        return "Yes" if any(name in request.prompt for name in ("a dog", "Sofa")) else "No"

    with mock_endpoint(script) as server:
        verifier = open_model("m", server.url)
        found = annotated({"beagle": 0.99, "mouse": 0.2}, "a couch", verifier=verifier)
    assert found == {"animal", "dog", "Sofa"}
    assert {request.prompt.split()[3] for request in server.seen} == {
        *("animal", "dog", "beagle", "mouse", "Sofa")
    }


@pytest.mark.parametrize(("yes", "names"), [(0.79, set()), (0.81, {"Sofa"})])
def test_the_verifiers_probability_weighs_as_much_as_the_taggers(annotated, yes, names):
    verifier = SimpleNamespace(confirm=lambda questions: [yes] * len(questions))
    assert annotated({"Sofa": 0.2}, verifier=verifier) == names


@pytest.mark.parametrize(("word", "names"), [("pug", None), ("animal", {"animal", "dog", "pug"})])
def test_an_unparsable_answer_leaves_the_tags_unknown(annotated, word, names):
    with mock_endpoint(lambda request: "Woof" if word in request.prompt else "Yes") as server:
        assert annotated({"pug": 0.9}, verifier=open_model("m", server.url)) == names


@pytest.fixture
def command(tmp_path, picture, tiny_siglip):
    """Arguments to annotate eight captioned images, all labelled `green`, and a broken file."""
    samples = [
        Sample(f"{n}.png", picture(colour, n), "green", ("green",), f"a {colour} wall")
        for n, colour in enumerate(["red", "yellow", "blue", "red"] * 2)
    ]
    (tmp_path / "in").mkdir()
    write_shards([*samples, Sample("junk.png", b"junk")], tmp_path / "in", 5)
    (tmp_path / "tree.txt").write_text(TREE)
    options = ["--tree=tree.txt", "--shard-size=3", f"--model.vision_language={tiny_siglip}"]
    return ["annotate", "in", *options, "--data.batch_size=4", "--trainer.devices=1"]


def shards(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("*.tar")}


def members(folder, suffix):
    found = []
    for path in sorted(Path(folder).glob("*.tar")):
        with tarfile.open(path) as tar:
            found += [tar.extractfile(m).read() for m in tar if m.name.endswith(suffix)]
    return found


def metadata(folder):
    return [json.loads(text) for text in members(folder, ".json")]


def rows(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


def scores(folder):
    lines = map(json.loads, Path(folder, "tags.jsonl").read_text().splitlines())
    return {line["key"]: {tag["name"]: tag["score"] for tag in line["tags"]} for line in lines}


def test_shards_hold_the_verified_tags_and_their_provenance(
    imagetaxa, command, monkeypatch, capsys
):
    monkeypatch.setenv("OPENAI_API_KEY", "test-key-0123456789")
    with mock_endpoint(lambda request: "Yes" if " red " in request.prompt else "No") as server:
        imagetaxa(*command, "--verifier=big", "--endpoint", server.url, "--out=out")
    assert "Annotated 8 images (1 skipped)" in capsys.readouterr().out
    assert len(shards("out")) == 3 and len(rows("out/skipped.csv")) == 1
    assert {*members("out", ".png"), b"junk"} == set(members("in", ".png"))
    for own, caption in zip(metadata("out"), members("out", ".txt"), strict=True):
        assert own["tags"] == ["warm", "red"] or (own["tags"] == [] and b"red" not in caption)
        assert "label" not in own
        assert own["annotation"]["tags"] == "model-labelled"
        assert own["annotation"]["verifier"] == "big"
    assert not any(b"test-key" in p.read_bytes() for p in Path().rglob("*") if p.is_file())


def test_the_images_own_tags_are_ignored(imagetaxa, command):
    from lightning_app.data.sources import open_source

    Path("bare").mkdir()
    bare = (Sample("x.png", s.data, caption=s.caption) for s in open_source("in").read())
    write_shards(bare, Path("bare"), 5)
    imagetaxa(*command, "--no-verify", "--threshold=0.9", "--out=one")
    imagetaxa("annotate", "bare", *command[2:], "--no-verify", "--threshold=0.9", "--out=two")
    assert shards("one") == shards("two") != {}


def test_failures_are_listed_and_leave_images_untagged(imagetaxa, command):
    with mock_endpoint(lambda r: "Pardon?" if r.image == server.seen[0].image else "No") as server:
        imagetaxa(*command, "--verifier=m", "--endpoint", server.url, "--out=out")
    [key] = {row["key"] for row in rows("out/failures.csv")}
    assert [own["source"] for own in metadata("out") if "tags" not in own] == [key]

    before = shards("out")
    with mock_endpoint(lambda _: "Pardon?") as server, pytest.raises(SystemExit, match="no image"):
        imagetaxa(*command, "--verifier=other", "--endpoint", server.url, "--out=out")
    assert shards("out") == before


def test_a_killed_run_resumes_and_repeats_no_finished_request(imagetaxa, command, monkeypatch):
    to_kill = []

    def script(request):
        if to_kill and len(server.seen) == 6:
            to_kill.pop().kill()
        return ["Yes", "No"][zlib.crc32(f"{request.prompt}{request.image}".encode()) % 2]

    def asked():
        requests = [(request.prompt, request.image) for request in server.seen]
        server.seen.clear()
        return requests

    with mock_endpoint(script) as server:
        args = [*command, "--verifier=m", "--endpoint", server.url, "--model.concurrency=1"]
        with subprocess.Popen([sys.executable, ROOT / "cli.py", *args, "--out=out"]) as process:
            to_kill.append(process)
        assert process.returncode == -signal.SIGKILL and not shards("out")
        first = asked()
        imagetaxa(*args, "--out=out")
        second = asked()
        monkeypatch.setenv("IMAGETAXA_CACHE", os.environ["IMAGETAXA_CACHE"] + "-fresh")
        imagetaxa(*args, "--out=whole")
    assert first[:5] + second == asked()  # The sixth was never answered.
    assert shards("out") == shards("whole") and any(own["tags"] for own in metadata("out"))


def test_a_local_run_resumes_too(imagetaxa, command, tmp_path, monkeypatch):
    args = [*command, "--verifier", save_tiny_smolvlm(tmp_path / "vlm")]
    send, answered = local.Local.send, []

    def interrupted(model, questions, receive):
        def receive_and_stop(asked, replies):
            receive(asked, replies)
            answered.extend({question.image.key for question in asked})
            if len(answered) == 2:
                raise SystemExit

        send(model, questions, receive_and_stop)

    monkeypatch.setattr(local.Local, "send", interrupted)
    with pytest.raises(SystemExit):
        imagetaxa(*args, "--out=out")
    imagetaxa(*args, "--out=out")
    assert len(answered) == len(set(answered)) == 8
    monkeypatch.setenv("IMAGETAXA_CACHE", str(tmp_path / "fresh"))
    imagetaxa(*args, "--out=whole")
    assert shards("out") == shards("whole") and not rows("out/failures.csv")


def test_only_an_earlier_runs_shards_are_replaced(imagetaxa, command):
    imagetaxa(*command, "--no-verify", "--out=out")
    imagetaxa(*command, "--no-verify", "--out=out", "--shard-size=8")
    assert list(shards("out")) == ["000000.tar"]
    before = shards("in"), shards("out")
    with pytest.raises(SystemExit, match="other shards"):
        imagetaxa("annotate", "out", *command[2:], "--no-verify", "--out=in")
    with pytest.raises(SystemExit, match="shards to annotate"):
        imagetaxa("annotate", "out", *command[2:], "--no-verify", "--out=out")
    assert (shards("in"), shards("out")) == before


@pytest.mark.parametrize("options", [[], ["--keep-metadata"]])
def test_photos_that_go_during_a_run_are_skipped(imagetaxa, command, picture, monkeypatch, options):
    def delete_first_and_gather(annotations, failures):
        min(Path("photos").iterdir()).unlink()
        gather(annotations, failures)

    Path("photos").mkdir()
    for number in range(2):
        Path(f"photos/{number}.png").write_bytes(picture("red", number))
    gather = Annotations.gather
    monkeypatch.setattr(Annotations, "gather", delete_first_and_gather)
    arguments = "annotate", "photos", *command[2:], *options, "--no-verify", "--out=out"
    imagetaxa(*arguments)
    assert len(metadata("out")) == 1
    assert [row["key"] for row in rows("out/skipped.csv")] == ["0.png"]
    earlier = shards("out")
    with pytest.raises(SystemExit, match="None of the 1 images can be read"):
        imagetaxa(*arguments)
    assert shards("out") == earlier


@pytest.mark.parametrize(
    ("options", "table", "message"),
    [
        (["--endpoint=http://127.0.0.1/v1"], "", "--verifier NAME"),
        (["--discovered=nowhere"], "", "that `discover` wrote"),
        (["--discovered=."], "key,name\n000000.tar/000000000,mauve\n", "taxonomy add"),
        (["--discovered=."], "key,name\nother.png,red\n", "other images"),
    ],
)
def test_bad_input(imagetaxa, command, options, table, message):
    Path("images.csv").write_text(table)
    with pytest.raises(SystemExit, match=message):
        imagetaxa(*command, *options, "--no-verify")


def test_the_loop_from_discovery_to_a_tagger(imagetaxa, picture, tiny_siglip, tiny_dino):
    colours = {f"{n}.png": ["red", "blue"][n % 2] for n in range(20)}
    for n, (name, colour) in enumerate(colours.items()):
        folder = Path("photos" if n < 16 else "others")
        folder.mkdir(exist_ok=True)
        (folder / name).write_bytes(picture(colour, n))
    Path("names.txt").write_text("tomato\nblueberry\n")
    Path("seed.txt").write_text("chair\n")
    model = [f"--model.vision_language={tiny_siglip}", "--trainer.devices=1"]

    found = ["--k=2", "--vocabulary=names.txt", f"--model.self_supervised={tiny_dino}"]
    imagetaxa("discover", "photos", *found, *model)
    imagetaxa("taxonomy", "add", "runs/discover", "--tree=seed.txt", "--out=tree.json")
    options = ["--tree=tree.json", "--discovered=runs/discover", "--no-verify"]
    imagetaxa("annotate", "photos", *options, *model)
    long = ["--model.learning_rate=0.02", "--model.rate_decay=0.95", "--trainer.max_epochs=30"]
    data = ["--data.images=runs/annotate", "--model.tree=tree.json"]
    imagetaxa("fit", "--config=hitag.yaml", *data, *long, *model)
    imagetaxa("tag", "others", "--checkpoint=last", "--threshold=0", model[1])

    names = {colours[row["key"]]: row["name"] for row in rows("runs/discover/images.csv")}
    assert len(set(names.values())) == 2
    for key, own in scores("runs/tag").items():
        assert max(names.values(), key=own.get) == names[colours[key]]

    imagetaxa("annotate", "others", "--checkpoint=last", "--no-verify", "--out=again", model[1])
    for own in metadata("again"):
        assert names[colours[own["source"]]] in own["tags"]
        assert own["annotation"]["checkpoint"].endswith("last.ckpt")


def test_a_checkpoint_scores_added_tags_without_retraining(imagetaxa, command, tiny_siglip):
    model = [f"--model.vision_language={tiny_siglip}", "--trainer.devices=1"]
    data = ["--data.images=in", "--model.tree=tree.txt", "--trainer.max_epochs=1"]
    imagetaxa("fit", "--config=hitag.yaml", *data, *model)
    imagetaxa("taxonomy", "add", "zebra", "--tree=tree.txt", "--out=grown.json")
    runs = {
        "before": ["--checkpoint=last"],
        "after": ["--checkpoint=last", "--tree=grown.json"],
        "untrained": ["--tree=grown.json"],
    }
    for out, options in runs.items():
        imagetaxa("tag", "in", *options, *model, "--threshold=0", "--out", out)

    def column(run, name):
        return [own.get(name) for own in scores(run).values()]

    assert set(column("before", "zebra")) == {None}
    assert column("after", "zebra") == column("untrained", "zebra")
    assert len(set(column("after", "zebra"))) > 1
    assert column("before", "green") == column("after", "green") != column("untrained", "green")
