"""What the user decided lasts through reruns, moved photos, old files and kills."""

import csv
import json
import os
import random
import shutil
import tarfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, suppress
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

import pytest
from lxml import etree
from PIL import Image, PngImagePlugin

import imagetaxa as api
from lightning_app.data.images.identity import picture_id
from lightning_app.files import write_atomic
from lightning_app.outputs.run_folder import RunFolder
from lightning_app.outputs.run_tables import read_tables
from lightning_app.results.decisions import Decision, append_to_record, now, read_record
from lightning_app.results.labels import TagIndex, labels_of
from lightning_app.taxonomy.default_tree import default_tree

COLOURS = ["red", "blue", "lime"]
SAVED = "key,name,status,score,was,synset,confidence,imagetaxa_format"
REX = ["dog", "Rex"]


class User:
    """A user with a folder of photos in three colours, and tiny models."""

    def __init__(self, imagetaxa, picture, siglip, dino):
        self.run, self._picture, self._seeds = imagetaxa, picture, count()
        self.models = {"vision_language": siglip, "self_supervised": dino}
        self._clock = count(now() - 10_000_000, 1000)
        Path("names.txt").write_text("oak\nviolin\nkayak\ntulip\nanvil\nzebra\nquilt\nigloo\n")
        Path("tree.txt").write_text("animal\n  dog\n  cat\nplant\n  daisy\n")
        self.add(*COLOURS * 6)

    def add(self, *colours, folder="photos"):
        seeds = zip(colours, self._seeds, strict=False)
        files = {f"{colour}-{seed:02}.png": self._picture(colour, seed) for colour, seed in seeds}
        for key, data in files.items():
            write_atomic(Path(folder, key), data)
        return list(files)

    def replace(self, key):
        Path("photos", key).write_bytes(self._picture("grey", next(self._seeds)))

    def discover(self, *args, images="photos", k=3):
        models = [f"--{name.replace('_', '-')}={path}" for name, path in self.models.items()]
        own = [] if "--into" in args else ["--vocabulary=names.txt", f"--k={k}"]
        self.run("discover", *images.split(), *models, *own, *args)

    def tag(self, *args):
        model = f"--vision-language={self.models['vision_language']}"
        self.run("tag", "photos", model, "--tree=tree.txt", "--threshold=0", *args)

    def save(self, path, text):
        """Write a file, later than the one before."""
        Path(path).write_text(text)
        os.utime(path, ns=(time := next(self._clock) * 10**6, time))
        return path

    def save_moves(self, path, moves):
        return self.save(path, "".join(f"{key},{name}\n" for key, name in moves.items()))

    def save_rename(self, path, colour, name, verdict="named"):
        """Save a labels file as the report does, after renaming one colour's category."""
        time = datetime.fromtimestamp(next(self._clock) / 1000, UTC).isoformat()
        lines = [f"{SAVED},picture,decision,time,saved_as"]
        for key, old in names().items():
            picture = picture_id(Path("photos", key).read_bytes())
            if colour in key:
                lines.append(
                    f"{key},{name},,0.9,{old},,confirmed,2,{picture},{verdict},{time},{name}"
                )
            else:
                lines.append(f"{key},{old},,0.9,{old},,0.5,2,{picture},,,{old}")
        return self.save(path, "\n".join(lines))

    def save_tags(self, path, keys, **verdicts):
        images = [{"key": key, **verdicts} for key in keys]
        document = {"format": "imagetaxa tag corrections", "version": 1, "images": images}
        return self.save(path, json.dumps(document))


@pytest.fixture
def user(imagetaxa, picture, tiny_siglip, tiny_dino, monkeypatch):
    monkeypatch.delenv("LOCAL_RANK", raising=False)
    return User(imagetaxa, picture, tiny_siglip, tiny_dino)


@pytest.fixture
def renamed(user):
    """The user has renamed the red photos' category Hunde."""
    user.discover()
    user.run("correct", "runs/discover", user.save_rename("labels.csv", "red", "Hunde"))
    return user


