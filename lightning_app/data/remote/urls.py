"""URLs that print without their credentials, and the fsspec file systems that open them."""

import re
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import quote, unquote

from lightning_app.errors import InputError
from lightning_app.redaction import redact

# fsspec has other protocols, but some of them start programs or copy whole files to disk.
_PACKAGES = {
    **dict.fromkeys(["http", "https"], "aiohttp"),
    **dict.fromkeys(["s3", "s3a"], "s3fs"),
    **dict.fromkeys(["gs", "gcs"], "gcsfs"),
    **dict.fromkeys(["az", "abfs", "abfss"], "adlfs"),
    "hf": "huggingface-hub",
    "oss": "ossfs",
    "sftp": "paramiko",
    **dict.fromkeys(["ftp", "file", "memory"], "fsspec"),
}
_TIMEOUT_S = 60

# A forked worker must not finalise its parent's file systems, which would close their connections.
_FILE_SYSTEMS: dict[int, Any] = {}


def is_url(text: object) -> bool:
    """Return whether `text` is a string that starts with a protocol, such as `s3://`."""
    return isinstance(text, str) and bool(re.match(r"(\w+::)*[a-zA-Z][\w+.-]+://", text))


@dataclass(frozen=True)
class Url:
    """The address of a remote file or folder. Only `address` has the credentials."""

    address: str

    def __post_init__(self) -> None:
        if self.protocol not in _PACKAGES or (not self.is_http and "::" in self.address):
            raise InputError(
                f"Cannot read {self}: use one of the protocols {', '.join(_PACKAGES)}."
            )

    def __repr__(self) -> str:
        return redact(self.address)

    @property
    def protocol(self) -> str:
        return self.address.partition("://")[0].lower()

    @property
    def is_http(self) -> bool:
        return self.protocol in {"http", "https"}

    @property
    def path(self) -> PurePosixPath:
        """The host or bucket, followed by the path in it."""
        path = str(self).partition("://")[2]
        return PurePosixPath("/", unquote(path) if self.is_http else path)

    @property
    def name(self) -> str:
        return self.path.name

    def split_query(self) -> tuple[str, str]:
        """Return the address up to its query, and the query with its `?`. Only HTTP has one."""
        base, mark, query = self.address.partition("?") if self.is_http else (self.address, "", "")
        return base, mark + query

    def beside(self, name: str, levels_up: int = 0) -> "Url":
        """Return the file `name` in this file's folder or one above, never leaving its host."""
        base, query = self.split_query()
        parts = base.split("/")
        return Url("/".join([*parts[: max(len(parts) - 1 - levels_up, 3)], name]) + query)

    def file_system(self, decompress: bool = False) -> tuple[Any, str]:
        """Return this process's fsspec file system for the URL, and the path to pass to it.

        `decompress` undoes a web server's compression, as its index pages need. Files are read as
        they are stored, since offsets count the stored bytes.
        """
        import fsspec

        try:
            if self.is_http:
                settings = _http_settings() | {"auto_decompress": decompress}
                system = fsspec.filesystem("http", encoded=True, client_kwargs=settings)
                # Existing escapes stay as they are, or a signed URL would lose its signature.
                path = quote(self.address, safe="%/:?#[]@!$&'()*+,;=")
            else:
                system, path = fsspec.url_to_fs(self.address)
        except ImportError:
            package = _PACKAGES[self.protocol]
            raise InputError(f"Reading {self} needs {package}: pip install {package}") from None
        return _FILE_SYSTEMS.setdefault(id(system), system), path


def _http_settings() -> dict[str, Any]:
    """Return the arguments of aiohttp's session, whose default ends any transfer at 5 minutes."""
    from aiohttp import ClientTimeout

    return {
        "timeout": ClientTimeout(total=None, sock_connect=_TIMEOUT_S, sock_read=_TIMEOUT_S),
        "trust_env": True,  # proxies and ~/.netrc
        "headers": {"Accept-Encoding": "identity"},
        "requote_redirect_url": False,
    }
