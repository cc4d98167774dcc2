"""The one way that an output file is made: whole, or not at all."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a binary file that takes the name ``path`` only if the block ends without an error.

    Until then a file of that name is untouched, and whoever has it open or mapped keeps the old
    content. The new file inherits its permissions. A device or a pipe is written directly.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     with atomic_write(Path(folder, "note.txt")) as file:
    ...         _ = file.write(b"whole")
    ...     os.listdir(folder)
    ['note.txt']
    """
    if Path(path).exists() and not Path(path).is_file():
        with open(path, "wb") as file:
            yield file
        return
    final = Path(path).resolve()
    if final.exists() and not os.access(final, os.W_OK):
        raise PermissionError(errno.EACCES, "The file is write-protected", os.fspath(path))
    draft = final.with_name(f".{final.name[:50]}.{os.urandom(4).hex()}.part")
    try:
        with open(draft, "xb") as file:
            if final.exists():
                shutil.copymode(final, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, final)
    except OSError as error:
        if error.errno and error.filename in (None, str(draft)):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
    finally:
        if draft.exists():
            draft.unlink()