def rows(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def names(folder="runs/discover"):
    return {row["key"]: row["name"] for row in rows(f"{folder}/images.csv")}


def album(name, folder="runs/discover"):
    return {key for key, own in names(folder).items() if own == name}


def photos_of(colour, folder="photos"):
    return {path.relative_to(folder).as_posix() for path in Path(folder).rglob(f"{colour}*.png")}


def tags(folder="runs/tag"):
    images = map(json.loads, Path(folder, "tags.jsonl").read_text().splitlines())
    return {it["key"]: {"|".join(tag["path"]): tag["score"] for tag in it["tags"]} for it in images}


def keywords(photo):
    packet = etree.parse(f"{photo}.xmp")
    return {item.text for item in packet.iterfind(".//{*}hierarchicalSubject//{*}li")}


def files_in(*folders):
    paths = (path for folder in folders for path in Path(folder).rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in paths}


# Later runs


def test_added_and_removed_tags_outlast_any_later_run(user):
    user.tag("--xmp")
    mine = sorted(photos_of("red"))[:5]
    saved = user.save_tags("saved.json", mine, present=[REX], absent=[["cat"]])
    user.run("correct", "runs/tag", saved, "--xmp")
    new = user.add("red", "red", "blue", "lime")
    before = files_in("runs", "photos")
    user.tag("--xmp", "--dry-run")
    assert files_in("runs", "photos") == before
    user.tag("--xmp")
    found = tags()
    assert all(found[key]["animal|dog|Rex"] == 1 and "animal|cat" not in found[key] for key in mine)
    assert "Rex" in Path("runs/tag/report.html").read_text(encoding="utf-8")
    assert all(found[key].get("animal|dog|Rex", 0) < 1 for key in found.keys() - mine)
    assert all("animal|cat" in found[key] for key in new)
    Path("other.txt").write_text("cat\nsofa\n")
    user.tag("--xmp", "--out=elsewhere")
    user.tag("--xmp", "--out=another", "--tree=other.txt")
    for key in mine:
        assert keywords(f"photos/{key}") == {"animal|dog|Rex", "sofa"}


@pytest.mark.parametrize("only_new", [False, True])
def test_a_new_tag_is_proposed_on_similar_new_photos(user, only_new):
    user.add(*["blue", "lime", "yellow", "white", "black"] * 4)
    user.tag()
    user.run("correct", "runs/tag", user.save_tags("saved", photos_of("red"), present=[["Rex"]]))
    if only_new:
        shutil.rmtree("photos")
    new = user.add("red", "red", "blue", "lime")
    user.tag("--threshold=0.5")
    assert {key for key in new if "Rex" in tags()[key]} == set(new[:2])


@pytest.mark.parametrize("route", [[], ["--trainer.accelerator=cpu"], ["--sample-size=24"]])
def test_a_renamed_category_takes_its_new_photos_and_a_new_one_forms(renamed, route):
    renamed.add(*COLOURS * 3, *["white"] * 8)
    renamed.discover(*route, k=4)
    assert album("Hunde") == photos_of("red")
    assert album(names()[min(photos_of("white"))]) == photos_of("white")
    [row] = [row for row in rows("runs/discover/categories.csv") if row["name"] == "Hunde"]
    assert row["confidence"] == "1.0"


def test_a_rerun_of_the_same_photos_gives_the_corrected_tables(renamed):
    renamed.run("correct", "runs/discover", renamed.save_moves("more.csv", {"blue-01.png": "Rex"}))
    corrected = names()
    renamed.discover()
    assert names() == corrected and album("Rex") == {"blue-01.png"}


@pytest.mark.parametrize("how", [["--into", "runs/discover"], ["--labels", "labels.csv"]])
def test_into_and_labels_carry_a_rename_to_another_folder(renamed, how):
    renamed.add(*COLOURS * 3)
    renamed.discover(*how, "--out=next")
    assert album("Hunde", "next") == photos_of("red") and len(set(names("next").values())) == 3
    renamed.discover("--out=next")
    assert album("Hunde", "next") == photos_of("red")


def test_a_corrected_catalogue_needs_neither_the_photos_nor_their_embeddings(renamed, monkeypatch):
    renamed.add(*COLOURS, folder="new")
    shutil.rmtree("photos")
    monkeypatch.setenv("IMAGETAXA_CACHE", "empty")
    catalogue = api.Catalogue("runs/discover")
    assert "Hunde" in catalogue.names
    assert [name == "Hunde" for name in catalogue("new").images.name] == [False, False, True]


def test_only_photos_that_fit_join_a_category_whose_own_are_absent(renamed):
    renamed.add(*["white", "black", "yellow"] * 5, folder="unrelated")
    renamed.discover(images="unrelated")
    assert not album("Hunde")
    renamed.add(*COLOURS * 4, folder="later")
    renamed.discover(images="later")
    assert album("Hunde") == photos_of("red", "later")
    renamed.discover()
    assert album("Hunde") == photos_of("red")


def test_decisions_follow_a_renamed_folder_and_rewritten_metadata(user):
    user.discover("--labels", user.save_moves("mine.csv", {"red-00.png": "Chelsea"}))
    user.run("correct", "runs/discover", user.save_moves("more.csv", {"blue-01.png": "Rex"}))
    (info := PngImagePlugin.PngInfo()).add_text("Comment", "rated 5")
    Image.open("photos/blue-01.png").save("photos/blue-01.png", pnginfo=info)
    Path("photos").rename("2026")
    Path("photos").mkdir()
    Path("2026").rename("photos/2026")
    for flags in (["--labels=mine.csv"], []):
        user.discover(*flags)
        assert album("Chelsea") == photos_of("red") and album("Rex") == {"2026/blue-01.png"}


def test_fresh_sets_the_record_aside_and_correct_restores_it(renamed):
    renamed.discover("--fresh")
    assert not album("Hunde")
    [aside] = Path("runs/discover").glob("decisions.*.jsonl")
    renamed.run("correct", "runs/discover", aside)
    assert album("Hunde") == photos_of("red")
    renamed.run("predict", "--config=runs/discover/config.yaml")  # It is not fresh again.
    assert album("Hunde") == photos_of("red")


def test_fresh_keeps_the_decisions_on_another_commands_results(renamed):
    renamed.tag("--out=runs/discover")
    renamed.run("correct", "runs/discover", renamed.save_tags("s", ["red-00.png"], present=[REX]))
    renamed.tag("--out=runs/discover", "--fresh")
    assert "animal|dog|Rex" not in tags("runs/discover")["red-00.png"]
    renamed.discover()
    assert album("Hunde") == photos_of("red")


def test_scores_do_not_depend_on_decisions(user):
    for colour in COLOURS:
        user.add(*[colour] * 3, folder=f"classes/{colour}")
    user.discover("--labels", user.save_moves("l.csv", {"red/red-18.png": "red"}), images="classes")
    test = ["test", "--config=runs/discover/config.yaml", "--model.labels=null"]
    user.run(*test)
    user.run(*test, "--out=clean")
    assert Path("runs/discover/metrics.json").read_text() == Path("clean/metrics.json").read_text()
    assert names()["red/red-18.png"] == "red"


# Merging files


def test_files_merge_by_time_and_apply_once(renamed, capsys):
    older = renamed.save_moves("older.csv", {"blue-01.png": "Rex", "blue-04.png": "Rex"})
    newer = renamed.save_moves("newer.csv", {"blue-01.png": "Tom"})
    dogs = renamed.save_rename("dogs.csv", "red", "Dogs")
    for file in (dogs, newer, older, "labels.csv"):
        renamed.run("correct", "runs/discover", file)
    assert "1 decisions in older.csv are older" in capsys.readouterr().err
    assert (album("Tom"), album("Rex")) == ({"blue-01.png"}, {"blue-04.png"})
    assert album("Dogs") == photos_of("red")
    before = files_in("runs")
    for file in (newer, dogs, older, "labels.csv"):
        renamed.run("correct", "runs/discover", file)
    assert files_in("runs") == before
    grown = renamed.save(older, Path(older).read_text() + "lime-02.png,Rex\n")
    renamed.run("correct", "runs/discover", grown)  # Its old rows keep their old time.
    assert (album("Tom"), album("Rex")) == ({"blue-01.png"}, {"blue-04.png", "lime-02.png"})


def test_an_undo_gives_back_what_was_found_even_after_a_rerun(user):
    user.discover()
    found = names()
    user.run("correct", "runs/discover", user.save_rename("1.csv", "red", "Hunde"), "--xmp")
    user.discover()
    undo = user.save_rename("2.csv", "red", found["red-00.png"], "shown")
    user.run("correct", "runs/discover", undo, "--xmp")
    assert names() == found
    assert [it.split("|")[-1] for it in keywords("photos/red-00.png")] == [found["red-00.png"]]


def test_photos_that_a_file_lacks_follow_their_renamed_category(user):
    user.discover()
    saved = user.save_rename("labels.csv", "red", "Hunde")
    user.add(*COLOURS)
    user.discover()
    user.run("correct", "runs/discover", saved)
    assert album("Hunde") == photos_of("red")


def test_a_labels_file_is_not_applied_to_a_photo_that_replaced_another(user, capsys):
    user.discover("--labels", user.save_moves("mine.csv", {"red-00.png": "Chelsea"}))
    user.replace("red-00.png")
    user.discover("--labels=mine.csv")
    assert not album("Chelsea") and "are not those that" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{SAVED}\nred-00.png,dog,,0.5,dog,,0.5,3", "newer imagetaxa"),
        (f"{SAVED}\nred-00.png,dog,,nan,dog,,0.5,1", "line 2: 'nan' is no valid score"),
        (f"{SAVED}\nred-00.png,dog,yes,1,dog,,0.5,1", "status must be"),
        (f"{SAVED},picture\nred-00.png,dog,moved,1,dog,,0.5,2,0123", "about other images"),
        ("other.png,dog", "No label's key matches"),
        ("red-00.png,dog\nRED-00.png,cat", "labelled both"),
        ('{"format": "imagetaxa tag corrections", "version": 3}', "newer imagetaxa"),
        ('{"format": "imagetaxa tag corrections", "version": 1, "images": []}', "no corrections"),
        ('{"format": "imagetaxa tag corrections", "version": 1, "images": [3]}', "not a file of"),
    ],
)
def test_a_bad_file_changes_nothing(renamed, text, message):
    before = files_in("runs")
    with pytest.raises(SystemExit, match=message):
        renamed.run("correct", "runs/discover", renamed.save("saved", text))
    assert files_in("runs") == before


