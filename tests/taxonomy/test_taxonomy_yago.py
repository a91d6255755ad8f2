"""The samples are model-written, in the layouts of YAGO's published files."""

import gzip
from pathlib import Path

import pytest
import rdflib

from lightning_app.taxonomy.build.yago import label
from lightning_app.taxonomy.tree_files import read_tree

TURTLE = """\
@prefix yago: <http://yago-knowledge.org/resource/> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
@prefix schema: <http://schema.org/> .
yago:Lute_family_Q1\trdfs:subClassOf\tyago:String_instrument_Q2\t.
yago:Charango\trdfs:subClassOf\tyago:Andean_chordal\t.
yago:Ronroco_Q3\trdfs:subClassOf\tyago:Charango\t.
yago:Andean_chordal\trdfs:subClassOf\tyago:Charango\t.
yago:Andean_chordal\trdfs:subClassOf\tschema:MusicalInstrument\t.
yago:Walking_taco\trdfs:subClassOf\tschema:Product\t.
yago:Dog\trdfs:subClassOf\tyago:Furniture\t.
# yago:Qzxv\trdfs:subClassOf\tyago:Furniture\t.
"""
YAGO_3 = """\
<id_a_b_c>\t<wikicat_Charangos>\trdfs:subClassOf\t<wordnet_stringed_instrument_104338517>\t
<id_d_e_f>\t<wikicat_Ronrocos>\trdfs:subClassOf\t<wikicat_Charangos>\t
"""


@pytest.fixture
def build(imagetaxa):
    def build(name, content):
        Path(name).write_bytes(content)
        Path("tags.txt").write_text("Ronrocos\ncharango\ndog\nwalking taco\nqzxv\n")
        imagetaxa("taxonomy", "build", "tags.txt", "--yago", name, "--out", "tree.json")
        tree = read_tree("tree.json")
        return {name: " > ".join(tree.path(index)) for index, name in enumerate(tree.names)}

    return build


def as_n_triples():
    return rdflib.Graph().parse(data=TURTLE, format="turtle").serialize(format="nt").encode()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("yago-taxonomy.ttl", TURTLE.encode),
        ("yago-wd-class.nt.gz", lambda: gzip.compress(as_n_triples())),
        ("yagoTaxonomy.tsv", YAGO_3.encode),
    ],
)
def test_yago_places_only_what_wordnet_lacks(build, name, content):
    paths = build(name, content())
    assert paths["Ronrocos"] == "musical instrument > charango > Ronrocos"
    assert (paths["dog"], paths["walking taco"]) == ("animal > dog", "food > walking taco")
    assert paths["qzxv"] == "qzxv"


@pytest.mark.parametrize(
    ("term", "name"),
    [
        ("yago:Dutch_oven_Q123", "Dutch oven"),
        ("schema:BodyOfWater", "Body of water"),
        ("yago:Mouse_%28computer%29", "Mouse (computer)"),
        ("yago:Mouse__u0028_computer_u0029_", "Mouse (computer)"),
        ("<http://yago-knowledge.org/resource/Caf%C3%A9>", "Café"),
        ("<wikicat_Graphics_chips>", "Graphics chips"),
    ],
)
def test_label_converts_an_identifier_to_a_name(term, name):
    assert label(term) == name


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("facts.ttl", b"yago:Rex\trdf:type\tyago:Dog\t.\n", "no rdfs:subClassOf lines"),
        ("yago.zip", b"PK\x03\x04\xff\xfe", "unpacked"),
        ("cut.ttl.gz", gzip.compress(TURTLE.encode())[:-20], "damaged"),
    ],
    ids=["facts", "zip", "cut"],
)
def test_other_files_are_refused(build, name, content, message):
    with pytest.raises(SystemExit, match=message):
        build(name, content)
