"""Import names and modules on first use, so that a short run loads only what it needs."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any


def lazy_exports(
    package: str, modules: Mapping[str, str]
) -> tuple[Callable[[str], Any], Callable[[], list[str]], list[str]]:
    """Return a package's ``__getattr__``, ``__dir__`` and ``__all__`` (PEP 562).

    Parameters
    ----------
    package : str
        The package's ``__name__``.
    modules : mapping
        For each public name, the full name of the module that defines it.
    """

    def get_attribute(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(modules[name]), name)

    return get_attribute, lambda: list(modules), list(modules)


class _DeferredModule(ModuleType):
    """Stands for a module, which it imports when one of its names is read."""

    def __getattr__(self, name: str) -> Any:
        self.withdraw()
        return getattr(import_module(self.__name__), name)

    def withdraw(self) -> None:
        """Let the next import find the module itself."""
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]


@contextmanager
def deferring_imports(*names: str) -> Iterator[None]:
    """Inside the block, let an import of these modules wait until one of their names is read.

    It changes ``sys.modules``, so it is for the start of a process, before there are threads.
    `importlib.util.LazyLoader` cannot serve: an ``import`` statement loads such a module at once.
    """
    deferred = [
        _DeferredModule(name) for name in names if name not in sys.modules and find_spec(name)
    ]
    sys.modules.update({module.__name__: module for module in deferred})
    try:
        yield
    finally:
        for module in deferred:
            module.withdraw()
