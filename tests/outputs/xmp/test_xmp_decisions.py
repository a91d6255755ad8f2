"""A sidecar keeps the user's decisions against every later run, and against concurrent ones."""

import random
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from PIL import Image

from lightning_app.cli import main
from lightning_app.outputs.xmp.keywords import DIGIKAM, LIGHTROOM, SUBJECT
from lightning_app.outputs.xmp.packet import Keyword, Packet
from lightning_app.outputs.xmp.sidecars import ImageKeywords, KeywordDecision, write_sidecars
from lightning_app.taxonomy.category_paths import category_path


def items(sidecar, field="hierarchicalSubject"):
    return {it.text for it in ElementTree.parse(sidecar).iterfind(f".//{{*}}{field}//{{*}}li")}


def decided(verdict, keyword, time):
    return KeywordDecision(Keyword.of(keyword.split("|")), verdict, float(time), "tag")


@pytest.fixture
def photo(tmp_path):
    Image.new("RGB", (4, 4)).save(tmp_path / "IMG.jpg")
    return tmp_path / "IMG.jpg"


@pytest.fixture
def sidecar(photo):
    return photo.with_name("IMG.jpg.xmp")


@pytest.fixture
def run(photo, sidecar):
    """Writes keywords, their ancestors and decisions, and returns the sidecar's keywords."""

    def run(*given, command="tag"):
        paths = [tuple(it.split("|")) for it in given if isinstance(it, str)]
        found = [path[: depth + 1] for path in paths for depth in range(len(path))]
        decisions = [it._replace(command=command) for it in given if not isinstance(it, str)]
        image = ImageKeywords(photo, found, decisions)
        before = sidecar.exists() and sidecar.read_bytes()
        planned = write_sidecars(command, [image], dry_run=True)
        assert before == (sidecar.exists() and sidecar.read_bytes())
        assert write_sidecars(command, [image], dry_run=False) == planned
        assert {it.action for it in write_sidecars(command, [image], False)} <= {"unchanged"}
        if not sidecar.exists():
            return None
        keywords = items(sidecar)
        assert items(sidecar, "subject") == {name for it in keywords for name in it.split("|")}
        assert items(sidecar, "TagsList") == {it.replace("|", "/") for it in keywords}
        return keywords

    return run


def test_an_added_keyword_outlives_runs_that_do_not_know_it(run):
    rex = "animal|dog|Rex"
    assert run(rex, "sofa", decided("added", rex, 1)) == {rex, "sofa"}
    assert run("animal|dog", "beach") == {rex, "beach"}
    assert run("pets|dogs") == {rex, "pets|dogs"}
    assert run() == {rex}
    assert run("beach", command="discover") == {rex, "beach"}


def test_a_rejected_keyword_is_not_written_again_by_any_path_or_command(run):
    run("animal|dog|beagle", "sofa")
    run("animal|dog|beagle", command="discover")
    assert run("sofa", decided("rejected", "animal|dog", 1)) == {"sofa"}
    for found in ["animal|dog", "animal|dog|pug", "Pets|Dog", "dog"]:
        assert run(found, "sofa") == run(found, command="discover") == {"sofa"}
    assert run("animal|cat", "hot dog") == {"animal|cat", "hot dog"}


def test_an_ancestor_that_the_user_left_stays(run):
    assert run("animal|dog", decided("rejected", "animal|dog|pug", 1)) == {"animal|dog"}
    assert run("animal|dog|pug") == {"animal|dog"}


def test_only_a_rejection_makes_a_sidecar_of_no_keywords(run):
    assert run(decided("cleared", "dog", 1)) is None
    assert run(decided("rejected", "dog", 2)) == run("dog") == set()


def test_only_a_later_decision_overrides(run):
    assert run(decided("added", "dog|Rex", 5)) == {"dog|Rex"}
    assert run(decided("rejected", "dog|Rex", 4), decided("rejected", "dog", 3)) == {"dog|Rex"}
    assert run(decided("rejected", "dog", 6)) == set()
    assert run(decided("cleared", "dog", 7)) == {"dog|Rex"}
    assert run(decided("rejected", "pets|Rex", 8)) == set()
    assert run(decided("added", "dog|Rex", 9)) == {"dog|Rex"}
    assert run("dog", decided("cleared", "dog|Rex", 10)) == {"dog"}
    assert run(decided("added", "dog|Rex", 9)) == set()


def test_a_name_is_kept_apart_from_the_tag_that_it_resembles(run):
    flower = "plant|flower|daisy"
    assert run(flower, decided("added", "dog|Daisy", 1)) == {flower, "dog|Daisy"}
    assert run(flower, decided("rejected", flower, 2)) == {"dog|Daisy"}


