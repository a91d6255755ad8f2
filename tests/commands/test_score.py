"""`imagetaxa score`, against hand-computed values and against `test`."""

import json
from pathlib import Path

import pytest

from lightning_app.data.predictions import read_tag_scores
from tests.support import mock_ups
from tests.support.mock_ups import jpeg, lines, write

NAMES = {"dog/1.jpg": "Dog", "dog/2.jpg": "dog", "dog/3.jpg": "cat", "cat/1.jpg": "cat"}
NAMES |= {"owl/1.jpg": "zzz", "owl/2.jpg": "zzz"}
# The true tags of these COCO images are dog and person; hot dog; dog; and none.
KEYS = [f"val2017/000000000{number}.jpg" for number in range(139, 143)]
SCORES = [{"dog": 0.9, "person": 0.4}, {"Hot_Dog": 0.8, "dog": 0.7}, {"dog": 0.6, "owl": 1}, {}]


@pytest.fixture
def score(imagetaxa):
    write(Path("photos"), dict.fromkeys(NAMES, jpeg(0)) | {"owl/bad.jpg": "no image"})
    Path("names.csv").write_text(lines(f"{key},{name}" for key, name in NAMES.items()))
    mock_ups.coco(Path("coco"))

    def run(*args):
        imagetaxa("score", *args, "--out", "scored")
        return metrics("scored")

    return run


def metrics(folder):
    return json.loads(Path(folder, "metrics.json").read_text())


def test_names_get_discoverys_metrics(score, capsys):
    expected = {"sACC": 3 / 6, "Soft-sACC": None, "ACC": 5 / 6, "IoU": 2 / 4}
    assert score("names.csv", "photos") == pytest.approx(expected)
    printed = capsys.readouterr()
    assert "sACC       0.5000" in printed.out
    assert printed.err == "Leaving out 1 images that cannot be read.\n"


def test_two_spellings_of_a_key_may_not_disagree(score):
    Path("names.csv").write_text(Path("names.csv").read_text() + "\n./dog/3.jpg,dog")
    with pytest.raises(SystemExit, match=r"dog/3\.jpg has two predictions"):
        score("names.csv", "photos")


def test_labelled_images_are_not_scored_and_missing_names_are_reported(score, capsys):
    write(Path(), {"labels.csv": "dog/1.jpg,dog", "words.txt": "Cat\nzzz"})
    found = score("names.csv", "photos", "--labels", "labels.csv", "--vocabulary", "words.txt")
    expected = {"sACC": 2 / 5, "sACC Old": 1 / 2, "sACC New": 1 / 3, "ACC Old": 1 / 2, "ACC New": 1}
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    warning = "lacks 1 of the 3 true names ('owl'), which limits sACC to 0.6000"
    assert warning in capsys.readouterr().err


@pytest.mark.parametrize("file", ["tags.csv", "tags.jsonl"])
def test_tags_get_taggings_metrics(score, file, capsys):
    images = list(zip(KEYS, SCORES, strict=True))
    rows = [f"{it};{key};{tag}" for key, own in images for tag, it in (own or {"": ""}).items()]
    Path("tags.csv").write_text(lines(["score;key;tag", *rows]))
    tags = [(key, [{"name": tag, "score": it} for tag, it in own.items()]) for key, own in images]
    Path("tags.jsonl").write_text(lines(json.dumps({"key": k, "tags": own}) for k, own in tags))
    # With the root, the predicted and true sets share 2 of 3, 2 of 3, 2 of 2 and 1 of 1 nodes.
    expected = {"mAP": ((1 + 2 / 3) / 2 + 2) / 3, "TED": 2 / 4, "Jaccard": (2 + 4 / 3) / 4}
    expected |= {"P_H": (3 + 2 / 3) / 4, "R_H": (3 + 2 / 3) / 4}
    assert score(file, "coco:val2017") == pytest.approx(expected)
    assert "1 predicted tags were ignored, as the tree lacks them: 'owl'" in capsys.readouterr().err
    assert score(file, "coco:val2017", "--threshold", 0.3)["R_H"] == 1


