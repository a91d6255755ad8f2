"""tags.jsonl, the terminal's summary and what the report holds."""

import json
from types import SimpleNamespace

import numpy as np
from scipy.sparse import csr_array

from lightning_app.data.images import Sample
from lightning_app.outputs import run_tables, summaries
from lightning_app.outputs.report import tags_page
from lightning_app.outputs.report.html import write_report
from lightning_app.results.labels import labels_of
from lightning_app.results.run import Run
from lightning_app.strings import Strings
from lightning_app.taxonomy.tree import Tag, Tree

ODD = '</script><b onclick="x">Ñu'
TREE = Tree([Tag("animal", definition=ODD), Tag("dog", 0), Tag(ODD, 0), Tag("car")])
SCORES = csr_array(
    np.array([[0.9, 0.4, 0.9, 0], [1, 1, 0, 1e-7], [0, 0, 0, 0], [0, 0, 0, 0.2]], np.float32)
)
KEYS = [ODD, "b", "c", "not utf-8 \udcff"]


def run_of(keys, scores):
    return Run("tag", Strings(keys), Strings([""] * len(keys)), labels_of(TREE), csr_array(scores))


def test_the_lines_are_json_and_the_page_is_escaped(tmp_path, picture, monkeypatch):
    def fetch(keys):
        return (Sample(key, picture("red")) for key in keys)

    monkeypatch.setattr(run_tables, "_CHUNK_SCORES", 6)
    run_tables.write_tables(tmp_path, run := run_of(KEYS, SCORES))
    source = SimpleNamespace(root=None, fetch=fetch)
    write_report(tmp_path, tmp_path, run, tags_page.page_content(run), source)
    lines = list(map(json.loads, (tmp_path / "tags.jsonl").read_bytes().splitlines()))
    assert [line["key"] for line in lines] == KEYS
    assert lines[0]["tags"] == [
        {"name": "animal", "path": ["animal"], "score": 0.9},
        {"name": ODD, "path": ["animal", ODD], "score": 0.9},
        {"name": "dog", "path": ["animal", "dog"], "score": 0.4},
    ]
    assert [repr(tag["score"]) for tag in lines[1]["tags"]] == ["1.0", "1.0", "1e-07"]
    assert lines[2]["tags"] == []
    assert lines[3]["tags"] == [{"name": "car", "path": ["car"], "score": 0.2}]
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert page.count("data:image/jpeg") == 4 and "<b " not in page


def test_subsampling_keeps_each_tags_highest_and_lowest_scoring_images(monkeypatch):
    scores = np.zeros((8, 4))
    scores[:6, 0], scores[6:, 3] = [0.6, 0.9, 0.3, 0.8, 0.7, 0.5], [0.4, 0.5]
    monkeypatch.setattr(tags_page, "MAX_THUMBNAILS", 2)
    monkeypatch.setattr(tags_page, "MAX_IMAGES", 5)
    content = tags_page.page_content(run_of("abcdefgh", scores))
    assert content["keys"] == list("bcdgh")
    assert content["withThumbnail"].tolist() == [0, 4]
    assert content["scores"].tolist() == [90, 30, 80, 40, 50]
    assert [(tag["name"], tag["size"]) for tag in content["tags"]] == [("animal", 6), ("car", 2)]
    monkeypatch.setattr(tags_page, "_MAX_SCORES", 2)
    assert tags_page.page_content(run_of("abcdefgh", scores))["keys"] == ["b", "h"]


def test_the_map_has_only_tagged_images():
    content = tags_page.page_content(run_of(KEYS, SCORES))
    assert sorted(content["onMap"].tolist()) == [0, 1, 3]
    assert content["positions"].shape == (3, 2)


def test_a_run_in_which_nothing_is_tagged(tmp_path):
    nothing = run_of("ab", np.zeros((2, 4), np.float32))
    run_tables.write_tables(tmp_path, nothing)
    lines = (tmp_path / "tags.jsonl").read_text().splitlines()
    assert lines == ['{"key": "a", "tags": []}', '{"key": "b", "tags": []}']
    assert summaries.format_labels(nothing) == "No image has a likely tag of this tree."


def test_the_summary_counts_the_most_specific_likely_tags(monkeypatch):
    monkeypatch.setattr(summaries, "_MAX_TAGS", 2)
    assert summaries.format_labels(run_of(KEYS, SCORES)).split("\n") == [
        "      2  animal > dog",
        f"      1  animal > {ODD}",
        "         and 1 more",
    ]
