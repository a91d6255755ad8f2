"""One small photo, and its encodings in every format."""

from importlib.resources import files

import pytest
from PIL import Image

from tests.support.photo_forms import colour_forms, grey_forms


@pytest.fixture(scope="module")
def photo():
    return Image.open(files("skimage") / "data" / "coffee.png").resize((96, 64))


@pytest.fixture(scope="module")
def forms(photo):
    return colour_forms(photo) | grey_forms(photo)
