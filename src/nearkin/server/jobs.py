"""Run a job for a request, at once or in the background, and keep what it has to tell the user."""

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, field
from threading import Event, Thread
from typing import Generic, TypeVar

from nearkin._utils.errors import Message, handling_notices
from nearkin._utils.progress import ProgressCallback

Result = TypeVar("Result")

UNEXPECTED = "This failed unexpectedly. The terminal has the details."


@dataclass
class Feedback:
    """What a job said: its distinct ``notices``, and the ``error`` that stopped it, if any."""

    notices: list[Message] = field(default_factory=list)
    error: Message | None = None

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Keep the notices of a block, and an error that the command line would show as a line."""
        try:
            with handling_notices(self._note):
                yield
        except MemoryError:
            self.error = Message("There is not enough memory for this job.")
        except (ValueError, TypeError, ImportError, OSError) as error:
            self.error = Message.of(error)

    def reworded(self, word: Callable[[str], Message]) -> "Feedback":
        """Return a copy with each message passed through ``word``."""
        return Feedback(list(map(word, self.notices)), word(self.error) if self.error else None)

    def _note(self, notice: object) -> None:
        if (message := Message.of(notice)) not in self.notices:
            self.notices.append(message)


class BackgroundJob(Generic[Result]):
    """A function of a progress callback, running on a thread of its own.

    Attributes
    ----------
    result : object or None
        None until it has succeeded.
    feedback : Feedback
    share_done : float or None
        None until it first reports.
    finished, cancelled : Event
    """

    def __init__(self, work: Callable[[ProgressCallback], Result]) -> None:
        self.result: Result | None = None
        self.share_done: float | None = None
        self.feedback, self.finished, self.cancelled = Feedback(), Event(), Event()
        Thread(target=self._run, args=[work], daemon=True).start()

    def _run(self, work: Callable[[ProgressCallback], Result]) -> None:
        try:
            with self.feedback.collecting():
                self.result = work(self._report)
        except CancelledError:
            pass
        except BaseException:
            self.feedback.error = Message(UNEXPECTED)
            raise
        finally:
            self.finished.set()

    def _report(self, done: int, total: int) -> None:
        if self.cancelled.is_set():
            raise CancelledError
        self.share_done = done / max(total, 1)
