"""A sidecar repeats the metadata inside its image, and never garbles it."""

import random
import struct
import tarfile
import zlib
from pathlib import Path

import pytest
from PIL import Image

from lightning_app.outputs.xmp.sidecars import ImageKeywords, write_sidecars
from tests.support.xmp_tools import (
    edit,
    fields,
    iptc,
    iptc_segment,
    keywords,
    packet,
    photoshop,
    read,
    segment,
    subjects,
    write,
    xmp_segment,
)


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def profile(name, data):
    text = f"\n{name}\n{len(data):8d}\n{data.hex()}\n".encode()
    return chunk(b"zTXt", f"Raw profile type {name}\0\0".encode() + zlib.compress(text))


@pytest.fixture
def jpeg(tmp_path, picture):
    def make(*segments):
        data = picture("red", format="JPEG")
        (tmp_path / "IMG.jpg").write_bytes(data[:2] + b"".join(segments) + data[2:])
        return tmp_path / "IMG.jpg"

    return make


@pytest.mark.parametrize("kind", ["JPEG", "TIFF", "PNG", "WEBP", "AVIF"])
def test_a_new_sidecar_repeats_the_images_metadata(tmp_path, picture, kind):
    photo = tmp_path / f"IMG.{kind.lower()}"
    photo.write_bytes(picture("red", format=kind))
    xmp = {"Rating": 4, "Label": "Red", "Title": "Été", "RegionName": "Ann"}
    exif = ["-EXIF:Copyright=© Zoë", "-EXIF:Artist=Zoë", "-EXIF:UserComment=犬"]
    has_iptc = kind in ("JPEG", "TIFF", "PNG")
    older = ["-IPTC:City=Zürich", "-IPTC:ObjectName=old"] if has_iptc else []
    edit(photo, *(f"-XMP:{name}={value}" for name, value in xmp.items()), *exif, *older)
    write(photo, "dog")
    expected = xmp | {"Rights": "© Zoë", "Creator": "Zoë", "UserComment": "犬", "Validate": "OK"}
    expected |= {"City": "Zürich"} if has_iptc else {}
    assert read(f"{photo}.xmp", "-validate", "-all").items() >= expected.items()


def test_a_darktable_export_does_not_get_its_edits_twice(jpeg):
    names = 'xmlns:dt="http://darktable.sf.net/" dt:history_end="3" dt:colorlabels="1"'
    write(photo := jpeg(xmp_segment(packet(f"{names}/>").encode())), "dog")
    text = photo.with_name("IMG.jpg.xmp").read_text()
    assert "colorlabels" in text
    assert "history_end" not in text


def test_a_big_tiff_and_extended_xmp_are_read(jpeg, tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "big.tif", big_tiff=True, artist="Ann")
    write(tmp_path / "big.tif", "dog")
    assert read(tmp_path / "big.tif.xmp")["Creator"] == "Ann"
    edit(photo := jpeg(), f"-XMP:Description={'long ' * 15_000}.", "-XMP:Subject=mine")
    write(photo, "dog")
    assert len(read(f"{photo}.xmp")["Description"]) == 75_001
    assert fields(f"{photo}.xmp")[0] == ["dog", "mine"]


@pytest.mark.parametrize(
    ("word", "encoding", "in_xmp"),
    [
        ("Café", "utf-8", True),
        ("Café", "utf-8", False),
        ("Café", "cp1252", False),
        ("Who?", "ascii", False),
        ("Café", "mac-roman", True),
        ("Łódź", "cp1252", True),
        ("Łódź", "cp1250", True),
        ("Москва", "cp1251", True),
        ("東京", "cp932", True),
        ("東京", "cp1252", True),
        ("a" + "é" * 40, "utf-8", True),
    ],
)
def test_iptc_without_a_character_set_gives_the_right_keyword(jpeg, word, encoding, in_xmp):
    xmp = xmp_segment(subjects(word)) if in_xmp else b""
    write(photo := jpeg(xmp, iptc_segment(iptc(word.encode(encoding, "replace")[:64]))), "dog")
    assert keywords(photo) == [word, "dog"]


@pytest.mark.parametrize(
    ("metadata", "cause"),
    [
        (iptc_segment(iptc(b"?\xf3d?")), "lost letters"),
        (iptc_segment(iptc("Łódź".encode("cp1250"))), "encoding"),
        (iptc_segment(iptc("Café".encode("mac-roman"))), "encoding"),
        (xmp_segment(subjects("Париж")) + iptc_segment(iptc("Питер".encode("cp1251"))), "encoding"),
        (iptc_segment(iptc(b"mine")[:-1]), "damaged"),
        (segment(0xE1, b"Exif\0\0II*\0\xff\xff\0\0"), "damaged"),
        (xmp_segment(packet('dc:title="mine"/>').encode()[:-20]), "XMP inside it"),
    ],
    ids=["lost", "Polish", "Mac", "another word", "cut IPTC", "EXIF", "cut XMP"],
)
def test_an_image_with_unreadable_metadata_gets_no_sidecar(jpeg, metadata, cause):
    photo = jpeg(metadata)
    [outcome] = write_sidecars("tag", [ImageKeywords(photo, [("dog",)])], False)
    assert (outcome.path, outcome.action) == (photo, "failed")
    assert cause in outcome.detail
    assert list(photo.parent.glob("*.xmp")) == []


