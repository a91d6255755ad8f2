"""Taking keywords back: later runs, and `imagetaxa xmp undo`."""

import random
import re
from pathlib import Path

import pytest
from PIL import Image

from lightning_app.cli import main
from lightning_app.outputs.xmp.keywords import DIGIKAM, LIGHTROOM, SUBJECT, names_in
from lightning_app.outputs.xmp.packet import Field, Packet
from tests.support.xmp_tools import (
    EDITED,
    edit,
    exiftool,
    fields,
    iptc,
    iptc_segment,
    keywords,
    packet,
    read,
    subjects,
    write,
    xmp_segment,
)

POOL = ["a", "b", "c", "a > b", "a > c", "b > c", "a > b > c", "mine", "Places > Paris", "é/|,"]
SIDECARS = [
    None,
    None,
    EDITED.encode(),
    EDITED.replace("\n", "\r\n").encode("utf-8-sig"),
    packet('dc:subject="mine"/>').encode("utf-16"),
    packet("/>").encode(),
    subjects("a", "mine"),
    subjects(*(f"word {number}" for number in range(3))) + b"\n" * 40_000,
]
NOTE = Field("user", "http://example.com/user/", "Note", array="")


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def undo(*arguments):
    main(["xmp", "undo", *map(str, arguments)])


def change(sidecar, how):
    how(parsed := Packet(sidecar.read_bytes()))
    sidecar.write_bytes(parsed.to_bytes())


def make_photo(path, *segments):
    Image.new("RGB", (4, 4)).save(path, "JPEG")
    data = path.read_bytes()
    path.write_bytes(data[:2] + b"".join(segments) + data[2:])
    return path


def make_album(folder, rng):
    """Make a raw file and two JPEGs, with random metadata and sidecars, and return the images."""
    inside = [xmp_segment(subjects("b", "mine")), iptc_segment(iptc(b"Caf\xe9", b"c"))]
    inside += [xmp_segment(packet('dc:source="camera"/>').encode())]
    names = ["A.jpg", "B.NEF", "B.jpg"]
    for name in ["A.jpg.xmp", "A.XMP", "B.NEF.xmp", "B.xmp", "B.jpg.xmp"]:
        if content := rng.choice(SIDECARS):
            (folder / name).write_bytes(content)
    return [make_photo(folder / name, *rng.sample(inside, rng.randint(0, 2))) for name in names]


def run_at_random(images, rng):
    for _ in range(rng.randint(3, 9)):
        image, paths = rng.choice(images), rng.sample(POOL, rng.randint(0, 3))
        command = rng.choice(["discover", "tag"])
        assert "failed" not in dict(write(image, *paths, command=command)).values()
        assert set(dict(write(image, *paths, command=command)).values()) <= {"unchanged"}


@pytest.fixture
def photo(tmp_path):
    return make_photo(tmp_path / "IMG.jpg")


@pytest.fixture
def sidecar(photo):
    return photo.with_name("IMG.jpg.xmp")


@pytest.mark.parametrize("seed", range(30))
def test_undo_after_any_runs_leaves_the_folder_as_it_was(tmp_path, seed):
    rng = random.Random(seed)
    images, before = make_album(tmp_path, rng), contents(tmp_path)
    run_at_random(images, rng)
    write(images[0], "dog")
    written = contents(tmp_path)
    undo(tmp_path, "--dry-run")
    assert contents(tmp_path) == written != before
    undo(*rng.choice([[tmp_path], images]))
    assert contents(tmp_path) == before


@pytest.mark.parametrize("seed", range(15))
def test_the_users_later_edits_survive_runs_and_undo(tmp_path, seed):
    rng = random.Random(seed)
    images = make_album(tmp_path, rng)
    image = rng.choice(images)
    sidecar, field = Path(f"{image}.xmp"), rng.choice([SUBJECT, LIGHTROOM, DIGIKAM])
    own = names_in([Packet(sidecar.read_bytes())]) if sidecar.exists() else set()
    write(image, "pet > dog")
    change(sidecar, lambda parsed: parsed.edit(field, [field.parse("later")], ()))
    if rng.random() < 0.7:
        run_at_random(images, rng)
    change(sidecar, lambda parsed: parsed.add(NOTE, ["kept"]))
    undo(tmp_path)
    after = Packet(sidecar.read_bytes())
    could_be_own = {"a", "b", "c", "mine", "Café", "Places", "Paris", "AC/DC", "AC／DC"}
    assert after.pop(NOTE.tag) == "kept"
    assert own | {"later"} <= names_in([after])
    assert all(name.startswith("word") for name in names_in([after]) - could_be_own - {"later"})
    assert not any(b"imagetaxa" in data for data in contents(tmp_path).values())


def test_undo_after_another_program_rewrote_the_sidecar(photo, sidecar, tmp_path):
    edit(photo, "-XMP:Rating=2", "-XMP:Subject=mine", "-XMP:RegionName=Ann", "-EXIF:Artist=Bo")
    write(photo, "animal > dog", "sofa")
    edit(sidecar, "-TagsList-=sofa")
    undo(tmp_path)
    assert not sidecar.exists()
    write(photo, "animal > dog")
    edit(sidecar, "-Rating=5", "-XMP-microsoft:LastKeywordXMP=animal/dog")  # as digiKam does
    undo(tmp_path)
    assert fields(sidecar) == [["mine"]] * 3
    assert read(sidecar)["Rating"] == 5
    assert b"dog" not in sidecar.read_bytes()


