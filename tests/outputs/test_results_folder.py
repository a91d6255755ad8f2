"""Results replace only the unchanged files of earlier runs."""

import json
import os
import random
import stat
from pathlib import Path

import pytest

from lightning_app.files import staged, write_atomic
from lightning_app.outputs.results_folder import (
    MANIFEST,
    remove_result,
    rename_result,
    staged_results,
    write_result,
)


def texts(folder):
    return {path.name: path.read_text() for path in folder.iterdir() if path.name != MANIFEST}


@pytest.fixture
def discover(imagetaxa, picture, tiny_siglip, tiny_dino):
    for number, colour in enumerate(["red", "blue"] * 3):
        write_atomic(Path(f"photos/{colour}/{number}.png"), picture(colour, number))
    Path("names.txt").write_text("red\nblue\ngreen\n")
    models = [f"--model.vision_language={tiny_siglip}", f"--model.self_supervised={tiny_dino}"]
    return lambda *args: imagetaxa(
        "discover", "photos", "--vocabulary=names.txt", "--trainer.accelerator=cpu", *models, *args
    )


def test_a_projects_own_files_survive_discover_and_tag(discover, imagetaxa, tiny_siglip, capsys):
    own = ["config.yaml", "images.csv", "report.html", "tags.jsonl", "skipped.csv", "metrics.json"]
    for name in own:
        write_atomic(Path("project", name), f"my {name}")
    discover("--k=2", "--out=project")
    model = f"--model.vision_language={tiny_siglip}"
    imagetaxa("tag", "photos", "--tree=names.txt", "--out=project", model)
    discover("--k=3", "--out=project")
    backups = {path.stem: path.read_text() for path in Path("project").glob("*.bak")}
    assert backups == {name: f"my {name}" for name in own[:-1]}
    assert Path("project/metrics.json").read_text() == "my metrics.json"
    assert capsys.readouterr().err.count("Kept the existing") == 5


def test_edited_labels_in_the_output_folder_survive(discover, capsys):
    discover("--k=2", "--out=run")
    edited = "key,name\nred/0.png,tomato\n"
    Path("run/images.csv").write_text(edited)
    discover("--k=2", "--out=run", "--labels=run/images.csv")
    assert Path("run/images.csv.bak").read_text() == edited
    assert "tomato" in Path("run/categories.csv").read_text()
    assert "predictions become labels" not in capsys.readouterr().err
    discover("--k=2", "--out=run", "--labels=run/images.csv")
    assert "predictions become labels" in capsys.readouterr().err


def test_an_edited_tree_survives_the_taxonomy_commands(imagetaxa):
    Path("tags.txt").write_text("dog\ncat\n")
    build = ["taxonomy", "build", "tags.txt", "--out=tree.json"]
    export = ["taxonomy", "export", "tree.json", "--format=lightroom", "--out=keywords.txt"]
    for command, name in ((build, "tree.json"), (export, "keywords.txt")):
        imagetaxa(*command)
        Path(name).write_text(edited := Path(name).read_text().replace("dog", "hound"))
        imagetaxa(*command)
        imagetaxa(*command)
        assert [path.read_text() for path in Path().glob(f"{name}*.bak")] == [edited]


def test_a_gcd_fits_config_survives_other_commands(discover, imagetaxa):
    write_result(Path("run/gcd.ckpt"), "weights")
    write_result(Path("run/config.yaml"), "the fit's")
    discover("--k=2", "--out=run")
    with pytest.raises(SystemExit, match=r"another model's gcd\.ckpt"):
        imagetaxa("fit", "--config=hitag.yaml", "--out=run")
    assert Path("run/config.yaml").read_text() == "the fit's"
    assert Path("run/predict/images.csv").exists()


def test_results_and_backups_among_the_photos_are_not_read_as_photos(discover):
    Path("photos/config.yaml").write_text("mine")
    for _ in range(2):
        discover("--k=2", "--out=photos")
    assert Path("photos/skipped.csv").read_text().split() == ["key,reason"]


def test_no_sequence_of_runs_and_edits_loses_the_users_text(tmp_path):
    for seed in range(20):
        rng, folder, users = random.Random(seed), tmp_path / str(seed), set()
        folder.mkdir()
        for step in range(15):
            path, action = (
                folder / rng.choice("ab"),
                rng.choice(["edit", "write", "move", "remove"]),
            )
            if action == "edit":
                users.discard(texts(folder).get(path.name))
                users.add(f"user {step}")
                path.write_text(f"user {step}")
            elif action == "write":
                write_result(path, f"result {step}")
                assert path.read_text() == f"result {step}"
            elif action == "move":
                rename_result(path, "c")
            else:
                remove_result(path)
            found = texts(folder)
            assert users <= set(found.values())
            assert all(text in users for name, text in found.items() if name.endswith(".bak"))


@pytest.mark.parametrize("manifest", ["", "[]", '{"files": 3}'])
def test_a_damaged_manifest_costs_only_a_backup(tmp_path, manifest):
    write_result(tmp_path / "a", "old")
    (tmp_path / MANIFEST).write_text(manifest)
    write_result(tmp_path / "a", "new")
    assert texts(tmp_path) == {"a": "new", "a.bak": "old"}
    assert json.loads((tmp_path / MANIFEST).read_text())["version"] == 1


def test_a_failed_run_moves_nothing(tmp_path):
    (tmp_path / "a").write_text("mine")
    with pytest.raises(ZeroDivisionError), staged_results(tmp_path) as stage:
        (stage / "a").write_text(str(1 / 0))
    assert texts(tmp_path) == {"a": "mine"}


def test_a_staging_folder_has_ordinary_permissions(tmp_path):
    """On Windows, mode 0o700 is an owner-only ACL, which files keep when they are moved out."""
    before = os.umask(0o022)
    try:
        with staged(tmp_path) as stage:
            assert stat.S_IMODE(stage.stat().st_mode) == 0o755
    finally:
        os.umask(before)
