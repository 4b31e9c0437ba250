"""Runs the blocking API for the async one.

Each call has a thread of its own, since a pool would make a hundred forks wait for a few
long commands. Cancelling a call closes its connection, which ends its thread.
"""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from concurrent.futures import Future
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar

from ._client import Interrupter, interrupter

P = ParamSpec("P")
T = TypeVar("T")
S = TypeVar("S")
S_co = TypeVar("S_co", covariant=True)


async def in_thread(call: Callable[[], T], watcher: Interrupter | None = None) -> T:
    watcher = watcher or Interrupter()
    future: Future[T] = Future()

    def work() -> None:
        interrupter.set(watcher)
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(call())
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
    try:
        return await asyncio.wrap_future(future)
    except asyncio.CancelledError:
        watcher.interrupt()
        raise


async def iterate(items: Generator[T, None, None]) -> AsyncGenerator[T, None]:
    watcher = Interrupter()
    try:
        while (item := await in_thread(lambda: next(items, None), watcher)) is not None:
            yield item
    finally:
        watcher.interrupt()
        with contextlib.suppress(ValueError):  # Its thread is still in it, and is about to fail.
            items.close()


def on_loop(listener: Callable[[str], object]) -> Callable[[str], None]:
    """Makes a listener, which may be async, callable from a thread. That waits for it."""
    loop = asyncio.get_running_loop()

    async def call(text: str) -> None:
        if asyncio.iscoroutine(result := listener(text)):
            await result

    return lambda text: asyncio.run_coroutine_threadsafe(call(text), loop).result()


class Wrapper(Generic[S]):
    def __init__(self, blocking: S) -> None:
        self._blocking = blocking

    def __repr__(self) -> str:
        return f"Async{self._blocking!r}"


class _Wraps(Protocol[S_co]):
    @property
    def _blocking(self) -> S_co: ...


def awaitable(
    method: Callable[Concatenate[S, P], T],
) -> Callable[Concatenate[_Wraps[S], P], Coroutine[Any, Any, T]]:
    """Makes a method of a blocking class one of its Wrapper."""

    async def call(self: _Wraps[S], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await in_thread(lambda: method(self._blocking, *args, **kwargs))

    call.__name__, call.__doc__ = method.__name__, method.__doc__
    return call
