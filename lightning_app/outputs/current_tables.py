"""A discovery's tables with its latest decisions, for the commands that only read them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from lightning_app.outputs.run_folder import RunFolder
from lightning_app.outputs.run_tables import write_tables


@contextmanager
def current_tables(path: Path) -> Iterator[Path]:
    """Yield a run's folder or, if its tables lack a decision, a temporary one with new tables.

    The run is not changed, since it may be read-only, and a rewrite would restore deleted rows.
    """
    folder = RunFolder(path)
    is_discovery = folder.last_pictures() and folder.state.command == "discover"
    if not is_discovery or folder.state.in_tables == len(folder.decisions()):
        yield path
        return
    with TemporaryDirectory() as temporary:
        write_tables(Path(temporary), folder.listed())
        yield Path(temporary)
