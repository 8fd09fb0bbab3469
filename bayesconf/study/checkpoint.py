"""A directory of finished blocks, from which a study resumes."""

import io
import json
import os
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bayesconf.errors import InputError, StorageError
from bayesconf.results.files import UNFINISHED, write_atomically
from bayesconf.study.fingerprint import changes
from bayesconf.study.verdicts import Verdicts

_MANIFEST = "study.json"
_BLOCK = re.compile(r"scenario-(\d+)-units-(\d+)-(\d+)\.npz")


class Checkpoint:
    """Reading changes nothing; `claim` must pass before anything is written."""

    def __init__(self, directory: Any) -> None:
        if not isinstance(directory, str | os.PathLike) or not os.fspath(directory):
            raise InputError(f"checkpoint must be the path of a directory; got {directory!r}.")
        self._directory = Path(directory).expanduser()
        self._name = repr(os.fspath(directory))
        self._blocks: dict[int, list[tuple[int, int]]] = defaultdict(list)
        try:
            names = os.listdir(self._directory) if self._directory.exists() else []
        except OSError as error:
            raise InputError(
                f"The checkpoint {self._name} cannot be read as a directory ({error.strerror})."
            ) from None
        self._manifest = self._read_manifest(names)
        for match in filter(None, map(_BLOCK.fullmatch, names)):
            scenario, start, stop = map(int, match.groups())
            self._blocks[scenario].append((start, stop))

    def _read_manifest(self, names: list[str]) -> dict[str, Any] | None:
        if all(name.startswith(".") or name.endswith(UNFINISHED) for name in names):
            return None
        try:
            manifest = json.loads((self._directory / _MANIFEST).read_text(encoding="utf-8"))
            return dict(manifest, seed=int(manifest["seed"]))
        except (OSError, ValueError, KeyError, TypeError):
            raise InputError(
                f"The directory {self._name} holds files, but no readable {_MANIFEST} of a study. "
                "Nothing was changed. Give checkpoint= a new or empty directory."
            ) from None

    @property
    def seed(self) -> int | None:
        """The seed of the study that is here, if one is."""
        return None if self._manifest is None else int(self._manifest["seed"])

    def claim(self, fingerprint: dict[str, Any]) -> None:
        """Start a study here, or make sure that it is the one that is here."""
        if self._manifest is None:
            self._write(_MANIFEST, json.dumps(fingerprint).encode())
        elif changed := changes(self._manifest, fingerprint):
            raise InputError(
                f"The checkpoint {self._name} holds a study with a different {changed[0]}. "
                "Nothing was changed. Repeat the original call, or give another directory."
            )

    def blocks(self, scenario: int) -> Iterator[tuple[int, Verdicts]]:
        """Each intact block with its first unit. A damaged one is left to be fitted again."""
        for start, stop in sorted(self._blocks[scenario]):
            try:
                content = (self._directory / _file(scenario, start, stop)).read_bytes()
                # Reading checks the archive's checksums.
                with np.load(io.BytesIO(content), allow_pickle=False) as archive:
                    found = dict(archive)
            except (OSError, ValueError, EOFError, zipfile.BadZipFile):
                continue
            if found and all(len(values) == stop - start for values in found.values()):
                yield start, found

    def add(self, scenario: int, start: int, found: Verdicts) -> None:
        buffer = io.BytesIO()
        np.savez(buffer, **found)  # type: ignore[arg-type]
        self._write(_file(scenario, start, start + len(found["score"])), buffer.getvalue())

    def _write(self, name: str, content: bytes) -> None:
        try:
            self._directory.mkdir(parents=True, exist_ok=True)
            write_atomically(self._directory / name, content)
        except OSError as error:
            raise StorageError(
                f"The checkpoint {self._name} cannot be written ({error.strerror}). The blocks in "
                "it are intact: put that right, and the same call resumes."
            ) from error


def _file(scenario: int, start: int, stop: int) -> str:
    return f"scenario-{scenario:05}-units-{start:09}-{stop:09}.npz"