def test_an_image_has_one_category_spelled_as_the_user_did(run):
    def discover(*given):
        return run(*given, command="discover")

    lower = "|".join(category_path("english springer", "n02102040"))
    assert discover(lower) == {lower.replace("english", "English")}
    assert discover(lower, decided("added", lower, 1)) == {lower}
    assert discover("beach", decided("added", "Hunde", 3)) == {"Hunde"}
    assert discover("Katzen", decided("added", "Katzen", 2)) == {"Hunde"}
    assert discover("beach", decided("cleared", "beach", 4)) == {"beach"}


def test_a_new_decision_restores_a_keyword_deleted_in_a_photo_manager(run, sidecar):
    def delete():
        packet = Packet(sidecar.read_bytes())
        for field in (SUBJECT, LIGHTROOM, DIGIKAM):
            packet.edit(field, (), [field.parse("Rex")])
        sidecar.write_bytes(packet.to_bytes())

    run("Rex", "sofa")
    delete()
    assert run("Rex", "sofa") == {"sofa"}
    assert run("Rex", "sofa", decided("added", "Rex", 1)) == {"Rex", "sofa"}
    delete()
    assert run("Rex", "sofa", decided("added", "Rex", 1)) == {"sofa"}


@pytest.mark.parametrize("seed", range(8))
def test_decisions_give_the_same_keywords_in_any_order(run, seed):
    rng, names = random.Random(seed), ["a", "b", "c", "d"]
    verdicts = ["added", "rejected", "cleared"]
    history = [decided(rng.choice(verdicts), f"top|{rng.choice(names)}", t) for t in range(8)]
    run(decided("added", "mine", 0))
    for decision in rng.sample(history, len(history)):
        run(f"top|{rng.choice(names)}", decision)
    last = {"|".join(decision.keyword.names): decision.verdict for decision in history}
    found = {f"top|{name}" for name in rng.sample(names, 2)}
    expected = {it for it in found | last.keys() if last.get(it) == "added"}
    expected |= {it for it in found if last.get(it) != "rejected"}
    assert run(*found) == expected | {"mine"}


def test_undo_counts_each_images_decisions_once(tmp_path, capsys):
    (raw := tmp_path / "A.NEF").touch()
    decisions = [decided("added", "Rex", 1), decided("added", "Max", 1)]
    decisions += [decided("rejected", "cat", 1), decided("cleared", "pug", 1)]
    assert len(write_sidecars("tag", [ImageKeywords(raw, [], decisions)], False)) == 2
    for options, words in [(["--dry-run"], "that would be taken back"), ([], "taken back")]:
        main(["xmp", "undo", str(tmp_path), *options])
        assert f"keywords {words}: 2 that you added, 1 that you rejected" in capsys.readouterr().out
    assert list(tmp_path.iterdir()) == [raw]


@pytest.mark.parametrize("item", ["2|tag|added|1.0|Rex", "1|tag|added|soon|Rex", "1|tag"])
def test_a_record_that_cannot_be_read_is_left_alone(run, photo, sidecar, item):
    run(decided("added", "Rex", 1))
    sidecar.write_text(text := sidecar.read_text().replace("1|tag|added|1.0|Rex", item))
    [outcome] = write_sidecars("tag", [ImageKeywords(photo, [("dog",)])], False)
    assert (outcome.path, outcome.action, sidecar.read_text()) == (sidecar, "failed", text)


WRITER = """
import pathlib, sys
from lightning_app.outputs.xmp.decisions import KeywordDecision
from lightning_app.outputs.xmp.sidecars import ImageKeywords, keyword_of, write_sidecars

def images():
    for path in sorted(pathlib.Path(sys.argv[2]).glob("*.jpg")):
        print(flush=True)
        input()
        added = KeywordDecision(keyword_of([sys.argv[1]]), "added", 1.0, sys.argv[1])
        yield ImageKeywords(path, [], [added])

assert all(it.action != "failed" for it in write_sidecars(sys.argv[1], images(), False))
"""


def test_two_processes_that_write_the_same_sidecars_lose_nothing(tmp_path):
    photos = [tmp_path / f"{number}.jpg" for number in range(20)]
    for photo in photos:
        Image.new("RGB", (4, 4)).save(photo)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with (
        subprocess.Popen([sys.executable, "-c", WRITER, "tag", tmp_path], **pipes) as first,
        subprocess.Popen([sys.executable, "-c", WRITER, "discover", tmp_path], **pipes) as second,
    ):
        for _ in photos:  # Both start on each photo at the same moment.
            assert first.stdout.readline() and second.stdout.readline()
            for writer in (first, second):
                writer.stdin.write(b"\n")
    assert first.returncode == second.returncode == 0
    sidecars = [photo.with_suffix(".jpg.xmp") for photo in photos]
    assert list(map(items, sidecars)) == 20 * [{"tag", "discover"}]
    assert set(tmp_path.iterdir()) == {*photos, *sidecars}
