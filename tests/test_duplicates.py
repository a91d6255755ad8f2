"""The duplicate search: its neighbours, its groups, and the check by pixels."""

import io

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw
from skimage import data

from lightning_app.curation import duplicates
from lightning_app.curation.alignment import are_same_photo, thumbnail
from lightning_app.curation.duplicates import find_duplicates
from lightning_app.data.listed import Listed
from lightning_app.vectors import neighbours
from lightning_app.vectors.rows import UnitRows


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture(params=["exact", "index"])
def either_search(request, monkeypatch):
    if request.param == "index":
        monkeypatch.setattr(neighbours, "_MAX_EXACT_ROWS", 0)


@pytest.fixture(scope="module")
def photo():
    return Image.fromarray(data.astronaut()).resize((300, 240))


def units(n):
    return F.normalize(torch.randn(n, 128))


def near(vectors, distance):
    """Unit vectors at about this cosine distance from each of `vectors`."""
    return F.normalize(vectors + ((1 - distance) ** -2 - 1) ** 0.5 * units(len(vectors)))


def at_angles(degrees):
    radians = torch.tensor(degrees).deg2rad()
    return torch.stack([radians.cos(), radians.sin()], 1)


def jpeg(image, quality=90):
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return file.getvalue()


def same_photo(first, second):
    a, b = (torch.tensor(thumbnail(image))[None] for image in (first, second))
    forwards, backwards = are_same_photo(torch.cat([a, b]), torch.cat([b, a])).tolist()
    assert forwards == backwards
    return forwards


def next_frame(photo):
    """The same scene from a tripod, after the subject's head has moved."""
    frame = photo.copy()
    frame.paste(photo.crop((90, 20, 170, 100)), (100, 20))
    return frame


def test_neighbours_equal_a_naive_search():
    first, second = 3 * torch.randn(1100, 8), torch.randn(1100, 5)
    cosines = (F.normalize(view) @ F.normalize(view).T for view in (first, second))
    expected = (1 - sum(cosines) / 2).fill_diagonal_(9).topk(3, largest=False)
    rows, distances = neighbours.nearest_neighbours([UnitRows(first), UnitRows(second)], 3)
    torch.testing.assert_close(distances, expected.values)
    assert (rows == expected.indices).float().mean() > 0.999  # Rounding may swap a tie.


@pytest.mark.parametrize(("cell_rows", "recall"), [(1500, 0.99), (400, 0.8)])
def test_the_index_finds_most_neighbours_and_the_same_ones_every_time(
    monkeypatch, cell_rows, recall
):
    views = [UnitRows(torch.randn(1500, 8) @ torch.randn(8, 64) + 5)]
    exact, _ = neighbours.nearest_neighbours(views, 1)
    monkeypatch.setattr(neighbours, "_MAX_EXACT_ROWS", 0)
    monkeypatch.setattr(neighbours, "CHUNK_ROWS", 1499)
    monkeypatch.setattr(neighbours, "_CELL_ROWS", cell_rows)
    rows, _ = neighbours.nearest_neighbours(views, 10)
    assert (rows[:, :1] == exact).float().mean() > recall
    assert rows.equal(neighbours.nearest_neighbours(views, 10)[0])


def test_scores_are_the_similarity_to_the_nearest_copy_averaged_over_the_models():
    groups, scores = find_duplicates(at_angles([90.0, 0, 6, 90]), at_angles([170.0, 0, 10, 170]))
    similarity = np.cos(np.deg2rad([6, 10])).mean()
    assert groups.tolist() == [0, 1, 1, 0]
    np.testing.assert_allclose(scores, [1, similarity, similarity, 1], atol=1e-6)


@pytest.mark.parametrize("n", [0, 1, 2, 5, 200])
def test_different_images_are_not_copies(n, either_search):
    groups, scores = find_duplicates(units(n).half(), units(n).half())
    assert groups.tolist() == list(range(n))
    assert scores.tolist() == [0] * n


@pytest.mark.parametrize("n", [2, 5, 200])
@pytest.mark.parametrize("copies", [1, 4])
def test_every_image_is_copied(n, copies, either_search):
    photos = units(n)
    images = torch.cat([photos, near(photos.repeat(copies, 1), 0.02)])
    lengths = 1 + 20 * torch.rand(len(images), 1)
    assert find_duplicates((images * lengths).half()).groups.tolist() == [*range(n)] * (copies + 1)


@pytest.mark.parametrize("others", [0, 20])
def test_fifty_identical_files(others, either_search):
    groups, scores = find_duplicates(torch.cat([units(others), units(1).repeat(50, 1)]).half())
    assert groups.tolist() == [*range(others)] + [others] * 50
    assert scores.tolist() == [0] * others + [1] * 50