def test_each_kind_of_run_refuses_the_others_file(renamed):
    renamed.tag()
    with pytest.raises(SystemExit, match="corrects categories"):
        renamed.run("correct", "runs/tag", "labels.csv")
    with pytest.raises(SystemExit, match="corrects tags"):
        renamed.run("correct", "runs/discover", renamed.save_tags("s", ["a"], present=[REX]))


# Spreadsheets and names


def as_spreadsheet(path, edit=lambda row: row):
    """Save a table with semicolons, decimal commas, capitals, a title and an empty row."""
    table = [edit(row) for row in rows(path)]
    lines = ["My results", ";".join(title.capitalize() for title in table[0]), ";;;"]
    lines += [";".join(it.replace("0.", "0,", it[:2] == "0.") for it in r.values()) for r in table]
    Path(path).write_text("\ufeff" + "\r\n".join(lines), encoding="utf-8")


def test_a_name_changed_in_a_spreadsheet_has_its_own_sense_and_is_kept(user):
    user.discover()
    edit = {"red-00.png": {"name": "golf ball"}, "red-03.png": {"outlier": "TRUE"}}
    as_spreadsheet("runs/discover/images.csv", lambda row: row | edit.get(row["key"], {}))
    user.run("export", "runs/discover", "--format=xmp")
    assert keywords("photos/red-00.png") == {
        "|".join(default_tree().path(default_tree().find("golf ball")))
    }
    user.run("export", "runs/discover", "--format=imagefolder", "--drop-outliers", "--out=set")
    assert {"key": "red-03.png", "reason": "it is an outlier"} in rows("set/skipped.csv")
    user.discover()
    assert album("golf ball") == {"red-00.png"}


