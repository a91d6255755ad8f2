"""What the parsers of tree and vocabulary files share: a line, a tag and the header words."""

import logging
import re
from pathlib import Path
from typing import NamedTuple

log = logging.getLogger(__name__)

HEADERS = re.compile(r"((tag|class) )?names?|(tag|label|keyword)s?|class(es)?|categor(y|ies)", re.I)
NAME_HEADERS = re.compile(
    rf"{HEADERS.pattern}|(class|label|category|common|display|tag)[ _]?names?|species|vocabulary",
    re.IGNORECASE,
)
COMMENT = re.compile(r"\s*(#|//)(\s|$)")  # "#sunset" is a tag.
MAX_TITLE_ROWS = 5  # rows allowed above a header


class Line(NamedTuple):
    """A non-blank line of text, with its indentation set apart."""

    number: int
    indent: str
    text: str


class Entry(NamedTuple):
    """A tag as read from a file. The fields after `line` match those of the JSON format."""

    line: int
    name: str
    parent: str = ""
    definition: str = ""
    synset: str | None = None
    aliases: tuple[str, ...] = ()


def warn(path: Path, message: str) -> None:
    """Tell the user how a file was read, where another reading was possible."""
    log.warning("%s: %s", path, message)
