"""Writing files so that they appear whole or not at all."""

import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def write_whole(path: Path, content: bytes) -> None:
    """Write `content` beside `path`, then rename it into place."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def staged(folder: Path, last: str) -> Iterator[Path]:
    """Yield an empty folder, whose files move into `folder` if the block succeeds.

    The file named `last` marks the set as whole: it is removed first and arrives last.
    """
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as stage:
            yield Path(stage)
            (folder / last).unlink(missing_ok=True)
            for path in sorted(Path(stage).iterdir(), key=lambda path: path.name == last):
                path.replace(folder / path.name)
    finally:
        if is_new and not any(folder.iterdir()):
            folder.rmdir()
