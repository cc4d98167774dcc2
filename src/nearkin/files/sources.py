"""Get at a file's bytes, whether it is plain, packed or a pipe.

Readers go back over what they have read, so pipes and gzip streams are first copied to a nameless
temporary file. Memory stays flat, and a stream that ends early fails before any row is used.
"""

import gzip
import os
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO

from nearkin._utils.errors import Message, Setting, notify
from nearkin.files.options import TableFileError, check_unpacked, unknown_format

_CHUNK = 2**20
_SAMPLE_BYTES = 2**17
_ENCODINGS = (
    *("utf-8", "utf-16", "cp1250", "cp1251", "cp1252", "cp1253", "cp1254"),
    *("gb18030", "cp932", "cp949"),
)


@contextmanager
def open_bytes(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Open a path, or standard input for ``-``, as an unpacked file that can seek."""
    with ExitStack() as stack:
        piped = os.fspath(path) == "-"
        file: IO[bytes] = sys.stdin.buffer if piped else stack.enter_context(open(path, "rb"))
        if piped or not file.seekable():
            stream, file = file, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stream, file)
        if magic_bytes(file).startswith(b"\x1f\x8b"):
            packed, file = file, stack.enter_context(tempfile.TemporaryFile())
            _unpack(packed, file)
        file.seek(0)
        yield file


def magic_bytes(file: IO[bytes]) -> bytes:
    """Return the first bytes, by which formats are told apart, and go back to the start."""
    file.seek(0)
    first = file.read(8)
    file.seek(0)
    return first


def size(file: IO[bytes]) -> int:
    """Return the file's length in bytes."""
    return os.fstat(file.fileno()).st_size


def encoding(file: IO[bytes]) -> str:
    """Detect a text file's encoding, from its first stretch that is not plain ASCII."""
    file.seek(0)
    while (sample := file.read(_SAMPLE_BYTES) + file.readline(_SAMPLE_BYTES // 2)).isascii():
        if not sample:
            return "utf-8"
    import chardet

    name = chardet.detect(sample, include_encodings=_ENCODINGS, compat_names=False)["encoding"]
    if name is None:
        raise unknown_format()
    if not name.startswith("utf"):
        word = re.search(r"\w{0,20}[^\0-\x7f]\w{0,20}", sample.decode(name, "replace"))
        choice = (
            f"The file is not Unicode, and is read as {name}. If {word and word[0]!r} is "
            "misspelt, name the right encoding with "
        )
        notify(Message(choice, Setting("encoding"), ", such as cp1252 for Western Europe."))
    return name


def _unpack(packed: IO[bytes], file: IO[bytes]) -> None:
    try:
        with gzip.open(packed) as stream:
            while chunk := stream.read(_CHUNK):
                file.write(chunk)
                check_unpacked(file.tell(), size(packed))
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise TableFileError(f"is a damaged or incomplete gzip file ({error}).") from error
