"""XMP sidecars, checked by reading them with the real ExifTool."""

import errno
import os
import random
import shutil
import signal
import struct
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from lightning_app.jobs import job
from lightning_app.taxonomy.category_paths import category_path
from tests.support.xmp_tools import (
    EDITED,
    FIELDS,
    edit,
    fields,
    packet,
    read,
    write,
)


def snapshot(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


@pytest.fixture
def photo(tmp_path, picture):
    (tmp_path / "IMG.jpg").write_bytes(picture("red", format="JPEG"))
    return tmp_path / "IMG.jpg"


@pytest.fixture
def sidecar(photo):
    return photo.with_name("IMG.jpg.xmp")


def test_a_new_sidecar_has_the_most_specific_tags_in_all_three_fields(photo, sidecar):
    assert write(photo, "animal", "animal > dog", "sofa") == [("IMG.jpg.xmp", "created")]
    assert fields(sidecar) == [
        ["animal|dog", "sofa"],
        ["animal/dog", "sofa"],
        ["animal", "dog", "sofa"],
    ]


def test_everything_in_a_sidecar_is_kept_and_a_rerun_touches_nothing(photo, sidecar):
    sidecar.write_text(EDITED, encoding="utf-8")
    sidecar.chmod(0o660)
    others = ["-struct", "-XMP:all", *(f"--{name}" for name in FIELDS), "--XMP-imagetaxa:all"]
    before, image = read(sidecar, *others), snapshot(photo.parent)[photo]
    assert before["Note"] == "two\nlines &\ta tab"
    assert write(photo, "animal > dog") == [("IMG.jpg.xmp", "updated")]
    assert read(sidecar, *others) == before
    assert [read(sidecar, "-struct")[name] for name in FIELDS] == [
        ["Places|Paris", "AC/DC", "animal|dog"],
        ["Places/Paris", "AC／DC", "animal/dog"],
        ["Paris", "AC/DC", "Places", "animal", "dog"],
    ]
    text = sidecar.read_text(encoding="utf-8")
    assert text.startswith("<?xpacket begin=")
    for kept in ["<!-- before -->", "<!-- inside -->", "xmlns:unused", '<?xpacket end="w"?>']:
        assert kept in text
    root = ElementTree.fromstring(text)
    assert root.find(".//{*}hierarchicalSubject/{*}Bag") is not None
    assert root.find(".//{*}TagsList/{*}Seq") is not None
    assert sidecar.stat().st_mode & 0o777 == 0o660
    files = snapshot(photo.parent)
    assert write(photo, "animal > dog") == [("IMG.jpg.xmp", "unchanged")]
    assert snapshot(photo.parent) == files == {photo: image, sidecar: files[sidecar]}


@pytest.mark.parametrize(
    "content",
    [
        packet('dc:subject="mine"/>').encode(),
        packet("><dc:subject>mine</dc:subject></rdf:Description>").encode("utf-16"),
        packet(
            "><dc:subject><rdf:Bag/></dc:subject></rdf:Description><rdf:Description rdf:about=''>"
            "<dc:subject><rdf:Bag><rdf:li>mine</rdf:li></rdf:Bag></dc:subject></rdf:Description>"
        ).encode("utf-8-sig"),
        packet(
            '><s:subject xmlns:s="http://purl.org/dc/elements/1.1/"><rdf:Bag>'
            '<rdf:li rdf:parseType="Resource"><rdf:value>mine</rdf:value></rdf:li>'
            "</rdf:Bag></s:subject></rdf:Description>"
        ).encode(),
    ],
    ids=["attribute", "plain text in UTF-16", "twice", "qualified"],
)
def test_keywords_are_found_in_any_of_rdfs_forms(photo, sidecar, content):
    sidecar.write_bytes(content)
    write(photo, "dog")
    assert [sorted(read(sidecar)[name]) for name in FIELDS] == [["dog", "mine"]] * 3


@pytest.mark.parametrize("kind", ["JPEG", "TIFF", "PNG", "WEBP", "AVIF", "GIF"])
def test_embedded_keywords_are_not_hidden(tmp_path, picture, kind):
    photo = tmp_path / f"IMG.{kind.lower()}"
    photo.write_bytes(picture("red", format=kind))
    iptc = ["Café"] if kind in ("JPEG", "TIFF") else []
    charset = ["-IPTC:CodedCharacterSet=UTF8"] if kind == "JPEG" else []
    xmp = ["-XMP:Subject=犬", "-XMP:Subject=Ann", "-XMP:TagsList=People/Ann"]
    edit(photo, *xmp, *charset, *(f"-IPTC:Keywords={word}" for word in iptc))
    write(photo, "dog")
    assert fields(f"{photo}.xmp") == [
        [*iptc, "People|Ann", "dog", "犬"],
        [*iptc, "People/Ann", "dog", "犬"],
        ["Ann", *iptc, "People", "dog", "犬"],
    ]


def test_a_changed_list_keeps_its_comments_and_qualifiers(photo, sidecar):
    items = '<!-- note --><rdf:li xml:lang="de">Hund</rdf:li>'
    field = f"<dc:subject><rdf:Bag>{items}</rdf:Bag></dc:subject>"
    sidecar.write_text(packet(f">{field}</rdf:Description>"))
    write(photo, "cat")
    write(photo, "sofa")
    assert fields(sidecar)[2] == ["Hund", "sofa"]
    assert all(kept in sidecar.read_text() for kept in ("<!-- note -->", 'xml:lang="de">Hund'))


def test_a_name_with_special_characters_stays_one_keyword(photo, sidecar):
    names = ["a|b > c/d", "<b>x</b> & y", "1,2", "bell\x07\n]]>"]
    write(photo, *names)
    assert fields(sidecar) == [
        ["1，2", "<b>x</b> & y", "a｜b|c/d", "bell ]]>"],
        ["1，2", "<b>x<／b> & y", "a｜b/c／d", "bell ]]>"],
        ["1，2", "<b>x</b> & y", "a｜b", "bell ]]>", "c/d"],
    ]
    assert write(photo, *names) == [("IMG.jpg.xmp", "unchanged")]


def test_a_later_run_removes_only_what_the_same_command_added(photo, sidecar):
    edit(sidecar, "-Subject=dog", "-Subject=sofa", "-HierarchicalSubject=food|cake")
    original = sidecar.read_bytes()
    write(photo, "animal > dog", "food > cake", "sofa", "animal > cat", "plant > tree")
    write(photo, "plant > tree", command="discover")
    write(photo, "car")
    assert fields(sidecar) == [
        ["car", "dog", "food|cake", "plant|tree", "sofa"],
        ["car", "dog", "food/cake", "plant/tree", "sofa"],
        ["cake", "car", "dog", "food", "plant", "sofa", "tree"],
    ]
    write(photo)
    write(photo, command="discover")
    assert sidecar.read_bytes() == original


@pytest.mark.parametrize("seed", range(10))
def test_after_any_runs_a_sidecar_has_the_users_keywords_and_the_latest(photo, sidecar, seed):
    rng = random.Random(seed)
    pool = ["a", "b", "c", "a > b", "a > c", "b > c", "c > a", "a > b > c"]
    own = rng.sample(pool, rng.randint(1, 3))
    items = "".join(f"<rdf:li>{path.replace(' > ', '|')}</rdf:li>" for path in own)
    field = f"<lr:hierarchicalSubject><rdf:Bag>{items}</rdf:Bag></lr:hierarchicalSubject>"
    sidecar.write_text(packet(f">{field}</rdf:Description>"))
    latest = {}
    for _ in range(12):
        command, paths = rng.choice(["discover", "tag"]), rng.sample(pool, rng.randint(1, 3))
        write(photo, *paths, command=command)
        assert write(photo, *paths, command=command) == [("IMG.jpg.xmp", "unchanged")]
        latest[command] = {a for a in paths if not any(b.startswith(f"{a} > ") for b in paths)}
        expected = [path.split(" > ") for path in set(own).union(*latest.values())]
        root = ElementTree.parse(sidecar)
        assert [
            sorted(item.text for item in root.iterfind(f".//{{*}}{name}//{{*}}li"))
            for name in ("hierarchicalSubject", "TagsList", "subject")
        ] == [
            sorted(map("|".join, expected)),
            sorted(map("/".join, expected)),
            sorted(set().union(*expected)),
        ]


def test_user_deletions_persist_and_user_additions_are_copied(photo, sidecar):
    edit(photo, "-IPTC:Keywords=old")
    write(photo, "cat", "dog")
    edit(sidecar, "-TagsList=dog", "-TagsList=new")  # as Immich does: this field alone
    write(photo, "cat", "dog")
    assert fields(sidecar)[:2] == [["cat", "dog", "new", "old"], ["dog", "new"]]


def test_an_image_with_no_tag_gets_no_sidecar(photo, sidecar):
    assert write(photo) == []
    assert not sidecar.exists()


def test_a_raw_file_and_its_jpeg_do_not_collide(photo, tmp_path):
    raw, embedded = tmp_path / "IMG.CR2", packet('dc:subject="in camera"/>').encode()
    raw.write_bytes(b"II*\0" + struct.pack("<I", 16) + b"CR\2\0" + bytes(64) + embedded)
    assert write(raw, "dog") == [("IMG.CR2.xmp", "created"), ("IMG.xmp", "created")]
    assert write(photo, "cat") == [("IMG.jpg.xmp", "created")]
    found = [fields(tmp_path / name)[0] for name in ("IMG.CR2.xmp", "IMG.xmp", "IMG.jpg.xmp")]
    assert found == [["dog", "in camera"], ["dog", "in camera"], ["cat"]]
    (tmp_path / "IMG.nef").touch()
    assert write(tmp_path / "IMG.nef", "fox") == [("IMG.nef.xmp", "created")]


def test_a_new_sidecar_copies_an_existing_one_with_the_short_name(photo, sidecar, tmp_path):
    (tmp_path / "IMG.XMP").write_text(EDITED, encoding="utf-8")
    assert write(photo, "dog") == [("IMG.jpg.xmp", "created"), ("IMG.XMP", "updated")]
    content = ["-XMP:all", "--XMP-imagetaxa:Undo"]
    long, short = (read(path, *content) for path in (sidecar, tmp_path / "IMG.XMP"))
    assert long | {"SourceFile": ""} == short | {"SourceFile": ""}
    assert read(sidecar)["Rating"] == 4
    assert {action for _, action in write(photo, "dog")} == {"unchanged"}


@pytest.mark.parametrize(
    "content",
    [
        "",
        EDITED[:-60],
        "<html/>",
        packet('><dc:subject rdf:resource="elsewhere"/></rdf:Description>'),
        '<!DOCTYPE x [<!ENTITY e "word">]>' + packet('dc:subject="&e;"/>'),
        '<!DOCTYPE x [<!ENTITY e SYSTEM "note.txt">]>'
        + packet("><dc:subject>&e;</dc:subject></rdf:Description>"),
    ],
    ids=["empty", "cut", "not XMP", "no list", "entity", "external entity"],
)
def test_an_unreadable_sidecar_is_left_alone(photo, sidecar, content, monkeypatch):
    monkeypatch.chdir(photo.parent)
    Path("note.txt").write_text("word")
    sidecar.write_text(content, encoding="utf-8")
    before = snapshot(photo.parent)
    assert write(photo, "dog") == [("IMG.jpg.xmp", "failed")]
    assert snapshot(photo.parent) == before


def test_what_cannot_be_written_is_left_alone(photo, sidecar, tmp_path, monkeypatch):
    write(photo, "cat")
    before = snapshot(tmp_path)
    for path, mode in [(sidecar, 0o444), (tmp_path, 0o555)]:
        path.chmod(mode)
        assert write(photo, "dog") == write(photo, "dog", dry_run=True) == [(path.name, "failed")]
        path.chmod(0o755)

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert write(photo, "dog") == [("IMG.jpg.xmp", "failed")]
    assert snapshot(tmp_path) == before
    sidecar.symlink_to(sidecar.rename(tmp_path / "elsewhere"))
    assert write(photo, "dog") == [("IMG.jpg.xmp", "failed")]
    assert sidecar.is_symlink()


def test_a_kill_during_a_write_leaves_no_damage_or_visible_files(photo, sidecar, tmp_path):
    write(photo, "cat")
    before = sidecar.read_bytes()
    script = """
import os, pathlib, signal, sys
from lightning_app.outputs.xmp.sidecars import ImageKeywords, write_sidecars

def half(path, data):
    path.open("wb", buffering=0).write(data[: len(data) // 2])
    os.kill(os.getpid(), signal.SIGKILL)

pathlib.Path.write_bytes = half
write_sidecars("tag", [ImageKeywords(pathlib.Path(sys.argv[1]), [("dog",)])], False)
"""
    assert subprocess.run([sys.executable, "-c", script, photo]).returncode == -signal.SIGKILL
    assert sidecar.read_bytes() == before
    assert sorted(tmp_path.glob("[!.]*")) == [photo, sidecar]
    write(photo, "dog")
    assert fields(sidecar) == [["dog"]] * 3


@pytest.mark.parametrize(
    ("name", "synset", "top", "parent"),
    [
        ("Beagle", "n02088364", "animal", "hound"),
        ("couch", "n04256520", "furniture", None),  # another word for the tree's sofa
        ("bluetick", "n02088632", "animal", "hound"),
        ("crane", "n02012849", "animal", None),
        ("plaid shirt", "", "clothing", "shirt"),
        ("dog on a beach", "", "animal", "dog"),
        ("bluetick in snow", "", "animal", "bluetick"),
        ("person at night", "", "person", "person"),
        ("Beagles", "n02088364", "animal", "hound"),
    ],
)
def test_a_category_is_placed_in_the_default_tree(name, synset, top, parent):
    path = category_path(name, synset)
    assert (path[0], path[-1]) == (top, name)
    assert parent in (None, path[-2])


def test_a_category_and_the_tag_of_its_name_are_one_keyword(photo, sidecar):
    *above, name = category_path("english springer", "n02102040")
    write(photo, " > ".join([*above, "English springer"]))
    write(photo, " > ".join([*above, name]), command="discover")
    assert fields(sidecar)[0] == ["|".join([*above, "English springer"])]


def test_other_senses_and_personal_names_are_not_misfiled():
    assert "animal" not in category_path("crane", "n03126707")
    assert category_path("Rex", "n10231515") == ("Rex",)
    assert category_path("Rex's toy", "") == ("Rex's toy",)
    assert category_path("Rex at home", "") == ("Rex at home",)
    assert category_path("Pepper", "") == ("Pepper",)  # No sense of it fitted the cat's photos.


@pytest.fixture
def photos(tmp_path, picture):
    for colour in ("red", "blue"):
        (tmp_path / "photos" / colour).mkdir(parents=True)
        for number in range(3):
            (tmp_path / "photos" / colour / f"{number}.png").write_bytes(picture(colour, number))
    return tmp_path / "photos"


@pytest.fixture
def tag(tmp_path, tiny_siglip):
    (tmp_path / "tree.txt").write_text("warm\n  red\ncool\n")
    return ["--tree=tree.txt", "--threshold=0", f"--model.vision_language={tiny_siglip}"]


def test_tag_has_a_dry_run_and_its_config_repeats_the_sidecars(
    imagetaxa, photos, tag, capsys, caplog
):
    (photos / "red/1.png.xmp").write_text("damaged")
    before = snapshot(photos)
    imagetaxa("tag", "photos", "--xmp", "--dry-run", *tag)
    out, err = capsys.readouterr()
    assert snapshot(photos) == before
    assert "+warm > red" in out.partition("Would create photos/red/0.png.xmp")[2].split("\n")[0]
    assert "Left alone: photos/red/1.png.xmp: not well-formed XML" in err
    assert caplog.text.count("darktable") == 1

    imagetaxa("tag", "photos", "--xmp", *tag)
    assert "5 created, 0 updated, 0 unchanged, 1 left alone" in capsys.readouterr().out
    (photos / "red/0.png.xmp").unlink()
    imagetaxa("predict", "--config", "runs/tag/config.yaml")
    assert "1 created, 0 updated, 4 unchanged, 1 left alone" in capsys.readouterr().out
    assert fields(photos / "red/0.png.xmp")[0] == ["cool", "warm|red"]


def test_sidecars_ignore_what_another_run_wrote_to_the_same_out(
    imagetaxa, photos, tag, monkeypatch
):
    write_keywords = job.write_keywords

    def after_another_run(*arguments, **options):
        results = Path("runs/tag/tags.jsonl")
        results.write_text(results.read_text().replace("cool", "other"))
        return write_keywords(*arguments, **options)

    monkeypatch.setattr(job, "write_keywords", after_another_run)
    imagetaxa("tag", "photos", "--xmp", *tag)
    assert fields(photos / "red/0.png.xmp")[0] == ["cool", "warm|red"]


@pytest.mark.parametrize("bundle", ["Photos Library.photoslibrary", "A.APLIBRARY", "a b.lrdata"])
def test_nothing_is_written_in_a_bundle(photo, tmp_path, bundle):
    (folder := tmp_path / bundle / "originals" / "A").mkdir(parents=True)
    (tmp_path / "link").symlink_to(folder)
    photo.rename(folder / "IMG.jpg")
    for parent in (folder, tmp_path / "link"):
        assert write(parent / "IMG.jpg", "dog") == [(bundle, "failed")]
    assert list(folder.iterdir()) == [folder / "IMG.jpg"]


def test_discover_and_export_write_the_same_sidecars(imagetaxa, photos, tiny_siglip, tiny_dino):
    Path("names.txt").write_text("beagle\n=1+1\n")
    Path("labels.csv").write_text("red/0.png,beagle\nblue/0.png,=1+1\n")
    models = [f"--model.vision_language={tiny_siglip}", f"--model.self_supervised={tiny_dino}"]
    own = ["--k=2", "--vocabulary=names.txt", "--labels=labels.csv"]
    imagetaxa("discover", "photos", "--xmp", *own, *models)
    assert fields(photos / "blue/0.png.xmp") == [["=1+1"]] * 3
    assert fields(photos / "red/0.png.xmp")[0] == ["|".join(category_path("beagle", "n02088364"))]
    written = {path: path.read_bytes() for path in photos.rglob("*.xmp")}
    assert len(written) == 6
    for path in written:
        path.unlink()
    imagetaxa("discover", "photos", "--into=runs/discover", "--out=later", *models)
    imagetaxa("export", "later", "--format=xmp", "--dry-run")
    assert not list(photos.rglob("*.xmp"))
    imagetaxa("export", "later", "--format=xmp")
    assert {path: path.read_bytes() for path in written} == written


def test_named_files_get_sidecars_and_exports(imagetaxa, tag, picture):
    Path("loose").mkdir()
    names = ["null", "é: [😀] #1.png", *(f"{n}.png" for n in range(400))]
    for name in [*names, "caf\udce9.png"]:
        Path("loose", name).write_bytes(picture("red"))
    imagetaxa("tag", "loose/0.png", *tag, "--xmp")
    assert [path.name for path in Path("loose").glob("*.xmp")] == ["0.png.xmp"]
    imagetaxa("tag", *(f"loose/{name}" for name in [*names, "0.png.xmp"]), *tag)
    imagetaxa("export", "runs/tag", "--format=fiftyone", "--out=set")
    assert {path.resolve().name for path in Path("set/data").iterdir()} == set(names)
    with pytest.raises(SystemExit, match=r"'loose/caf.udce9\.png' is not UTF-8"):
        imagetaxa("tag", "loose/0.png", "loose/caf\udce9.png", *tag)


def test_runs_that_cannot_write_sidecars_fail_before_any_work(imagetaxa, photos, tag):
    imagetaxa("pack", "photos", "--out=shards")
    for folder in photos.iterdir():
        folder.chmod(0o555)
    shutil.copytree(photos / "red", "A.photoslibrary/originals")
    for arguments, message in [
        (["A.photoslibrary", "--xmp"], "another program manages"),
        (["--xmp"], "the demo"),
        (["shards", "--xmp"], "shards"),
        (["photos", "--xmp"], "read-only"),
        (["photos", "--dry-run"], "add --xmp"),
    ]:
        with pytest.raises(SystemExit, match=message):
            imagetaxa("tag", *arguments, *tag)
    assert not Path("runs").exists()
