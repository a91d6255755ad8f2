"""Saved runs and plots."""

import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from imagetaxa import Catalogue, InputError, discover, load, tag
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


def test_a_saved_catalogue_remembers_its_models(models, monkeypatch):
    shutil.copytree(models["self_supervised"], "dino")
    found = discover("photos", k=3, vocabulary=NAMES, **models | {"self_supervised": "dino"})
    Catalogue(found).save("saved")
    monkeypatch.chdir("photos")
    assert Catalogue("../saved")(".").images.name.equals(found.images.name)
