"""Saved runs, plots, and embeddings with the user's own keys."""

import csv
import json
import os
import shutil
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from imagetaxa import Catalogue, InputError, Review, discover, load, search, tag
from lightning_app.files import write_atomic

NAMES = ["red", "green", "blue"]


@pytest.fixture
def models(imagetaxa, picture, tiny_siglip, tiny_dino):
    for seed in range(12):
        write_atomic(Path(f"photos/{NAMES[seed % 3]}/{seed}.png"), picture(NAMES[seed % 3], seed))
    Path("names.txt").write_text("\n".join(NAMES))
    yield {"vision_language": tiny_siglip, "self_supervised": tiny_dino}
    plt.close("all")


@pytest.fixture
def run(imagetaxa, models):
    def command(name, images, *more):
        own = ["--k=3", "--vocabulary=names.txt", f"--self-supervised={models['self_supervised']}"]
        own = own if name == "discover" else ["--tree=names.txt", "--threshold=0"]
        imagetaxa(name, images, f"--vision-language={models['vision_language']}", *own, *more)

    return command


def test_a_saved_run_loads_as_the_functions_result_even_without_its_images(run, models):
    Path("photos/bad.png").write_text("text")
    run("discover", "photos")
    run("tag", "photos")
    found, loaded = discover("photos", k=3, vocabulary=NAMES, **models), load("runs/discover")
    pd.testing.assert_frame_equal(loaded.images, found.images, atol=1e-4, check_dtype=False)
    np.testing.assert_allclose(loaded.embeddings, found.embeddings, atol=1e-3)
    assert loaded.skipped.key.tolist() == ["bad.png"]
    assert Catalogue(loaded).names == found.categories.name.tolist()
    assert load("runs/tag").tags.name.value_counts().to_dict() == dict.fromkeys(NAMES, 12)

    shutil.move("photos", "moved")
    assert load("runs/discover").images.name.equals(found.images.name)
    with pytest.raises(InputError, match="not found"):
        load("runs/discover").show()
    moved = load("runs/discover", images="moved")
    assert len(moved.embeddings) == 12 and moved.to_imagefolder("set").empty
    with pytest.raises(InputError, match="is missing"):
        load("moved")


def test_the_sheet_and_the_map_show_each_categorys_images_under_its_edited_name(models):
    labels = {f"{name}/{seed}.png": name for seed, name in enumerate(NAMES)}
    found = discover("photos", k=3, vocabulary=NAMES, labels=labels, **models)
    found.categories["name"] = found.categories.name.replace({"green": "$^$"})
    ax = found.show(["blue", "red", "$^$"], columns=5)
    ax.figure.savefig("sheet.png")
    assert [it.get_text() for it in ax.get_yticklabels()] == ["blue (4)", "red (4)", "$^$ (4)"]
    cells = np.asarray(ax.images[0].get_array()).reshape(3, 128, 5, 128, 3).mean((1, 3))
    assert cells[:, :4].argmax(-1).tolist() == [[2] * 4, [0] * 4, [1] * 4]
    assert (cells[:, 4] == 255).all()
    with pytest.raises(InputError, match="no 'green'"):
        found.show("green")

    ax = found.plot_map()
    ax.figure.savefig("map.png")
    assert {it.get_text() for it in ax.texts} == {"blue", "red", "$^$"}
    centres = np.array([it.get_position() for it in ax.texts])
    distances = np.linalg.norm(ax.collections[0].get_offsets()[:, None] - centres, axis=-1)
    assert distances.argmin(1).tolist() == [0] * 4 + [1] * 4 + [2] * 4


def test_tags_are_shown_and_mapped_by_their_most_specific_names(models):
    Path("tree.txt").write_text("colour\n  red\n  blue\n")
    options = {"tree": "tree.txt", "vision_language": models["vision_language"]}
    tagged = tag("photos", threshold=0, **options)
    assert [it.get_text() for it in tagged.show().get_yticklabels()] == ["blue (12)", "red (12)"]
    assert {it.get_text() for it in tagged.plot_map().texts} <= {"red", "blue"}
    untagged = tag("photos", threshold=1, **options)
    assert len(untagged.plot_map().collections[0].get_offsets()) == 12
    with pytest.raises(InputError, match="nothing to show"):
        untagged.show()


def test_exported_embeddings_give_the_images_results(imagetaxa, run, models, capsys):
    def names(folder):
        with Path(folder, "images.csv").open(encoding="utf-8-sig") as file:
            return {row["key"]: row["name"] for row in csv.DictReader(file)}

    file, model = "out/embeddings.npz", {"vision_language": models["vision_language"]}
    run("discover", "photos")
    imagetaxa("export", "runs/discover", "--format=embeddings", "--out=out")
    run("discover", file, "--out=again")
    found = discover(file, k=3, vocabulary=NAMES, **model)
    by_key = dict(zip(found.images.key, found.images.name, strict=True))
    assert names("again") == names("runs/discover") == by_key
    assert len(load("again").plot_map().texts) == 3

    run("tag", file)
    first = json.loads(Path("runs/tag/tags.jsonl").read_text().splitlines()[0])
    expected = tag(file, tree=NAMES, threshold=0, **model).tags
    scores = expected[expected.key == first["key"]].score.tolist()
    assert [it["score"] for it in first["tags"]] == pytest.approx(scores, rel=1e-3)
    capsys.readouterr()
    imagetaxa("search", file, "red", "--top=1", f"--vision-language={models['vision_language']}")
    assert capsys.readouterr().out.split()[0] == search(file, "red", **model).key[0]
    with pytest.raises(SystemExit, match="not embeddings"):
        imagetaxa("audit", file, *(f"--model.{name}={it}" for name, it in models.items()))