def test_a_tag_deleted_from_the_table_is_rejected_and_nothing_else_is_recorded(user):
    user.tag()
    table = Path("runs/tag/tags.jsonl")
    first, *others = map(json.loads, table.read_text().splitlines())
    first["tags"] = [tag for tag in first["tags"] if tag["name"] != "cat"]
    table.write_text("\n".join(map(json.dumps, [first, *others])))
    user.tag("--xmp")
    user.tag("--xmp", "--out=elsewhere")
    assert keywords(f"photos/{first['key']}") == {"animal|dog", "plant|daisy"}
    [decision] = read_record(Path("runs/tag/decisions.jsonl"))
    assert (decision.verdict, decision.path) == ("absent", ("animal", "cat"))


def test_a_score_in_the_table_of_tags_may_be_changed_or_left_out(user):
    user.tag()
    table, found = Path("runs/tag/tags.jsonl"), tags()
    first, *others = map(json.loads, table.read_text().splitlines())
    cat = next(tag for tag in first["tags"] if tag["name"] == "cat")
    first["tags"].append({"path": ["Rex"]})

    def exported(score):
        cat["score"] = score
        table.write_text("\n".join(map(json.dumps, [first, *others])))
        labels = RunFolder(table.parent).results().by_key()[first["key"]]
        return {"|".join(path): score for path, score in labels}

    assert exported(0.25) == pytest.approx(
        found[first["key"]] | {"animal|cat": 0.25, "Rex": 1}, abs=1e-6
    )
    with pytest.raises(api.InputError, match="line 1: each score must be from 0 to 1"):
        exported(25)


