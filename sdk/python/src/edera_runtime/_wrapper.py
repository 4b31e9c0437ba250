"""The means by which a class of the blocking API runs the methods of its async namesake."""

from __future__ import annotations

import functools
import sys
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar

from ._transport_blocking import complete

P = ParamSpec("P")
T = TypeVar("T")
S = TypeVar("S")
S_co = TypeVar("S_co", covariant=True)


class Wrapper(Generic[S]):
    def __init__(self, core: S) -> None:
        self._core = core


class _Wraps(Protocol[S_co]):
    @property
    def _core(self) -> S_co: ...


def blocking(method: Callable[Concatenate[S, P], Coroutine[Any, Any, T]]) -> Callable[Concatenate[_Wraps[S], P], T]:
    """Turns a method of an async class into a method of its wrapper."""

    def call(self: _Wraps[S], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return complete(method(self._core, *args, **kwargs))

    functools.update_wrapper(call, method, assigned=("__name__", "__doc__"))
    call.__qualname__ = method.__qualname__.removeprefix("Async")
    return call


def iterate(items: AsyncGenerator[T, None]) -> Generator[T, None, None]:
    # An event loop in this thread would adopt the generator at its first step, and close it at shutdown.
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(None, None)
    step = items.__anext__()
    sys.set_asyncgen_hooks(*hooks)
    try:
        while True:
            yield complete(step)
            step = items.__anext__()
    except StopAsyncIteration:
        return
    finally:
        complete(items.aclose())