def test_embeddings_keep_the_users_keys_and_order(run, models):
    model = {"vision_language": models["vision_language"]}
    array = tag("photos", tree=NAMES, **model).embeddings
    keys = [f"café {12 - row}" for row in range(12)]
    found = discover(array, keys=keys, labels={"café 1": "Mine"}, k=3, vocabulary=NAMES, **model)
    assert found.images.key.tolist() == found.keys == keys
    assert found.images.name.eq("Mine").tolist() == [False] * 8 + [True] * 4
    np.testing.assert_allclose(found.embeddings, array, atol=1e-3)
    tagged = tag(array, keys=pd.Series(keys), tree=NAMES, threshold=0, **model)
    assert tagged.tags.key.unique().tolist() == keys
    assert set(search(array, "red", top=12, keys=keys, **model).key) == set(keys)

    np.savez("own.npz", embeddings=array, keys=keys)
    run("discover", "own.npz")
    assert load("runs/discover").keys == keys
    assert Catalogue("runs/discover")("photos").images.name.value_counts().tolist() == [4] * 3


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"vectors": np.eye(2)}, "np.savez"),
        ({"embeddings": np.eye(2), "keys": np.array(["a", None])}, "np.savez"),
        ({"embeddings": np.eye(2), "keys": ["a", "a"]}, "repeats 'a'"),
        ({"embeddings": np.eye(2), "keys": ["a"]}, "each of the 2"),
        ({"embeddings": np.eye(2), "header": '{"version": 2}'}, "newer"),
        ({"embeddings": np.eye(2)}, "2 dimensions"),
    ],
)
def test_a_bad_file_of_embeddings_is_refused(imagetaxa, tiny_siglip, arrays, message):
    np.savez("bad.npz", **arrays)
    with pytest.raises(InputError, match=message):
        tag("bad.npz", tree=NAMES, vision_language=tiny_siglip)


def test_a_saved_catalogue_remembers_its_models(models, monkeypatch):
    shutil.copytree(models["self_supervised"], "dino")
    found = discover("photos", k=3, vocabulary=NAMES, **models | {"self_supervised": "dino"})
    Catalogue(found).save("saved")
    monkeypatch.chdir("photos")
    assert Catalogue("../saved")(".").images.name.equals(found.images.name)


def test_a_tilde_is_the_home_folder(run, models, monkeypatch):
    run("discover", "photos")
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(Path.cwd()))
    model = models["vision_language"]
    assert len(search("~/photos", "red", run="~/runs/discover", vision_language=model)) == 10
    Path("labels.csv").write_text("key,name\nred/0.png,scarlet")
    found = discover("~/photos", k=3, vocabulary="~/names.txt", labels="~/labels.csv", **models)
    assert "scarlet" in set(found.images.name) <= {"scarlet", *NAMES}
    tagged = tag("~/photos", tree=Path("~/names.txt"), threshold=0, vision_language=model)
    assert set(tagged.tags.name) == set(NAMES)
    shutil.move("photos", "moved")
    assert load("~/runs/discover", images="~/moved").embeddings.shape[0] == 12


def test_a_flag_may_have_a_tilde_that_the_shell_leaves(run, imagetaxa, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(Path.cwd()))
    run("tag", "photos", "--tree=~/names.txt", "--out=~/tagged")
    imagetaxa("export", "~/tagged", "--format=fiftyone", "--out=~/set")
    imagetaxa("score", "~/tagged/tags.jsonl", "photos", "--tree=~/names.txt", "--out=~/scored")
    imagetaxa("pack", "photos", "--out=~/shards")
    assert all(Path(name).is_dir() for name in ("tagged", "set", "scored", "shards"))
    assert not Path("~").exists()


def test_a_file_name_may_start_with_a_tilde(models):
    shutil.copy("photos/red/0.png", "~draft.png")
    for images in ("~draft.png", ["~draft.png"]):
        tagged = tag(images, tree=NAMES, vision_language=models["vision_language"])
        assert tagged.keys == ["~draft.png"]


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems refuse such a name.")
def test_every_table_holds_a_file_name_that_is_not_utf8(run, models):
    key = os.fsdecode(b"caf\xe9.png")
    Path("photos/red/0.png").rename(Path("photos", key))
    run("discover", "photos")
    matches = search("photos", "red", top=12, vision_language=models["vision_language"])
    for table in (matches, Review("runs/discover").images, load("runs/discover").images):
        assert key in table.key.tolist() and table.score.dtype.kind == "f"


@pytest.mark.parametrize("count", [1, 2])
def test_a_map_shows_the_rows_that_are_left(models, count):
    found = discover("photos", k=3, vocabulary=NAMES, **models)
    found.images = found.images.head(count)
    assert len(found.plot_map().collections[0].get_offsets()) == count
    found.images = found.images.head(0)
    for plot in (found.plot_map, found.show):
        with pytest.raises(InputError, match="nothing to show"):
            plot()


def test_a_file_of_names_may_be_in_the_home_folder(imagetaxa, tiny_siglip, monkeypatch, capsys):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    Path("names.txt").write_text("\n".join(NAMES))
    imagetaxa("taxonomy", "add", "~/names.txt", "--tree=names.txt", "--out=tree.json")
    model = f"--vision-language={tiny_siglip}"
    imagetaxa("vocabulary", "build", "--vocabulary=~/names.txt", model)
    printed = capsys.readouterr().out
    assert "tree.json: 3 tags" in printed and "3 names are in" in printed
