from pathlib import Path

import pytest
from rdflib import RDF, SKOS, Graph

from lightning_app.taxonomy.tree import Tag, Tree
from lightning_app.taxonomy.tree_files import write_tree

AWKWARD = 'say "hi" \\ <b> ; a skos:Concept .\n#é 🐕%20'
TREE = Tree(
    [
        Tag("animal"),
        Tag("[draft]"),
        Tag("Dog", 0, 'a "pet"\twith\\legs', ("hound", "Dog"), "n02084071", ("it barks",)),
        Tag(AWKWARD, 2),
        Tag("{a, b|c}*", 1, aliases=("x;\ty",)),
    ]
)


@pytest.fixture
def export(imagetaxa):
    def export(format, out):
        write_tree(TREE, "tree.json")
        imagetaxa("taxonomy", "export", "tree.json", "--format", format, "--out", out)
        return Path(out)

    return export


def test_an_rdf_parser_reads_the_same_tree_from_skos(export):
    graph = Graph().parse(export("skos", "tree.ttl"), publicID="https://example.org/tags")
    concepts = {
        str(graph.value(c, SKOS.prefLabel)): c for c in graph.subjects(RDF.type, SKOS.Concept)
    }
    assert sorted(concepts) == sorted(TREE.names)
    ordered = [concepts[name] for name in TREE.names]
    edges = {(ordered[child], ordered[parent]) for child, parent in [(2, 0), (3, 2), (4, 1)]}
    assert set(graph.subject_objects(SKOS.broader)) == edges
    assert {pair[::-1] for pair in graph.subject_objects(SKOS.narrower)} == edges
    (scheme,) = graph.subjects(RDF.type, SKOS.ConceptScheme)
    assert set(graph.subjects(SKOS.inScheme, scheme)) == set(ordered)
    assert set(graph.objects(scheme, SKOS.hasTopConcept)) == set(ordered[:2])
    assert set(graph.subjects(SKOS.topConceptOf, scheme)) == set(ordered[:2])
    dog = concepts["Dog"]
    assert str(dog) == "https://example.org/tags#dog"
    fields = (SKOS.altLabel, SKOS.definition, SKOS.notation, SKOS.example)
    assert [[str(text) for text in graph.objects(dog, field)] for field in fields] == [
        ["hound"],
        ['a "pet"\twith\\legs'],
        ["n02084071"],
        ["it barks"],
    ]


def test_lightroom_export_replaces_syntax_characters(export, capsys):
    assert export("lightroom", "keywords.txt").read_bytes().decode().split("\n") == [
        "animal",
        "\tDog",
        "\t\t{hound}",
        "\t\t{Dog}",
        '\t\tsay "hi" \\ <b> ； a skos:Concept . #é 🐕%20',
        "［draft]",
        "\t｛a， b｜c}＊",
        "\t\t{x； y}",
        "",
    ]
    assert "'[draft]' is written '［draft]'" in capsys.readouterr().out


def test_the_input_tree_is_never_overwritten(export):
    with pytest.raises(SystemExit, match="also an input"):
        export("skos", "tree.json")