PNG_CHUNKS = {
    "ImageMagick's XMP": profile("xmp", subjects("mine")),
    "IPTC": profile("iptc", iptc(b"mine")),
    "IPTC in a resource": profile("iptc", photoshop(iptc(b"mine"))),
    "8BIM": profile("8bim", photoshop(iptc(b"mine"))),
    "large XMP": chunk(
        b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(subjects("mine") + b" " * 2**21)
    ),
}


@pytest.mark.parametrize("position", [33, -12], ids=["before the pixels", "after them"])
@pytest.mark.parametrize("name", PNG_CHUNKS)
def test_a_pngs_keywords_are_found(tmp_path, picture, name, position):
    data, photo = picture("red"), tmp_path / "IMG.png"
    photo.write_bytes(data[:position] + PNG_CHUNKS[name] + data[position:])
    write(photo, "dog")
    assert keywords(photo) == ["mine", "dog"]


@pytest.mark.parametrize("kind", ["JPEG", "TIFF", "PNG", "WEBP"])
def test_damage_is_an_outcome_and_never_an_exception(tmp_path, kind):
    photo, rng, exif = tmp_path / "IMG.jpg", random.Random(0), Image.Exif()
    exif.update({315: "Ann", 18246: 3, 33723: iptc(b"mine"), 700: subjects("mine")})
    Image.new("RGB", (2, 2)).save(photo, kind, exif=exif)
    whole, actions = photo.read_bytes(), set()
    for _ in range(150):
        data = bytearray(whole)
        data[rng.randrange(rng.choice([120, len(data)]))] = rng.choice([0, 255, rng.randrange(256)])
        photo.write_bytes(data)
        actions |= {action for _, action in write(photo, "dog", dry_run=True)}
    assert actions == {"created", "failed"}


IMMICH_DATES = ["SubSecDateTimeOriginal", "SubSecCreateDate", "DateTimeOriginal", "CreationDate"]
IMMICH_DATES += ["CreateDate", "DateTimeCreated", "GPSDateTime", "SourceImageCreateTime"]
IMMICH_OTHERS = ["Orientation", "GPSLatitude", "GPSLongitude", "Make", "Model", "LensID", "ISO"]
IMMICH_OTHERS += ["FNumber", "ImageSize", "Rating", "ModifyDate"]


def immichs_view(photo):
    """What Immich reads: the sidecar's tags replace the image's, and its date replaces them all."""
    sidecar = photo.with_name(f"{photo.name}.xmp")
    own, beside = read(photo, "-n"), read(sidecar, "-n") if sidecar.exists() else {}
    dated = beside if beside.keys() & IMMICH_DATES else own
    date = next((dated[name] for name in IMMICH_DATES if name in dated), None)
    return {"date": date} | {name: (own | beside).get(name) for name in IMMICH_OTHERS}


TAKEN = "-EXIF:DateTimeOriginal=1985:06:07 08:09:10"
EDITED = "2021:03:04 05:06:07"
POSITION = ["-EXIF:GPSLatitude=48", "-EXIF:GPSLatitudeRef=N"]
BELIEFS = {  # the image's metadata, and what digiKam needs in the sidecar, since only XMP has it
    "a scan": ([TAKEN, f"-XMP:CreateDate={EDITED}", f"-XMP:DateCreated={EDITED}"], {}),
    "a time zone": ([TAKEN, "-OffsetTimeOriginal=+09:00", TAKEN.replace("EXIF", "XMP")], {}),
    "a GPS time": ([TAKEN, f"-XMP:GPSDateTime={EDITED}Z"], {}),
    "turned": (["-EXIF:Orientation=1", "-XMP:Orientation=6", "-XMP:ImageWidth=9"], {}),
    "moved": ([*POSITION, "-XMP:GPSLatitude=10", "-XMP:GPSAltitude=5"], {}),
    "a camera": (
        [
            *("-EXIF:Model=A", "-EXIF:LensModel=B", "-EXIF:ISO=100", "-EXIF:FNumber=2"),
            *("-XMP:Model=C", "-XMP-aux:LensID=7", "-XMP-exifEX:ISO=200", "-XMP:FNumber=4"),
            *(f"-EXIF:ModifyDate={EDITED}", "-XMP:ModifyDate=2022:01:01 00:00:00"),
        ],
        {},
    ),
    "only XMP": (
        [f"-XMP:CreateDate={EDITED}", "-XMP:Orientation=6", "-XMP:Model=C"],
        {"CreateDate": EDITED, "Orientation": 6, "Model": "C"},
    ),
    "a blank date and no fix": (
        [
            *("-EXIF:DateTimeOriginal=0000:00:00 00:00:00", "-EXIF:GPSVersionID=2 3 0 0"),
            *(f"-XMP:DateCreated={EDITED}", "-XMP:GPSLatitude=10"),
        ],
        {"DateCreated": EDITED, "GPSLatitude": 10},
    ),
    "dated in XMP after scanning": (
        [f"-EXIF:CreateDate={EDITED}", "-SubSecTimeDigitized=5", TAKEN.replace("EXIF", "XMP")],
        {"DateCreated": TAKEN.partition("=")[2]},
    ),
    "a time zone from the position": (
        [*POSITION, f"-XMP:CreateDate={EDITED}"],
        {"DateCreated": EDITED},
    ),
}