@pytest.mark.parametrize("last", ["discover", "tag"])
def test_both_tables_of_a_shared_folder_can_be_edited(user, last):
    run = {"discover": user.discover, "tag": lambda: user.tag("--out=runs/discover")}
    [first] = run.keys() - {last}

    def edit(key, name):
        edits = {key: {"name": name}}
        as_spreadsheet("runs/discover/images.csv", lambda row: row | edits.get(row["key"], {}))
        table = Path("runs/discover/tags.jsonl")
        images = list(map(json.loads, table.read_text().splitlines()))
        next(it for it in images if it["key"] == key)["tags"].append({"path": [name], "score": 1})
        table.write_text("\n".join(map(json.dumps, images)))

    run[first]()
    run[last]()
    found = names()
    edit("red-00.png", "Rex")
    run[last]()
    edit("blue-01.png", "Tom")
    run[first]()
    run[last]()
    assert names() == found | {"red-00.png": "Rex", "blue-01.png": "Tom"}
    found_tags = tags("runs/discover")
    assert found_tags["red-00.png"]["Rex"] == found_tags["blue-01.png"]["Tom"] == 1
    recorded = read_record(Path("runs/discover/decisions.jsonl"))
    assert sum(bool(it.time) for it in recorded) == 4


def test_a_name_that_differs_from_its_path_is_reported(tmp_path, caplog):
    tag = {"name": "Rex", "path": ["animal", "dog"], "score": 1}
    (tmp_path / "tags.jsonl").write_text(json.dumps({"key": "a.jpg", "tags": [tag]}))
    assert read_tables(tmp_path, "tag").by_key() == {"a.jpg": [(("animal", "dog"), 1)]}
    assert "'Rex' is not the end of its path" in caplog.text


@pytest.mark.parametrize("path", ["Rex", [], ["animal", ""], ["animal", 2023]])
def test_a_mistyped_path_is_reported_and_never_recorded(user, path):
    user.tag()
    table, found = Path("runs/tag/tags.jsonl"), tags()
    first, *others = map(json.loads, table.read_text().splitlines())
    first["tags"].append({"path": path, "score": 1})
    table.write_text(edited := "\n".join(map(json.dumps, [first, *others])))
    with pytest.raises(api.InputError, match=r"tags\.jsonl, line 1"):
        RunFolder(table.parent).results()
    user.tag()
    assert tags() == found and not read_record(Path("runs/tag/decisions.jsonl"))
    assert Path("runs/tag/tags.jsonl.bak").read_text() == edited


