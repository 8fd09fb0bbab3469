"""Write files so that an interruption never leaves half of one."""

import os
import uuid
from pathlib import Path

#: The ending of a file that is still being written.
UNFINISHED = ".unfinished"


def write_atomically(path: Path, content: bytes | memoryview) -> None:
    """Give ``path`` all of the content, or leave it as it was."""
    draft = path.with_name(f".{uuid.uuid4().hex}{UNFINISHED}")
    try:
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


class Saveable:
    """A result that can be kept in a file."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a NetCDF file that `bayesconf.load` opens without the model."""
        from bayesconf.results.storage import save

        save(self, path)