def test_more_copies_than_neighbours_make_one_group(either_search):
    photos = units(30)
    images = torch.cat([photos, near(photos[[7] * 60], 0.004), photos[[7] * 50]])
    assert find_duplicates(images).groups.tolist() == [*range(30)] + [7] * 110


@pytest.mark.parametrize("n", [5, 100])
def test_images_of_one_species_are_not_copies_though_a_copy_can_be_as_far(n, either_search):
    species, others = near(units(1).repeat(n, 1), 0.03), units(1)
    assert find_duplicates(species).groups.tolist() == list(range(n))
    images = torch.cat([others, near(others, 0.055), units(n)])
    assert find_duplicates(images).groups.tolist() == [0, 0, *range(2, n + 2)]


def test_the_frames_of_a_slow_pan_are_not_one_image():
    degrees = np.arange(0.0, 180)
    groups = find_duplicates(at_angles(degrees.tolist())).groups
    assert (groups != np.arange(180)).any()
    assert (degrees - degrees[groups]).max() < 45


def test_the_groups_do_not_depend_on_the_order_of_the_images():
    photos, origins = units(40), torch.randint(40, (100,))
    images = near(photos[origins], 0.01)
    for _ in range(5):
        order = torch.randperm(100)
        shuffled = origins[order].tolist()
        assert find_duplicates(images[order]).groups.tolist() == list(map(shuffled.index, shuffled))


def test_edited_copies_match_by_their_pixels(photo):
    chance = np.random.default_rng(0)
    for _ in range(12):
        left, top, right, bottom = chance.uniform(0, 0.1, 4) * (300, 240, 300, 240)
        copy = photo.crop((left, top, 300 - right, 240 - bottom))
        copy = copy.resize(chance.integers(100, 500, 2).tolist())
        assert same_photo(photo, Image.open(io.BytesIO(jpeg(copy, int(chance.integers(30, 90))))))


def test_other_pictures_do_not_match_by_their_pixels(photo):
    assert not same_photo(photo, next_frame(photo))
    assert not same_photo(photo, Image.merge("RGB", photo.split()[::-1]))
    assert not same_photo(photo, photo.crop((75, 60, 225, 180)))
    assert not same_photo(photo, Image.fromarray(data.coffee()))
    dark = [image.point(lambda value: value // 20) for image in (photo, photo.rotate(180))]
    assert not same_photo(*dark)


def test_blank_images_match_only_in_the_same_colour():
    white = Image.new("RGB", (90, 60), "white")
    assert same_photo(white, white.resize((1, 1)))
    assert not same_photo(white, Image.new("RGB", (90, 60), "silver"))


def test_pages_of_different_text_do_not_match():
    chance, pages = np.random.default_rng(0), [Image.new("RGB", (300, 400), "white") for _ in "ab"]
    for page in pages:
        lines = ("".join(chance.choice(list("etaoinshr  "), 55)) for _ in range(24))
        ImageDraw.Draw(page).text((20, 20), "\n".join(lines), "black")
    assert not same_photo(*pages)
    assert same_photo(pages[0], pages[0].resize((200, 266)))


def test_pixels_reject_a_burst_and_accept_a_copy_whose_embedding_is_further(photo):
    files = {
        "cat": jpeg(Image.fromarray(data.chelsea())),
        "cat again": jpeg(Image.fromarray(data.chelsea())),
        "photo": jpeg(photo),
        "burst": jpeg(next_frame(photo)),
        "small": jpeg(photo.crop((20, 0, 300, 220)).resize((110, 90)), 40),
        "damaged since": b"no image",
    }
    cat, original = units(2).split(1)
    images = torch.cat([cat, cat, original, *(near(original, d) for d in (0.01, 0.2, 0.01))])
    assert find_duplicates(images).groups.tolist() == [0, 0, 2, 2, 4, 2]
    groups, scores = find_duplicates(images, None, Listed(files), list(files))
    assert groups.tolist() == [0, 0, 2, 3, 2, 5]
    np.testing.assert_allclose(scores, [1, 1, 0.8, 0, 0.8, 0], atol=0.04)


def test_no_image_is_read_if_none_is_near_another():
    keys = list("abcdefghijklmnop")
    assert find_duplicates(units(16), None, Listed({}), keys).groups.tolist() == list(range(16))
    with pytest.raises(ValueError, match="a key for each of 3 rows"):
        find_duplicates(units(3), None, Listed({}))


@pytest.mark.parametrize(("checks", "found"), [(1, False), (100, True)])
def test_a_small_collection_has_even_its_furthest_neighbours_checked(
    checks, found, photo, monkeypatch
):
    monkeypatch.setattr(duplicates, "_MIN_CHECKS", checks)
    files = {"photo": jpeg(photo), "burst": jpeg(next_frame(photo)), "copy": jpeg(photo, 30)}
    groups, _ = find_duplicates(at_angles([0.0, 15, 30]), None, Listed(files), list(files))
    assert groups.tolist() == [0, 1, 0 if found else 2]
