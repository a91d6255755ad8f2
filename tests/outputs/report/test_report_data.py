"""What goes into a report: the choice of images, the headings, the map and the thumbnails."""

import base64
import io
import os

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from lightning_app.data.digests import pictures_in
from lightning_app.data.folder import ImageFolder
from lightning_app.data.images import Sample
from lightning_app.data.thumbnails import thumbnails
from lightning_app.errors import InputError
from lightning_app.outputs.report import categories_page
from lightning_app.outputs.report.headings import headings
from lightning_app.outputs.report.layout import layout_map
from lightning_app.outputs.report.similarity import embedding_codes, score_codes
from lightning_app.results.labels import Label
from lightning_app.vectors.rows import UnitRows
from tests.support.problems import numbered_images


def page_content(sizes):
    assignments = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    ones, labels = torch.ones(len(assignments), 4), [Label(f"c{n}") for n in range(len(sizes))]
    columns = assignments, ones[:, 0] / 2, ones[:, 0] < 0, ones[:, 0]
    run = numbered_images(ones, ones).as_run(labels, *columns)
    return categories_page.page_content(run, run)


def opened(uri):
    return Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2])))


@pytest.fixture
def limits(monkeypatch):
    for name, limit in {"MAX_IMAGES": 12, "MAX_THUMBNAILS": 8, "MAX_MAP_POINTS": 6}.items():
        monkeypatch.setattr(categories_page, name, limit)


def test_subsampling_keeps_each_categorys_first_last_and_evenly_spaced_images(limits):
    content = page_content([100, 50, 2])
    rows = np.array(content["keys"], int)
    assert rows.tolist() == [0, 1, 26, 74, 99, 100, 101, 113, 137, 149, 150, 151]
    assert rows[content["withThumbnail"]].tolist() == [0, 1, 99, 100, 101, 149, 150, 151]
    assert content["assignments"][content["onMap"]].tolist() == [0, 0, 1, 1, 2, 2]
    assert [category["size"] for category in content["categories"]] == [100, 50, 2]


def test_with_too_many_categories_the_smallest_get_no_images(limits):
    content = page_content([2] * 20)
    assert content["assignments"].tolist() == list(range(12))
    assert len(content["categories"]) == 20 and len(content["positions"]) == 6


@pytest.mark.parametrize("sizes", [[1], [2], [1, 1], [30]])
def test_few_or_identical_images_get_distinct_positions(sizes):
    positions = page_content(sizes)["positions"]
    assert len(np.unique(positions, axis=0)) == sum(sizes)
    assert ((positions >= 0) & (positions <= 1)).all()


def test_the_map_separates_categories_and_is_deterministic():
    random = np.random.default_rng(0)
    assignments = np.arange(40).repeat(15)
    centres = random.normal(size=(40, 64))
    centres[1] = centres[0] + 0.5 * centres[1]
    embeddings = np.float32(centres[assignments] + random.normal(size=(600, 64)))
    positions, similar = layout_map(embeddings, assignments)
    neighbours = KDTree(positions).query(positions, [2, 3, 4])[1]
    assert (assignments[neighbours] == assignments[:, None]).mean() > 0.9
    assert similar[:2, 0].tolist() == [1, 0]
    assert np.array_equal(layout_map(embeddings, assignments).positions, positions)


def test_headings_are_the_ancestors_with_several_children():
    senses = {"beagle": "n02088364", "dog": "n02084071", "zebra": "n02391049", "Rex's toy": ""}
    categories = [Label(*sense) for sense in senses.items()]
    assert headings(categories) == (
        [{"name": "mammal", "parent": -1}, {"name": "dog", "parent": 0}],
        [1, 1, 0, -1],
    )


def test_thumbnails_are_small_and_decoded_once(empty_cache, monkeypatch):
    Image.new("RGB", (1600, 800), "blue").save(buffer := io.BytesIO(), "JPEG")
    photo = buffer.getvalue()
    found = thumbnails(lambda _: [Sample("a", photo), Sample("gone", b"x")], ["a", "gone"])
    assert list(found) == ["a"]
    assert opened(found["a"]).size == (192, 96)
    monkeypatch.delattr(Sample, "decode")
    assert thumbnails(lambda _: [Sample("renamed", photo)], ["renamed"]) == {"renamed": found["a"]}


def test_a_file_is_read_again_only_if_it_has_changed(empty_cache, tmp_path, monkeypatch):
    def run():
        found = thumbnails(fetch, keys, tmp_path)
        pictures_in(ImageFolder(tmp_path, keys))  # As in any run, this stores the files' hashes.
        return {key: round(np.mean(opened(uri))) for key, uri in found.items()}

    def fetch(wanted):
        reads.append(list(wanted))
        return ImageFolder(tmp_path, keys).fetch(wanted)

    monkeypatch.setattr("lightning_app.data.images.sample._SETTLING_NS", 0)
    keys, reads = ["a.bmp", "b.bmp", "gone.bmp"], []
    Image.new("L", (8, 8), 0).save(tmp_path / "a.bmp")
    Image.new("L", (8, 8), 0).save(tmp_path / "b.bmp")
    assert run() == run() == {"a.bmp": 0, "b.bmp": 0}
    before = (tmp_path / "b.bmp").stat()
    while (tmp_path / "b.bmp").stat().st_ctime_ns == before.st_ctime_ns:  # The clock is coarse.
        Image.new("L", (8, 8), 255).save(tmp_path / "b.bmp")
        os.utime(tmp_path / "b.bmp", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert run() == {"a.bmp": 0, "b.bmp": 255}
    assert reads == [keys, ["gone.bmp"], ["b.bmp", "gone.bmp"]]


def test_the_error_for_a_damaged_thumbnail_cache_names_the_file(empty_cache):
    empty_cache.mkdir()
    (empty_cache / "thumbnails-v1.sqlite").write_text("not a database" * 20)
    with pytest.raises(InputError, match=r"thumbnails-v1\.sqlite.*delete that file"):
        thumbnails(lambda _: [], [])


def test_the_codes_of_similar_images_estimate_the_angle_between_them():
    angles = torch.deg2rad(torch.tensor([0.0, 30, 90, 180, 210, 270]))  # Their mean is 0.
    embeddings = torch.stack([angles.cos(), angles.sin()], 1) * torch.arange(1, 7)[:, None]
    codes = embedding_codes(UnitRows(embeddings), np.arange(6))
    differing = np.unpackbits((codes ^ codes[0]).view(np.uint8), axis=1).mean(1)
    assert (180 * differing).tolist() == pytest.approx([0, 30, 90, 180, 150, 90], abs=5)


def test_the_codes_of_a_large_collection_take_32_bytes_an_image():
    assert score_codes(csr_array((100_000, 3), dtype=np.float32)).nbytes == 32 * 100_000
