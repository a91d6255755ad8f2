"""Files on servers and object stores, streamed through fsspec."""

from lightning_app.data.remote.file import RemoteFile
from lightning_app.data.remote.listing import expand_url
from lightning_app.data.remote.retries import UnavailableInputError
from lightning_app.data.remote.urls import Url, is_url

__all__ = ["RemoteFile", "UnavailableInputError", "Url", "expand_url", "is_url"]