def test_a_run_with_no_tags_leaves_no_empty_sidecar(photo, sidecar):
    write(photo, "dog")
    assert write(photo, dry_run=True) == write(photo) == [("IMG.jpg.xmp", "removed")]
    assert not sidecar.exists()


@pytest.mark.parametrize("where", [[DIGIKAM], [LIGHTROOM, DIGIKAM], [LIGHTROOM, DIGIKAM, SUBJECT]])
def test_a_deleted_keyword_stays_deleted(photo, sidecar, where):
    write(photo, "animal > dog", "sofa")
    gone = [LIGHTROOM.parse("animal|dog"), SUBJECT.parse("dog")]
    change(sidecar, lambda parsed: [parsed.edit(field, (), gone) for field in where])
    write(photo)
    write(photo, "animal > dog", "sofa")
    write(photo, "animal > dog", command="discover")
    assert names_in([Packet(sidecar.read_bytes())]) == {"sofa"}
    undo(photo)
    assert not sidecar.exists()


def test_keywords_copied_into_the_image_are_not_the_users(photo, sidecar, tmp_path, capsys):
    edit(photo, "-XMP:Subject=mine")
    before = contents(tmp_path)
    write(photo, "animal > dog", "sofa")
    exiftool("-tagsfromfile", sidecar, "-XMP:HierarchicalSubject", "-XMP:Subject", photo)
    assert write(photo, "animal > dog", "sofa") == [("IMG.jpg.xmp", "unchanged")]
    write(photo)
    write(photo, "cat")
    assert fields(sidecar) == [["cat", "mine"]] * 3
    write(photo, "sofa")
    assert keywords(photo) == ["mine", "sofa"]
    undo(tmp_path)
    assert "IMG.jpg: another program copied added keywords" in capsys.readouterr().err
    exiftool("-r", "-restore_original", tmp_path)
    assert contents(tmp_path) == before


def first_release(**fields):
    """Return a sidecar as version 0.1.0 created it."""
    sidecar = Packet(packet("/>").encode())
    for name, texts in fields.items():
        record = Field("imagetaxa", "urn:imagetaxa:keywords/1/", name, "|")
        found = list(map(record.parse, texts))
        for field in (LIGHTROOM, DIGIKAM, record):
            sidecar.edit(field, found, ())
        sidecar.edit(SUBJECT, [SUBJECT.parse(name) for one in found for name in one.names], ())
    return sidecar.to_bytes()


def test_undo_takes_back_what_the_first_release_wrote(tmp_path):
    make_photo(
        tmp_path / "a.jpg", xmp_segment(subjects("Café")), iptc_segment(iptc(b"Caf\xc3\xa9"))
    )
    (tmp_path / "A.photoslibrary/resources").mkdir(parents=True)
    before = contents(tmp_path)
    garbled = first_release(copied=["Café", "CafÃ©"], tag=["animal|dog"], discover=["Rex"])
    for name, content in {
        "a.jpg.xmp": garbled,
        "A.photoslibrary/resources/preview.jpg.xmp": first_release(tag=["dog"]),
        "users.jpg.xmp": first_release(copied=["Holiday"], discover=["Rex"]),
        "emptied.jpg.xmp": b"<?xml version='1.0' encoding='UTF-8'?>\n"
        b'<x:xmpmeta xmlns:x="adobe:ns:meta/">\n'
        b' <rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">\n'
        b'  <rdf:Description rdf:about=""/>\n </rdf:RDF>\n</x:xmpmeta>\n',
    }.items():
        (tmp_path / name).write_bytes(content)
    undo(tmp_path)
    after = contents(tmp_path)
    assert names_in([Packet(after.pop(tmp_path / "users.jpg.xmp"))]) == {"Holiday"}
    assert after == before

    (tmp_path / "a.jpg.xmp").write_bytes(garbled)
    write(tmp_path / "a.jpg", "animal > dog")
    assert keywords(tmp_path / "a.jpg") == ["Café", "animal|dog", "Rex"]


@pytest.mark.parametrize("damage", [(rb">2 (\w+ )", rb">3 \1"), (rb"(>2 \w+ ....)....", rb"\1")])
def test_undo_leaves_a_sidecar_alone_if_it_cannot_read_the_record(photo, sidecar, damage, capsys):
    sidecar.write_text(EDITED, encoding="utf-8")
    write(photo, "dog")
    sidecar.write_bytes(damaged := re.sub(*damage, sidecar.read_bytes()))
    with pytest.raises(SystemExit):
        undo(photo)
    assert "imagetaxa:undo is damaged" in capsys.readouterr().err
    assert sidecar.read_bytes() == damaged


def test_undo_says_when_there_is_nothing_to_do(photo, sidecar, tmp_path, capsys):
    sidecar.write_text("not ours, and not XML")
    undo(tmp_path)
    assert "Nothing to undo" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="does not exist"):
        undo(tmp_path / "missing")
