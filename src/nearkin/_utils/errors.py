"""Errors and notices: what every layer uses to tell the user that something is wrong.

An *error* is a built-in exception, usually a `ValueError`. A *notice* says what was odd about the
data and what was done about it; `notify` raises one. A Python user gets it as a `NearkinWarning`,
unless a caller has taken over with `handling_notices`, `collecting_notices` or `quietly`. Those
act through a context variable, so that requests which overlap on threads do not see each other's
notices. A thread that works for its caller must run in a copy of the caller's context.

The text of either may be a `Message`, which keeps its remedy as data (a `Setting`), so that Python
can word it as an argument and the command line as an option.
"""

import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from difflib import get_close_matches
from numbers import Integral
from types import FrameType
from typing import Self, cast

ROW_POSITION = "row_position"
"""The name of a `Setting` that stands for a row, by its position from 0."""

_MOST_CHOICES = 20


@dataclass(frozen=True)
class Setting:
    """An argument that a message names, usually as its remedy.

    Attributes
    ----------
    name : str
        The argument's name in Python, such as ``"columns"``.
    value : object, default=...
        The value to give it. By default only the argument is named.
    python : str, optional
        What to say in Python instead of ``name=value``, where Python has no such argument.
    """

    name: str
    value: object = ...
    python: str | None = None

    def __str__(self) -> str:
        if self.python is not None:
            return self.python
        return f"{self.name}=" if self.value is ... else f"{self.name}={self.value!r}"


class Message(str):
    """Text, worded for Python, that remembers the settings it names.

    Pass it whole to an exception or to `notify`. To add to it, make it a part of another
    `Message`: an f-string would keep only its Python wording.

    >>> message = Message("Pass ", Setting("encoding", "cp1252"), ".")
    >>> print(message)
    Pass encoding='cp1252'.
    >>> message.worded(lambda setting: f"--{setting.name} {setting.value}")
    'Pass --encoding cp1252.'
    """

    parts: tuple[str | Setting, ...]

    def __new__(cls, *parts: str | Setting) -> Self:
        message = super().__new__(cls, "".join(map(str, parts)))
        nested = (part.parts if isinstance(part, Message) else [part] for part in parts)
        message.parts = tuple(part for group in nested for part in group)
        return message

    @classmethod
    def of(cls, problem: object) -> "Message":
        """Return the message of an exception or a warning, or any other value as a message."""
        text = problem
        if isinstance(problem, BaseException) and len(problem.args) == 1:
            text = problem.args[0]
        return text if isinstance(text, Message) else cls(str(problem))

    @classmethod
    def joined(cls, separator: str, texts: Iterable[str]) -> Self:
        """Join texts as `str.join` does, and keep their settings."""
        return cls(*[part for text in texts for part in (separator, text)][1:])

    @property
    def settings(self) -> list[Setting]:
        """The settings that the message names, in order."""
        return [part for part in self.parts if isinstance(part, Setting)]

    def worded(self, word: Callable[[Setting], str]) -> str:
        """Return the text, with each setting as ``word`` puts it."""
        return "".join(word(part) if isinstance(part, Setting) else part for part in self.parts)


class NearkinWarning(UserWarning):
    """Something about the data that the user should know, and what was done about it.

    Attributes
    ----------
    topic : str
        A fixed word for the sort of notice, such as ``"shortage"``, by which a program can pick
        it out. Empty for most notices.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(action="ignore", category=NearkinWarning):
    ...     notify("This is not shown.")
    """

    topic: str = ""


NoticeHandler = Callable[[NearkinWarning], object]

_HANDLER: ContextVar[NoticeHandler | None] = ContextVar("notice_handler", default=None)


def notify(message: str, topic: str = "") -> None:
    """Raise a notice: hand it to the current handler or, if there is none, warn."""
    notice = NearkinWarning(message)
    notice.topic = topic
    if (handler := _HANDLER.get()) is not None:
        handler(notice)
    else:
        warnings.warn(notice, stacklevel=_frames_to_caller())


def _frames_to_caller() -> int:
    """Return the ``stacklevel`` at which a warning points to the user's line, not to ours."""
    frame: FrameType | None = sys._getframe(1)
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("nearkin."):
        frame, level = frame.f_back, level + 1
    return level