def test_tags_without_scores_count_for_their_ancestors(score):
    rows = [f"{key},{tag}" for key, tag in zip(KEYS, ["person", "hot dog", "dog", ""], strict=True)]
    tree = "being\n  dog\n  person\nhot dog\n"
    write(Path(), {"tags.csv": lines(["key,tag", *rows]), "tree.txt": tree})
    found = score("tags.csv", "coco:val2017", "--tree", "tree.txt")
    assert (found["P_H"], found["R_H"]) == pytest.approx((1, (3 + 3 / 4) / 4))


def test_score_agrees_with_test_on_a_published_split(
    score, imagetaxa, tiny_siglip, tiny_dino, capsys
):
    mock_ups.stanford_dogs(Path("dogs"))
    Path("words.txt").write_text("vizsla\ncat\ndog\nowl\n")
    imagetaxa(
        *("test", "--config=scd_clip_gcd.yaml", "--data.images=dogs:train", "--out=run"),
        *("--model.k=5", "--model.vocabulary=words.txt"),
        *(f"--model.vision_language={tiny_siglip}", f"--model.self_supervised={tiny_dino}"),
    )
    assert "true names ('African hunting dog')" in capsys.readouterr().err
    found = score("run/images.csv", "dogs:train", "--labels", "dogs:train-labelled")
    assert found == metrics("run")
    assert found["sACC Old"] is not None


def test_score_agrees_with_test_on_a_tagger_fitted_to_coco(score, imagetaxa, tiny_siglip):
    imagetaxa(
        *("fit", "--config=hitag.yaml", "--data.images=coco:train2017", "--out=fit"),
        *(f"--model.vision_language={tiny_siglip}", "--trainer.max_epochs=1"),
    )
    imagetaxa("test", "--data.images=coco/annotations/instances_val2017.json", "--out=run")
    imagetaxa("tag", "coco:val2017", "--checkpoint=fit/last.ckpt", "--threshold=0", "--out=tagged")
    kept = {name: it for name, it in metrics("run").items() if not name.startswith("trained/")}
    assert score("tagged/tags.jsonl", "coco:val2017") == pytest.approx(kept)


@pytest.mark.parametrize(
    ("file", "text", "args", "message"),
    [
        ("a.csv", "dog/1.jpg,dog", ["photos"], "have no prediction, such as cat/1.jpg"),
        ("a.csv", "1.png,dog", ["photos"], "No prediction's key matches an image"),
        ("a.csv", lines(f"{it},dog" for it in KEYS), ["coco:val2017"], "no true label"),
        ("names.csv", None, ["photos", "--labels", "names.csv"], "Every image is labelled"),
        ("names.csv", None, ["photos", "--threshold", 0], "holds names, not tags"),
        ("none.csv", None, ["photos"], "No such file"),
        ("a.csv", "key,tag\nx,dog", ["photos", "--labels", "names.csv"], "holds tags, not names"),
        ("a.csv", "key,tag\nx,dog", ["photos", "--threshold", "nan"], "a number from 0 to 1"),
        ("a.csv", "key,tag\nx,dog", ["coco/test2017"], "No image has a true tag"),
        ("a.csv", f"key,tag\n{KEYS[0]},dog", ["coco:val2017"], "3 images have no prediction"),
        ("a.csv", "key,tag,score\nx,dog,nan", ["photos"], "line 2: a score must be from 0 to 1"),
        ("a.csv", "key,tag\n", ["photos"], "holds no predictions"),
        ("a.jsonl", '\n{"key": "x", "tags": "dog"}', ["photos"], "line 2: expected one object"),
        ("a.jsonl", '{"key": "x", "tags": [1]}', ["photos"], "line 1: expected one object"),
        ("a.jsonl", "[", ["photos"], "line 1: expected one object"),
    ],
)
def test_bad_input_gives_a_one_line_error(score, file, text, args, message):
    write(Path(), {file: text} if text else {})
    with pytest.raises(SystemExit, match=message) as stop:
        score(file, *args)
    assert "\n" not in stop.value.code
    assert not Path("scored").exists()


def test_a_header_may_be_in_capitals(tmp_path):
    (path := tmp_path / "tags.csv").write_text("KEY;Tag;SCORE\na.jpg;dog;0.5\n")
    assert read_tag_scores(path) == {"a.jpg": {"dog": 0.5}}
