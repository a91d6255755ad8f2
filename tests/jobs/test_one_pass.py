"""Discovery and tagging share one forward pass of the vision-language model."""

import shutil
from pathlib import Path

import pytest

from lightning_app.embedding import regions
from lightning_app.embedding.image import ImageEncoder

COLOURS = ["red", "green", "blue"]
RESULTS = {"discover": "runs/discover/images.csv", "tag": "runs/tag/tags.jsonl"}


@pytest.fixture(params=["tiny_siglip", "tiny_clip"])
def run(request, imagetaxa, picture, tiny_dino, empty_cache, monkeypatch):
    """Runs a command, and returns how many images the vision-language model encoded."""
    Path("photos").mkdir()
    for number, colour in enumerate(COLOURS * 3):
        Path("photos", f"{number}.png").write_bytes(picture(colour, number))
    Path("names.txt").write_text("\n".join(COLOURS))
    model, submit, encoded = request.getfixturevalue(request.param), ImageEncoder.submit, []
    options = {
        "discover": ["--vocabulary=names.txt", "--k=3", f"--model.self_supervised={tiny_dino}"],
        "tag": ["--tree=names.txt", "--threshold=0"],
    }

    def counting(encoder, inputs, collection_size):
        if encoder.pretrained.name == model:
            encoded.extend(inputs.digests)
        return submit(encoder, inputs, collection_size)

    def run(command, *settings):
        encoded.clear()
        model_setting = f"--model.vision_language={model}"
        imagetaxa(command, "photos", model_setting, *options[command], *settings)
        return len(encoded)

    monkeypatch.setattr(ImageEncoder, "submit", counting)
    return run


@pytest.mark.parametrize(("first", "second"), [("discover", "tag"), ("tag", "discover")])
def test_the_second_command_encodes_nothing_and_equals_a_run_alone(run, first, second, empty_cache):
    assert [run(first), run(second)] == [9, 0]
    shared = Path(RESULTS[second]).read_bytes()
    shutil.rmtree(empty_cache)
    assert run(second, "--model.cache_regions=false") == 9
    assert Path(RESULTS[second]).read_bytes() == shared


@pytest.mark.parametrize("command", ["discover", "tag"])
def test_a_run_can_leave_regions_out_of_the_cache(run, command):
    assert [run(command, "--model.cache_regions=false"), run("discover"), run("tag")] == [9, 0, 9]


def test_a_very_large_discovery_caches_regions_only_if_asked(run, monkeypatch, empty_cache):
    monkeypatch.setattr(regions, "MAX_IMAGES_WITH_REGIONS", 8)
    assert [run("discover"), run("tag")] == [9, 9]
    shutil.rmtree(empty_cache)
    assert [run("discover", "--model.cache_regions=true"), run("tag")] == [9, 0]


def test_an_export_takes_the_later_of_two_runs_in_one_folder(run, imagetaxa):
    for number, (command, rows) in enumerate([("discover", 9), ("tag", 27), ("discover", 9)]):
        run(command, "--out=both")
        imagetaxa("export", "both", "--format=imagefolder", f"--out=set{number}")
        assert len(Path(f"set{number}/index.csv").read_text().splitlines()) == 1 + rows
