"""Files on servers and object stores, streamed through fsspec."""

from lightning_app.data.remote.file import RemoteFile
from lightning_app.data.remote.retries import UnavailableInputError, with_retries
from lightning_app.data.remote.urls import Url, is_url

__all__ = ["RemoteFile", "UnavailableInputError", "Url", "is_url", "with_retries"]