def test_findings_survive_a_spreadsheet(user):
    for colour in COLOURS:
        user.add(*[colour] * 3, folder=f"classes/{colour}")
    shutil.copy("classes/red/red-18.png", "classes/red/twin.png")
    user.run("audit", "classes", *(f"--model.{name}={it}" for name, it in user.models.items()))
    user.run("export", "runs/audit", "--format=imagefolder", "--out=clean")
    as_spreadsheet("runs/audit/findings.csv")
    user.run("export", "runs/audit", "--format=imagefolder", "--out=again")
    assert rows("again/index.csv") == rows("clean/index.csv")
    assert rows("again/skipped.csv") == rows("clean/skipped.csv") != []


@pytest.mark.parametrize(
    ("typed", "parent", "name"),
    [
        ("dog > Daisy", "dog", "Daisy"),
        ("dog > daisy", "dog", "daisy"),
        ("dog > Bear", "dog", "Bear"),
        ("person > Rose", "person", "Rose"),
        ("Daisy", None, "Daisy"),
        ("daisy", "flower", "daisy"),
        ("animal > beagle", "hound", "beagle"),
        ("dogs > Rex", "dog", "Rex"),
    ],
)
def test_a_name_is_a_known_tag_only_where_that_tag_is(typed, parent, name):
    index = TagIndex(labels_of(default_tree()))
    path = index.labels[index.place(tuple(typed.split(" > ")))].path
    assert path[-1] == name and (parent in path[:-1] if parent else len(path) == 1)
    assert ("flower" in path) == (typed == "daisy")


def test_somebodys_name_is_no_plural():
    index = TagIndex(labels_of(default_tree()))
    assert index.place(("person", "Andrea")) != index.place(("person", "Andreas"))


@pytest.mark.parametrize(("typed", "name"), [("dogs", "dog"), ("bike", "bicycle"), ("DOG", "dog")])
def test_plurals_and_aliases_are_known_tags(typed, name):
    assert TagIndex(labels_of(default_tree())).place((typed,)) == default_tree().find(name)


# Finding the photos


def test_exports_and_sidecars_reach_the_runs_own_photos_from_any_folder(renamed):
    run = Path("runs/discover").absolute()
    renamed.replace("red-00.png")
    Path("photos/red-03.png").rename("photos/moved.png")
    for key in names():
        write_atomic(Path("stranger/photos", key), renamed._picture("black", len(key)))
    with chdir("stranger"):
        renamed.run("correct", run, "../labels.csv", "--xmp")
        renamed.run("export", run, "--format=imagefolder", "--validation=0.3", "--out=set")
    assert not list(Path("stranger").rglob("*.xmp"))
    assert keywords("photos/moved.png") == {"Hunde"} and not Path("photos/red-00.png.xmp").exists()
    assert {"key": "red-00.png", "reason": "it has changed since the run"} in rows(
        "stranger/set/skipped.csv"
    )
    links = Path("stranger/set").rglob("*.png")
    assert {link.resolve().parent for link in links} == {Path("photos").resolve()}


@pytest.mark.parametrize("moved", [["photos", "runs"], ["runs"]])
def test_a_run_finds_its_photos_after_a_move(renamed, moved):
    Path("elsewhere").mkdir()
    for name in moved:
        Path(name).rename(f"elsewhere/{name}")
    Path("third").mkdir()
    with chdir("third"):
        renamed.run("export", "../elsewhere/runs/discover", "--format=imagefolder", "--out=set")
    assert len(list(Path("third/set/Hunde").iterdir())) == 6


def test_every_exact_copy_is_found_after_a_move(user):
    shutil.copy("photos/red-00.png", "photos/red-copy.png")
    user.discover()
    Path("photos").rename("2026")
    os.renames("2026", "photos/2026")
    user.run("export", "runs/discover", "--format=xmp")
    assert keywords("photos/2026/red-00.png") == keywords("photos/2026/red-copy.png") != set()


def test_a_run_of_several_paths_is_exported_after_one_is_deleted(user):
    user.add("red", "blue", folder="more")
    user.discover(images="photos more")
    shutil.rmtree("more")
    user.run("export", "runs/discover", "--format=imagefolder", "--out=set")
    assert len(list(Path("set").rglob("*.png"))) == 18
    assert [row["key"] for row in rows("set/skipped.csv")] == [
        "more/blue-19.png",
        "more/red-18.png",
    ]


