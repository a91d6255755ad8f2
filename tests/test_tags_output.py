"""tags.jsonl, the terminal's summary and the report."""

import json

import numpy as np
from scipy.sparse import csr_array

from lightning_app.images import Sample
from lightning_app.outputs import tags
from lightning_app.taxonomy.tree import Tag, Tree

ODD = '</script><b onclick="x">Ñu'
TREE = Tree([Tag("animal", definition=ODD), Tag("dog", 0), Tag(ODD, 0), Tag("car")])
SCORES = csr_array(
    np.array([[0.9, 0.9, 0.4, 0], [0.5, 0.5, 0, 0.05], [0, 0, 0, 0], [0, 0, 0, 0.2]], np.float32)
)
KEYS = [ODD, "b", "c", "not utf-8 \udcff"]


def write(folder, picture):
    def fetch(keys):
        return (Sample(key, picture("red")) for key in keys)

    tags.write_tags(folder, TREE, KEYS, SCORES, [], fetch)
    return (folder / "report.html").read_text(encoding="utf-8")


def test_the_lines_are_json_and_the_page_is_escaped(tmp_path, picture):
    page = write(tmp_path, picture)
    lines = list(map(json.loads, (tmp_path / "tags.jsonl").read_bytes().splitlines()))
    assert [line["key"] for line in lines] == KEYS
    assert lines[0]["tags"] == [
        {"name": "animal", "path": ["animal"], "score": 0.9},
        {"name": "dog", "path": ["animal", "dog"], "score": 0.9},
        {"name": ODD, "path": ["animal", ODD], "score": 0.4},
    ]
    assert lines[2]["tags"] == []
    assert page.count("<figure") == 4 and page.count("</script>") == 1
    assert "<b " not in page and "Ñu" in page


def test_a_full_report_shows_the_best_image_of_each_tag(tmp_path, picture, monkeypatch):
    monkeypatch.setattr(tags, "_MOST_THUMBNAILS", 2)
    page = write(tmp_path, picture)
    assert page.count("<figure") == 2 and 'alt="not utf-8' in page and 'alt="b"' not in page


def test_the_summary_counts_the_most_specific_likely_tags():
    assert tags.format_tags(TREE, SCORES, most=2).split("\n") == [
        "      2  animal > dog",
        f"      1  animal > {ODD}",
        "         and 1 more",
    ]