@contextmanager
def handling_notices(handler: NoticeHandler) -> Iterator[None]:
    """Hand the notices raised inside the block to ``handler``, and to nobody else.

    The handler runs under the handler that was in place before, so it can pass a notice on
    by calling `notify`.
    """
    outer = _HANDLER.get()

    def handle(notice: NearkinWarning) -> None:
        inner = _HANDLER.set(outer)
        try:
            handler(notice)
        finally:
            _HANDLER.reset(inner)

    token = _HANDLER.set(handle)
    try:
        yield
    finally:
        _HANDLER.reset(token)


@contextmanager
def collecting_notices() -> Iterator[list[NearkinWarning]]:
    """Yield a list that receives the notices raised inside the block.

    >>> with collecting_notices() as notices:
    ...     notify("Two rows were left out.")
    >>> notices
    [NearkinWarning('Two rows were left out.')]
    """
    notices: list[NearkinWarning] = []
    with handling_notices(notices.append):
        yield notices


def quietly(*topics: str) -> AbstractContextManager[None]:
    """Silence the notices raised inside the block: those on the given topics, or all."""

    def pass_on_others(notice: NearkinWarning) -> None:
        if topics and notice.topic not in topics:
            notify(Message.of(notice), notice.topic)

    return handling_notices(pass_on_others)


def row_position(position: int) -> Setting:
    """Name a row of the caller's table in a `Message`, so that `numbering_rows` can renumber it."""
    return Setting(ROW_POSITION, position, f"row {position} (counting from 0)")


@contextmanager
def numbering_rows(numbers: Iterable[int]) -> Iterator[None]:
    """Make an error raised inside the block name a row by its entry in ``numbers``.

    >>> with numbering_rows([7, 9]):
    ...     raise ValueError(Message("See ", row_position(1), "."))
    Traceback (most recent call last):
    ValueError: See row 9.
    """

    def renumbered(part: str | Setting) -> str | Setting:
        if isinstance(part, Setting) and part.name == ROW_POSITION:
            return f"row {list(numbers)[cast(int, part.value)]}"
        return part

    try:
        yield
    except ValueError as error:
        if error.args and isinstance(message := error.args[0], Message):
            error.args = Message(*map(renumbered, message.parts)), *error.args[1:]
        raise


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, which is given in the singular.

    >>> counted(1, "row"), counted(2930, "row"), counted(2, "class"), counted(0, "query")
    ('1 row', '2,930 rows', '2 classes', '0 queries')
    """
    if count == 1:
        return f"1 {noun}"
    if noun.endswith("y") and not noun.endswith(("ay", "ey")):
        return f"{count:,} {noun[:-1]}ies"
    return f"{count:,} {noun}{'es' if noun.endswith('s') else 's'}"


def listing(words: Iterable[str], most: int = 5, noun: str = "") -> str:
    """Join the first words with commas, and count the rest.

    >>> listing("abcd", 2), listing("abc", 2, "columns")
    ('a, b and 2 more', 'a, b and 1 more column')
    """
    words = list(words)
    more = len(words) - most
    noun = noun.removesuffix("s") if more == 1 else noun
    rest = f" and {more:,} more {noun}".rstrip() if more > 0 else ""
    return ", ".join(words[:most]) + rest


def unknown(what: str, name: object, choices: Iterable[object]) -> ValueError:
    """Return the error for a name that is not among the choices, offering the nearest.

    >>> print(unknown("column", "prise", ["price", "area"]))
    Unknown column 'prise'. Did you mean 'price'? Choose from: 'price', 'area'.
    """
    names = [str(choice) for choice in choices]
    folded = {choice.casefold(): choice for choice in names}
    close = get_close_matches(str(name).casefold(), folded, n=1)
    hint = f" Did you mean {folded[close[0]]!r}?" if close else ""
    listed = listing(map(repr, names), _MOST_CHOICES)
    return ValueError(f"Unknown {what} {name!r}.{hint} Choose from: {listed}.")


def check_count(name: str, count: object) -> int:
    """Return an argument that must be a whole number, 1 or more."""
    if isinstance(count, bool) or not isinstance(count, int | Integral) or int(count) < 1:
        raise ValueError(f"{name} must be a whole number, 1 or more; got {count!r}.")
    return int(count)
