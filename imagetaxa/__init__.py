"""Discover, name and tag what is in images that nobody has labelled."""

from lightning_app import __all__ as __all__
from lightning_app.api import *  # noqa: F403
from lightning_app.errors import InputError as InputError
from lightning_app.version import __version__ as __version__
