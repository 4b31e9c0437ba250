"""The functions that callers pass in order to hear of output as it arrives."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Callable
from typing import TypeVar

from . import _arguments as check

T = TypeVar("T")

Listener = Callable[[T], object] | None


async def tell(listener: Listener[T], value: T) -> None:
    """Calls a listener, and waits for it if it is async."""
    returned = listener(value) if listener is not None else None
    if asyncio.iscoroutine(returned):
        await returned


def not_awaited(name: str, listener: Listener[T]) -> Listener[T]:
    """Adapts a listener to a blocking call, which cannot await its result."""
    check.listeners(**{name: listener})
    if inspect.iscoroutinefunction(listener):
        raise TypeError(f"{name} is an async function, which only the asyncio API can call")

    def call(value: T) -> None:
        if listener is not None:
            listener(value)

    return call
