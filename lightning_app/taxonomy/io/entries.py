"""What the parsers of tree and vocabulary files share: a tag and the header words."""

import logging
import re
from pathlib import Path
from typing import NamedTuple

from lightning_app.errors import LineError
from lightning_app.taxonomy.io.json_format import MAX_NAME_LENGTH

log = logging.getLogger(__name__)

HEADERS = re.compile(r"((tag|class) )?names?|(tag|label|keyword)s?|class(es)?|categor(y|ies)", re.I)
NAME_HEADERS = re.compile(
    rf"{HEADERS.pattern}|(class|label|category|common|display|tag)[ _]?names?|species|vocabulary",
    re.IGNORECASE,
)
COMMENT = re.compile(r"\s*(#|//)(\s|$)")  # "#sunset" is a tag.
MAX_TITLE_ROWS = 5  # rows allowed above a header


class Entry(NamedTuple):
    """A tag as read from a file. The fields after `line` match those of the JSON format."""

    line: int
    name: str
    parent: str = ""
    definition: str = ""
    synset: str | None = None
    aliases: tuple[str, ...] = ()

    def check_name(self) -> None:
        """Raise LineError if the name is too long or has control characters."""
        if len(self.name) > MAX_NAME_LENGTH:
            problem = f"the name has over {MAX_NAME_LENGTH} characters: shorten it."
            raise LineError(self.line, problem)
        if re.search(r"[\0-\x1f\x7f]", self.name):
            problem = "the name contains a tab, a line break or a control character: remove it."
            raise LineError(self.line, problem)


def warn(path: Path, message: str) -> None:
    """Tell the user how a file was read, where another reading was possible."""
    log.warning("%s: %s", path, message)