@pytest.mark.parametrize(
    ("case", "kind"),
    [*((case, "JPEG") for case in BELIEFS), *(("a scan", it) for it in ("PNG", "TIFF", "AVIF"))],
)
def test_a_new_sidecar_changes_nothing_that_a_photo_manager_believes(tmp_path, picture, case, kind):
    (photo := tmp_path / f"IMG.{kind.lower()}").write_bytes(picture("red", format=kind))
    metadata, needed = BELIEFS[case]
    edit(photo, "-n", *metadata)
    before = immichs_view(photo)
    write(photo, "dog")
    assert immichs_view(photo) == before
    keywords = ["--Subject", "--HierarchicalSubject", "--TagsList", "--XMP-imagetaxa:all"]
    copied = read(f"{photo}.xmp", "-n", "-XMP:all", *keywords)
    assert copied == {"SourceFile": f"{photo}.xmp", **needed}


def test_an_avifs_orientation_is_left_to_its_container(tmp_path, picture):
    (photo := tmp_path / "IMG.avif").write_bytes(picture("red", format="AVIF"))
    edit(photo, "-n", "-XMP:Orientation=6")
    write(photo, "dog")
    assert "Orientation" not in read(f"{photo}.xmp")


@pytest.mark.parametrize("step", ["run", "undo"])
@pytest.mark.parametrize("edits", [[], ["-Rating=5"], ["-Orientation#=3"]])
def test_a_released_sidecar_with_the_wrong_date_is_mended(tmp_path, imagetaxa, step, edits):
    with tarfile.open(Path(__file__).parents[2] / "release/d0ae5f7.tar.xz") as archive:
        archive.extractall(members=[it for it in archive if "1985" in it.name], filter="data")
    photo, sidecar = Path("scans/1985.jpg"), Path("scans/1985.jpg.xmp")
    if edits:
        edit(sidecar, *edits)
    assert immichs_view(photo)["date"].startswith("2021")
    if step == "run":
        write(photo, "animal > dog > beagle", "animal > tabby", "beach")
    else:
        imagetaxa("xmp", "undo", "scans")
    view = immichs_view(photo)
    assert view["date"] == "1985:06:07 08:09:10"
    assert view["Rating"] == (5 if "-Rating=5" in edits else 4)
    assert view["Orientation"] == (3 if "-Orientation#=3" in edits else 1)


def test_a_later_change_in_the_image_reaches_a_sidecar_that_nobody_edited(jpeg):
    edit(photo := jpeg(), "-XMP:Rating=2", f"-XMP:CreateDate={EDITED}")
    sidecar = photo.with_name("IMG.jpg.xmp")
    write(photo, "dog")
    edit(photo, "-XMP:Rating=5", "-XMP:Title=Rex", TAKEN)
    assert write(photo, "dog") == [("IMG.jpg.xmp", "updated")]
    assert (read(sidecar)["Rating"], read(sidecar)["Title"]) == (5, "Rex")
    assert immichs_view(photo)["date"].startswith("1985")
    edit(sidecar, "-Rating=1", "-Title=")
    edit(photo, "-XMP:Rating=3")
    write(photo, "cat")
    assert (read(sidecar)["Rating"], read(sidecar).get("Title")) == (1, None)


def test_a_copy_of_the_short_sidecar_keeps_its_date_and_outlives_it(jpeg):
    edit(photo := jpeg(), "-XMP:Rating=0", TAKEN.replace("EXIF", "XMP"))
    edit(short := photo.with_name("IMG.xmp"), "-Rating=5", f"-CreateDate={EDITED}")
    write(photo, "dog")
    short.unlink()
    write(photo, "cat")
    assert (immichs_view(photo)["Rating"], immichs_view(photo)["date"]) == (5, EDITED)
