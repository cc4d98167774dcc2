"""The model file: an uncompressed zip of one JSON manifest and ``.npy`` arrays, with no pickle.

The manifest holds a marker, the format version, the state with null in place of each array, and
the path to each of those nulls. Every array starts on a 64-byte boundary of the file, so a file is
read or mapped once and its arrays are views. Each member's CRC is checked on opening.
"""

import io
import json
import math
import mmap
import os
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Mapping
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from nearkin import __version__
from nearkin._utils.stored import State
from nearkin.files.atomic import atomic_write

FORMAT_VERSION = 2
MOST_MANIFEST_BYTES = 2**30

_MARKER = "nearkin model"
_MANIFEST = "nearkin.json"
_ALIGNMENT = 64
_LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and the extra field
_OPENING = _LOCAL_HEADER.size + len(_MANIFEST)
_ZIP64_EXTRA = 20
_PADDING = struct.Struct("<HH")  # an extra field's tag and length
_PADDING_TAG = 0xD935  # the one that Android's zipalign uses
_MOST_NPY_HEADER = 2**16
_DAMAGE = (
    *(zipfile.BadZipFile, NotImplementedError, struct.error, tokenize.TokenError),
    *(ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError),
)


class ModelFileError(ValueError):
    """A model file is damaged, foreign, too new or too large."""


def write_archive(path: str | os.PathLike[str], state: State) -> None:
    """Write nested dicts and lists of JSON values and NumPy arrays, atomically.

    Tuples come back as lists, and NumPy's scalars as Python's. An array of objects may hold JSON
    values only. An array that appears twice is stored once.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_archive(f"{folder}/m.nearkin", {"k": 5, "rows": [np.arange(3)]})
    ...     read_archive(f"{folder}/m.nearkin")
    {'k': 5, 'rows': [array([0, 1, 2])]}
    """
    arrays: dict[int, tuple[str, NDArray[Any]]] = {}
    locations: list[dict[str, Any]] = []

    def plain(value: Any, keys: list[str | int]) -> Any:
        if isinstance(value, np.ndarray) and value.dtype.hasobject:
            locations.append({"path": keys, "shape": value.shape})
            return plain(value.ravel().tolist(), keys)
        if isinstance(value, np.ndarray):
            member, _ = arrays.setdefault(id(value), (f"{len(arrays)}.npy", value))
            locations.append({"path": keys, "member": member})
            return None
        if isinstance(value, dict) and all(isinstance(key, str) for key in value):
            return {key: plain(item, [*keys, key]) for key, item in value.items()}
        if isinstance(value, list | tuple):
            if set(map(type, value)) <= {str, int, float, bool, type(None)}:
                return value
            return [plain(item, [*keys, at]) for at, item in enumerate(value)]
        if isinstance(value, np.bool_ | np.integer | np.floating):
            return value.item()
        if value is None or isinstance(value, str | int | float):
            return value
        raise TypeError(
            f"A model file holds only numbers, text and arrays, in lists and in dicts with text "
            f"keys, but {'.'.join(map(str, keys))} is a {type(value).__name__}."
        )

    content = {"marker": _MARKER, "version": FORMAT_VERSION, "written_by": __version__}
    manifest = json.dumps({**content, "state": plain(state, []), "arrays": locations}).encode()
    _check_manifest_size(len(manifest), path)
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_MANIFEST), manifest)
        for member, array in arrays.values():
            info = zipfile.ZipInfo(member)
            headers = _LOCAL_HEADER.size + len(member) + _PADDING.size + _ZIP64_EXTRA
            padding = -(archive.start_dir + headers) % _ALIGNMENT
            info.extra = _PADDING.pack(_PADDING_TAG, padding) + bytes(padding)
            with archive.open(info, "w", force_zip64=True) as stream:
                npy.write_array(stream, array, version=(2, 0), allow_pickle=False)