def test_a_result_in_python_leaves_out_a_replaced_photo(user):
    found = api.discover("photos", k=3, vocabulary="names.txt", **user.models)
    user.replace("red-00.png")
    assert found.to_parquet("set").values.tolist() == [
        ["red-00.png", "it has changed since the run"]
    ]


# Runs of the last release


@pytest.fixture
def released(imagetaxa):
    with tarfile.open(Path(__file__).parents[1] / "release" / "d0ae5f7.tar.xz") as archive:
        wanted = (
            "library/",
            "new/",
            "models/",
            "names",
            "runs/class-means",
            "runs/tag-co",
            "runs/discover-co",
        )
        members = [it for it in archive if it.name.removeprefix("./").startswith(wanted)]
        archive.extractall(".", members, filter="data")
    return imagetaxa


@pytest.mark.parametrize("folder", ["library", "renamed"])
def test_the_corrections_of_a_released_run_are_taken_over(released, folder):
    Path("library").rename(folder)
    shutil.copy("new/red.png", folder)
    before = names("runs/discover-corrected")
    for command in ("discover", "tag"):
        config = f"--config=runs/{command}-corrected/config.yaml"
        released("predict", config, f"--data.images={folder}")
    after = names("runs/discover-corrected")
    assert after == before | {"red.png": "Hunde"}
    found = tags("runs/tag-corrected")
    assert found["red-0.png"]["animal|dog|Rex"] == found["red-1.png"]["animal|dog|Rex"] == 1
    assert "animal|tabby" not in found["blue-1.png"] and "animal|tabby" in found["blue-2.png"]


def test_a_released_run_gives_nothing_to_other_photos(released, capsys):
    shutil.copy("new/grey.png", "library/red-0.png")
    shutil.copytree("library", "stranger/library", ignore=shutil.ignore_patterns("*.xmp"))
    with chdir("stranger"):
        released("export", "../runs/tag-corrected", "--format=xmp")
    assert not list(Path("stranger").rglob("*.xmp"))
    assert "red-0.png: it has changed since the run" in capsys.readouterr().err
    released("predict", "--config=runs/tag-corrected/config.yaml", "--model.xmp=false")
    assert tags("runs/tag-corrected")["red-0.png"].get("animal|dog|Rex", 0) < 1
    assert "Rex" in Path("runs/tag-corrected/report.corrected.html").read_text(encoding="utf-8")


# Kills and concurrent writers


def test_a_torn_entry_loses_no_other(tmp_path):
    first, second = ([Decision(n, "placed", ("é\n",), "ab", "\udce9")] for n in (1, 2))
    append_to_record(record := tmp_path / "decisions.jsonl", first)
    whole = record.read_bytes()
    for cut in range(1, len(whole) - 1, 7):
        record.write_bytes(whole + whole[:cut])
        append_to_record(record, second)
        assert read_record(record) == first + second


def test_concurrent_corrections_are_all_kept(user):
    user.discover()
    files = [user.save_moves(f"{key}.csv", {key: f"Pet {key}"}) for key in photos_of("red")]
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(lambda file: user.run("correct", "runs/discover", file), files))
    assert all(names()[key] == f"Pet {key}" for key in photos_of("red"))


def test_a_correction_made_during_a_run_is_kept(user, monkeypatch):
    from lightning_app.jobs.discover import DiscoveryJob

    user.discover()
    finish = DiscoveryJob.finish

    def correct_meanwhile(job, again):
        finish(job, again)
        user.run("correct", "runs/discover", user.save_moves("saved.csv", {"red-00.png": "Rex"}))

    monkeypatch.setattr(DiscoveryJob, "finish", correct_meanwhile)
    user.discover()
    assert album("Rex") == {"red-00.png"}


def killed(action, at, monkeypatch):
    """Run an action, but let no file move from the `at`th move on. Return whether it finished."""
    moves = count(1)

    def dying(move):
        def attempt(source, target, **options):
            if "runs" in Path(target).parts and next(moves) >= at:
                raise SystemExit("killed")
            return move(source, target, **options)

        return attempt

    with monkeypatch.context() as patch, suppress(SystemExit):
        for name in ("rename", "replace"):
            patch.setattr(os, name, dying(getattr(os, name)))
        action()
        return True
    return False


