"""Remove the credentials of URLs from whatever is shown, logged or saved."""

import logging
import re
from pathlib import PurePath
from typing import Any

# A URL that was taken for a path has lost one slash, and on Windows has a backslash.
_START = r"(?P<start>://|\b(?:https?|s3a?|gc?s|az|abfss?|hf|oss|s?ftp):[/\\](?!/))"
_NOT_A_PORT = r"(?!\d+(?:[/\\?\s]|$))"  # `host:80/a@b.tar` has no user.
_PASSWORD = r"[^\s@]*@|[^/\n@]*@"  # It may hold an unescaped slash, or else a space.
_USER = re.compile(
    rf"{_START}(?:[^/\\:@\[\s]*:{_NOT_A_PORT}(?:{_PASSWORD})(?:[^/\\@\s]*@)*|[^/\\?\s]*@)",
    re.IGNORECASE,
)
_TO_THE_END = r"""[^\s"]*[^\s"':,.)\]]"""  # of the URL, without the punctuation after it
_WEB_QUERY = re.compile(rf"(?P<start>\bhttps?:[/\\][^?#\s]*+)[?#]{_TO_THE_END}", re.IGNORECASE)
# In an object store's URL, a lone `?` is a wildcard. Any URL's path may hold spaces.
_PARAMETERS = re.compile(rf"[?&][\w.%-]+={_TO_THE_END}")


def redact(value: Any) -> Any:
    """Return a value without the user, password and query of any URL in it.

    A query is removed whole, since any of its parameters may be a token or a signature.

    Args:
        value: A text, a path, or lists, tuples and dicts of them. Any other value is kept.
    """
    if isinstance(value, str):
        return "\n".join(map(_redact_line, value.split("\n")))
    if isinstance(value, PurePath):
        return type(value)(redact(str(value)))
    if isinstance(value, dict):
        return {redact(key): redact(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(redact, value))
    return value


def _redact_line(line: str) -> str:
    if not (url := re.search(_START, line, re.IGNORECASE)):
        return line
    line = _WEB_QUERY.sub(r"\g<start>", _USER.sub(r"\g<start>", line))
    return line[: url.end()] + _PARAMETERS.sub("", line[url.end() :])


class RedactingFormatter(logging.Formatter):
    """Formats log records, tracebacks included, without credentials."""

    def format(self, record: logging.LogRecord) -> str:
        return redact(super().format(record))
