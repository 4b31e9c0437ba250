"""Gives each fork its own random numbers, within a Python kernel."""

import functools
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any


class Generator:
    """The global generator of a module. It watches the module's functions, to know whether code has seeded it."""

    def __init__(self, module: ModuleType, setters: Iterable[str]) -> None:
        self._seed = module.seed
        self._seeded = False
        for name in ("seed", *setters):
            watched = self._watch(getattr(module, name))
            # pickle finds a function by these.
            watched.__module__, watched.__qualname__ = module.__name__, name
            setattr(module, name, watched)

    def _watch(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def watched(*args: Any, **keywords: Any) -> Any:
            result = function(*args, **keywords)
            # A seed of None asks for one from the system, and a version is no seed.
            given = [*args[:1], *(value for name, value in keywords.items() if name != "version")]
            self._seeded = any(value is not None for value in given)
            return result

        return watched

    def reseed(self) -> None:
        if not self._seeded:
            self._seed()
