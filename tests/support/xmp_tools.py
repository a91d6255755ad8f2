"""Making metadata for the sidecars' tests, writing sidecars, and reading them with ExifTool."""

import json
import shutil
import struct
import subprocess

import pytest

from lightning_app.outputs.xmp.keywords import LIGHTROOM
from lightning_app.outputs.xmp.packet import Packet
from lightning_app.outputs.xmp.sidecars import ImageKeywords, write_sidecars

FIELDS = ["HierarchicalSubject", "TagsList", "Subject"]
HEAD = """<x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"
 xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:lr="http://ns.adobe.com/lightroom/1.0/">"""
EDITED = f"""<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>
<!-- before -->{HEAD}
 <rdf:Description rdf:about="" xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmp:Rating="4"
   xmlns:mine="http://example.com/mine/" xmlns:unused="http://example.com/unused/"
   mine:Note="two&#xA;lines &amp;&#x9;a tab">
  <!-- inside -->
  <mine:Spaces>  kept  </mine:Spaces>
  <mine:Part><rdf:Description><dc:subject><rdf:Bag><rdf:li>nested</rdf:li></rdf:Bag></dc:subject>
  </rdf:Description></mine:Part>
  <dc:title><rdf:Alt><rdf:li xml:lang="x-default">Été</rdf:li></rdf:Alt></dc:title>
 </rdf:Description>
 <rdf:Description rdf:about="">
  <dc:subject><rdf:Bag><rdf:li>Paris</rdf:li><rdf:li>AC/DC</rdf:li></rdf:Bag></dc:subject>
  <lr:hierarchicalSubject><rdf:Seq><rdf:li>Places|Paris</rdf:li></rdf:Seq></lr:hierarchicalSubject>
 </rdf:Description>
</rdf:RDF></x:xmpmeta>
<?xpacket end="w"?>"""


def packet(description):
    return f'{HEAD}<rdf:Description rdf:about="" {description}</rdf:RDF></x:xmpmeta>'


def exiftool(*args):
    if not shutil.which("exiftool"):
        pytest.skip("needs ExifTool")
    done = subprocess.run(["exiftool", *map(str, args)], capture_output=True, check=True)
    return done.stdout.decode()


def edit(path, *changes):
    exiftool("-overwrite_original", *changes, path)


def read(path, *options):
    return json.loads(exiftool("-json", *options, path))[0]


def fields(path):
    """Validate a sidecar, and return the sorted keywords of each of `FIELDS`."""
    found = read(path, "-struct", "-validate", "-warning", *(f"-{name}" for name in FIELDS))
    assert found["Validate"] == "OK", found
    return [sorted(map(str, found.get(name, []))) for name in FIELDS]


def write(image, *paths, command="tag", dry_run=False):
    found = [tuple(path.split(" > ")) for path in paths]
    outcomes = write_sidecars(command, [ImageKeywords(image, found)], dry_run)
    return [(outcome.path.name, outcome.action) for outcome in outcomes]


def subjects(*words):
    items = "".join(f"<rdf:li>{word}</rdf:li>" for word in words)
    return packet(
        f"><dc:subject><rdf:Bag>{items}</rdf:Bag></dc:subject></rdf:Description>"
    ).encode()


def iptc(*keywords):
    return b"".join(b"\x1c\x02\x19" + struct.pack(">H", len(word)) + word for word in keywords)


def photoshop(data):
    return b"8BIM\x04\x04\0\0" + struct.pack(">I", len(data)) + data


def segment(marker, data):
    return struct.pack(">BBH", 0xFF, marker, len(data) + 2) + data


def xmp_segment(data):
    return segment(0xE1, b"http://ns.adobe.com/xap/1.0/\0" + data)


def iptc_segment(data):
    return segment(0xED, b"Photoshop 3.0\0" + photoshop(data))


def keywords(image):
    sidecar = Packet(image.with_name(f"{image.name}.xmp").read_bytes())
    return [LIGHTROOM.format(keyword) for keyword in sidecar.read(LIGHTROOM)]