def test_a_runs_files_change_together_or_not_at_all(user, monkeypatch):
    user.discover(k=2)
    for at in count(1):
        finished = killed(lambda: user.discover(k=3), at, monkeypatch)
        k = RunFolder(Path("runs/discover")).config["model"]["init_args"]["k"]
        assert len(set(names().values())) == len(rows("runs/discover/categories.csv")) == k
        assert not list(Path("runs/discover").glob("*.bak"))
        if finished:
            break
        user.discover(k=2)
    assert at > 5


@pytest.mark.parametrize("seed", range(4))
def test_no_sequence_of_events_loses_a_decision_or_gives_it_to_another_photo(
    user, seed, monkeypatch
):
    rng, folder = random.Random(seed), "runs/tag" if seed % 2 else "runs/discover"
    run, decided, in_run, files = user.tag if seed % 2 else user.discover, {}, {}, []

    def present():
        return {key: picture_id(Path("photos", key).read_bytes()) for key in photos_of("")}

    def users_names():
        """Return the name that the run says each image was given by the user."""
        if seed % 2:
            own = {
                key: {it for it in own if own[it] == 1 and "Pet" in it}
                for key, own in tags().items()
            }
            return {key: {path.split("|")[-1] for path in paths} for key, paths in own.items()}
        table = rows(f"{folder}/images.csv")
        return {row["key"]: {row["name"]} for row in table if row["score"] == "1.0"}

    def correct(step):
        key, name = rng.choice(sorted(in_run)), f"Pet {step}"
        if seed % 2:
            files.append(user.save_tags(f"{step}", [key], present=[["dog", name]]))
            decided[in_run[key]] = decided.get(in_run[key], set()) | {name}
        else:
            files.append(user.save_moves(f"{step}", {key: name}))
            decided[in_run[key]] = {name}
        if not killed(
            lambda: user.run("correct", folder, files[-1]), rng.randint(1, 12), monkeypatch
        ):
            user.run("correct", folder, files[-1])

    def export(step):
        user.run("export", folder, "--format=fiftyone", f"--out=set{step}")
        labels, now_there = (
            json.loads(Path(f"set{step}/labels.json").read_text())["labels"],
            present(),
        )
        for stem, own in labels.items():
            picture, own = now_there[f"{stem}.png"], own if seed % 2 else [own]
            assert picture in in_run.values()
            assert decided.get(picture, set()) <= {label["label"] for label in own}

    run()
    in_run = present()
    for step in range(30):
        key = rng.choice(sorted(present()))
        match rng.choice(
            ["correct"] * 3
            + ["run", "kill", "dry", "add", "move", "swap", "replace", "export", "old"]
        ):
            case "correct":
                correct(step)
            case "run":
                run("--xmp")
                in_run = present()
            case "kill":
                at = rng.randint(1, 8)
                killed(run, at, monkeypatch)
                in_run = present() if at > 1 else in_run  # The first move commits the run.
            case "dry":
                before = files_in("runs", "photos")
                run("--xmp", "--dry-run")
                assert files_in("runs", "photos") == before
            case "add":
                user.add(rng.choice(COLOURS))
            case "move":
                Path("photos", key).rename(f"photos/moved-{step}.png")
            case "swap":
                paths = [Path("photos", it) for it in rng.sample(sorted(present()), 2)]
                for path, data in zip(paths, [it.read_bytes() for it in paths[::-1]], strict=True):
                    path.write_bytes(data)
            case "replace":
                user.replace(key)
            case "export":
                export(step)
            case "old" if files:
                user.run("correct", folder, rng.choice(files))
        RunFolder(Path(folder))  # Any command completes a commit that a kill interrupted.
        found = users_names()
        for key, picture in in_run.items():
            if picture in decided:
                assert found[key] == decided[picture], (step, key)
            elif seed % 2:
                assert not found[key], (step, key)
    recorded = {(it.picture, it.name) for it in read_record(Path(folder, "decisions.jsonl"))}
    wanted = {(picture, name) for picture, own in decided.items() for name in own}
    assert wanted and wanted <= recorded
    assert len({name for _, name in recorded if "Pet" in name}) == len(files)
