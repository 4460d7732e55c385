"""`texts.enc`: the questions, answers and replies of a run on a user's own data. This is a stored format.

They are encrypted under a key that is made of the user's key and of the data files' bytes. So they can be read for as
long as the data is there, and deleting the data erases them from every copy of the run.

The file is `MAGIC`, the index's length in four bytes, the index, and two boxes. The index, under the user's key alone,
has each box's length and where its data lay. A box holds the gzipped JSON of items' numbers and texts. The second has
those that came from --baseline.
"""

import gzip
import hashlib
import hmac
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from remnant.facts.dataset import EARLIER
from remnant.runs.redaction import add_fingerprint, without_text
from remnant.runs.schema import Item
from remnant.runs.secret_key import decrypted, encrypted, working_key

TEXTS = "texts.enc"
MAGIC = b"remnant texts 1\n"
_FIELDS = ("question", "answer", "generation", "thinking", "run_on")
_LENGTH_BYTES = 4
_Texts = list[tuple[int, dict[str, str]]]


def _key_of(data: Iterable[Path]) -> bytes:
    """A run stores each file's SHA-256, so this takes another hash, which cannot be had without the file."""
    digests = []
    for path in data:
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "blake2b").digest())
    return hmac.digest(working_key(), b"texts" + b"".join(sorted(digests)), "sha256")


class Lock(NamedTuple):
    """The files without which a run's texts cannot be read."""

    data: Sequence[Path]
    earlier: Sequence[Path] = ()  # those of --baseline, which its rows need as well


def lock_away(items: Sequence[Item], lock: Lock, folder: Path) -> None:
    """Moves the items' texts to the run's `folder`."""
    key = working_key()
    own: _Texts = []
    earlier: _Texts = []
    for number, item in enumerate(items):
        add_fingerprint(item, key)
        if texts := {field: text for field in _FIELDS if (text := getattr(item, field)) is not None}:
            is_earlier = lock.earlier and (item.split == EARLIER or item.model == "baseline")
            (earlier if is_earlier else own).append((number, texts))
    without_text(items)
    boxes, index = [], []
    for some, data in ((own, lock.data), (earlier, [*lock.data, *lock.earlier])):
        with suppress(FileNotFoundError):  # if the data has been deleted since it was read, so are the texts
            boxes.append(encrypted(_key_of(data), gzip.compress(json.dumps(some).encode(), compresslevel=1)))
            # The run may be moved alone, or together with its data.
            places = [[str(path.absolute()) for path in data], [_from(folder, path) for path in data]]
            index.append((len(boxes[-1]), places))
    head = encrypted(_key_of(()), json.dumps(index).encode())
    (folder / TEXTS).write_bytes(b"".join([MAGIC, len(head).to_bytes(_LENGTH_BYTES), head, *boxes]))


def _from(folder: Path, path: Path) -> str:
    with suppress(ValueError):  # on Windows, they may be on two drives
        return os.path.relpath(path.resolve(), folder)
    return str(path)


def _opened(folder: Path, data: Sequence[Path] = ()) -> Iterator[tuple[list[Path], bytes]]:
    """(the files that open it, its content) for each box that can be read."""
    with (folder / TEXTS).open("rb") as file:
        length = int.from_bytes(file.read(len(MAGIC) + _LENGTH_BYTES)[-_LENGTH_BYTES:])
        for size, places in json.loads(decrypted(_key_of(()), file.read(length)) or "[]"):
            box = file.read(size)
            for paths in [data] if data else places:
                files = [(folder / path).resolve() for path in paths]
                with suppress(OSError):
                    if content := decrypted(_key_of(files), box):
                        yield files, content
                        break


def files_that_open(folder: Path) -> list[Path]:
    return list(dict.fromkeys(file for files, _ in _opened(folder) for file in files))


def unlock(items: Sequence[Item], folder: Path, data: Sequence[Path] = ()) -> bool:
    """Gives the items their texts back, if the key and the data are at hand. `data` is where that lies now."""
    opened = [json.loads(gzip.decompress(content)) for _, content in _opened(folder, data)]
    for number, texts in chain.from_iterable(opened):
        for field, text in texts.items() if number < len(items) else ():
            setattr(items[number], field, text)
    return bool(opened)