def read_archive(
    path: str | os.PathLike[str],
    mapped: bool = False,
    upgrades: Mapping[int, Callable[[State], State]] | None = None,
) -> State:
    """Return the state that :func:`write_archive` wrote, or raise ``ModelFileError``.

    The arrays are writable, and independent of the file. With ``mapped`` they are read-only views
    of it, which processes share, and the file must not be changed while they are in use.
    ``upgrades`` gives, for each older format version, the function that converts it to the next.
    """
    try:
        with open(path, "rb") as opened:
            file = opened if opened.seekable() else io.BytesIO(opened.read())
            if not _is_marked(opening := file.read(_OPENING)):
                raise ModelFileError(
                    f"{os.fspath(path)!r} is not a nearkin model file"
                    f"{'' if opening else ': it is empty'}. Make one with `nearkin fit` or "
                    "`model.save`."
                )
            with zipfile.ZipFile(file) as archive:
                members = {info.filename: info for info in archive.infolist()}
            content = _map(file) if mapped else _read(file)
        version, state = _contents(content, members, path)
        for older in range(version, FORMAT_VERSION):
            state = (upgrades or {})[older](state)
        return state
    except ModelFileError:
        raise
    except _DAMAGE as error:
        raise ModelFileError(
            f"The model file {os.fspath(path)!r} is damaged or incomplete ({error}). "
            "Copy it again, or fit the model again."
        ) from error


def is_archive(path: str | os.PathLike[str]) -> bool:
    """Say whether a path is that of a file which begins as a model file does."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return _is_marked(file.read(_OPENING))


def _is_marked(opening: bytes) -> bool:
    return opening.startswith(b"PK") and opening.endswith(_MANIFEST.encode())


def _map(file: BinaryIO) -> NDArray[np.uint8]:
    return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)


def _read(file: io.BufferedIOBase) -> NDArray[np.uint8]:
    """Read the whole file straight into aligned memory, with no second copy."""
    size = file.seek(0, os.SEEK_END)
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    content = memory[-memory.ctypes.data % _ALIGNMENT :][:size]
    file.seek(0)
    return content[: file.readinto(content.data)]


def _contents(
    content: NDArray[np.uint8], members: dict[str, zipfile.ZipInfo], path: str | os.PathLike[str]
) -> tuple[int, State]:
    """Return the format version, and the state with its arrays put back."""
    _check_manifest_size(members[_MANIFEST].file_size, path)
    if sum(info.file_size for info in members.values()) > len(content):
        raise ValueError("its members claim more bytes than it has")
    manifest = json.loads(_member(content, members.pop(_MANIFEST)).tobytes())
    if manifest["marker"] != _MARKER:
        raise ValueError("its marker is wrong")
    if manifest["version"] > FORMAT_VERSION:
        raise ModelFileError(
            f"The model file {os.fspath(path)!r} has format version {manifest['version']}, and "
            f"nearkin {__version__} reads up to {FORMAT_VERSION}. Upgrade nearkin to open it."
        )
    arrays = {name: _array(_member(content, info)) for name, info in members.items()}
    for location in manifest["arrays"]:
        *parents, key = location["path"]
        holder = manifest["state"]
        for parent in parents:
            holder = holder[parent]
        if "member" in location:
            holder[key] = arrays[location["member"]]
        else:
            holder[key] = np.fromiter(holder[key], object).reshape(location["shape"])
    return manifest["version"], dict(manifest["state"])


def _member(content: NDArray[np.uint8], info: zipfile.ZipInfo) -> NDArray[np.uint8]:
    start = info.header_offset + _LOCAL_HEADER.size
    start += sum(_LOCAL_HEADER.unpack_from(content.data, info.header_offset))
    member = content[start : start + info.file_size]
    if len(member) != info.file_size or zlib.crc32(member.data) != info.CRC:
        raise ValueError(f"{info.filename!r} fails its checksum")
    return member


def _array(member: NDArray[np.uint8]) -> NDArray[Any]:
    header = io.BytesIO(member[:_MOST_NPY_HEADER].data)
    npy.read_magic(header)
    shape, by_column, dtype = npy.read_array_header_2_0(header)
    data = member[header.tell() :]
    if dtype.hasobject or len(data) != math.prod(shape) * dtype.itemsize:
        raise ValueError("an array does not match its header")
    return np.ndarray(shape, dtype, data, order="F" if by_column else "C")


def _check_manifest_size(size: int, path: str | os.PathLike[str]) -> None:
    if size > MOST_MANIFEST_BYTES:
        raise ModelFileError(
            f"The model file {os.fspath(path)!r} has {size:,} bytes of names, categories and "
            f"settings, and the limit is {MOST_MANIFEST_BYTES:,}."
        )
