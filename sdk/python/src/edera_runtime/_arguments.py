"""Checks of the caller's arguments, so that a mistake is reported in Python's terms before anything is sent.

Each function takes the parameter's name and its value, and returns the value as the gateway wants it.
A wrong type raises TypeError, and a wrong value InvalidArgumentError.
"""

from __future__ import annotations

import math
import numbers
import os
import re
import uuid
from collections.abc import Callable, Iterable, Mapping, Set
from datetime import timedelta
from fractions import Fraction
from typing import Any, TypeVar

from ._errors import InvalidArgumentError
from ._types import Capability

T = TypeVar("T")

MIB = 1 << 20
_MAX_INT32 = (1 << 31) - 1
_UNITS = {"": 1, "k": 10**3, "M": 10**6, "G": 10**9, "T": 10**12, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}


def wrong_type(name: str, value: object, wanted: str) -> TypeError:
    """Leaves the value out of the message, because it may be a secret."""
    return TypeError(f"{name} must be {wanted}, not {type(value).__name__}")


def keywords(given: Any, known: Any) -> None:
    """Raises TypeError if **options has a keyword that its TypedDict does not declare."""
    if unknown := sorted(given.keys() - known.__optional_keys__):
        raise TypeError(f"unexpected keyword {unknown[0]!r}; there are {', '.join(sorted(known.__optional_keys__))}")


def optional(check: Callable[[str, object], T], name: str, value: object) -> T | None:
    return None if value is None else check(name, value)


def content(name: str, value: object) -> bytes:
    """Takes bytes, or text to encode as UTF-8."""
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if not isinstance(value, str):
        raise wrong_type(name, value, "str or bytes")
    try:
        return value.encode()
    except UnicodeEncodeError as error:
        raise InvalidArgumentError(f"{name} has a lone surrogate at {error.start}, which UTF-8 cannot hold") from None


def text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise wrong_type(name, value, "a str")
    if b"\0" in content(name, value):
        raise InvalidArgumentError(f"{name} contains a zero byte")
    return value


def path(name: str, value: object) -> str:
    """Takes a path in the sandbox."""
    if isinstance(value, os.PathLike):
        value = os.fsdecode(value).replace(os.sep, "/")
    if not isinstance(value, str):
        raise wrong_type(name, value, "a str or a path")
    return text(name, value)


def local_path(name: str, value: object) -> str:
    if not isinstance(value, str | os.PathLike):
        raise wrong_type(name, value, "a str or a path")
    return os.fsdecode(value)


def word(name: str, value: object) -> str:
    """Takes text, or a value that has only one natural form as text."""
    if isinstance(value, str | os.PathLike):
        return path(name, value)
    if isinstance(value, numbers.Real | uuid.UUID) and not isinstance(value, bool):
        return str(value)
    raise wrong_type(name, value, "a str, a number or a path")


def items(name: str, value: object) -> list[object]:
    """Takes anything that gives items in a fixed order."""
    if not isinstance(value, Iterable) or isinstance(value, str | bytes | bytearray | Mapping | Set):
        raise wrong_type(name, value, "a list")
    return list(value)


def pairs(name: str, value: object) -> dict[str, str]:
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        raise wrong_type(name, value, "a dict")
    return {text(f"a key of {name}", key): word(f"{name}[{key!r}]", item) for key, item in value.items()}


def env(name: str, value: object) -> dict[str, str]:
    variables = pairs(name, value)
    for key in variables:
        if not key or "=" in key:
            raise InvalidArgumentError(f'{name} has a variable whose name is empty or contains "="')
    return variables


def user(name: str, value: object) -> str:
    """Takes a user's name or number."""
    result = word(name, value)
    if ":" in result:
        raise InvalidArgumentError(f"{name} is {result!r}, and must be a name or a number without a group")
    return result


def command(name: str, value: object) -> list[str]:
    """Takes a script, the path of a program, or a program with its arguments."""
    if isinstance(value, str):
        return ["/bin/bash", "-c", text(name, value)]
    if isinstance(value, os.PathLike):
        return [path(name, value)]
    try:
        given = items(name, value)
    except TypeError:
        raise wrong_type(name, value, "a str or a list") from None
    if not given:
        raise InvalidArgumentError(f"{name} is empty")
    return [word(f"{name}[{index}]", item) for index, item in enumerate(given)]


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise wrong_type(name, value, "True or False")
    return value


def whole(name: str, value: object, least: int = 1, most: int = _MAX_INT32) -> int:
    """Takes a whole number, or its digits, as a port or a pid that was read from a file would be."""
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,20}", value):
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise wrong_type(name, value, "an int")
    number: Any = value
    if not least <= number <= most or number != int(number):
        raise InvalidArgumentError(f"{name} is {value!r}, and must be a whole number from {least} to {most}")
    return int(number)


def duration(name: str, value: object) -> float:
    """Takes a number of seconds or a timedelta."""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise wrong_type(name, value, "a number of seconds or a timedelta")
    number: Any = value
    if not 0 <= number <= _MAX_INT32:
        raise InvalidArgumentError(f"{name} is {value!r}, and must be from 0 to {_MAX_INT32} seconds")
    return float(number)


def seconds(name: str, value: object) -> int:
    """Takes a duration, and rounds it up to whole seconds."""
    return math.ceil(duration(name, value))


def time_limit(name: str, value: object) -> float | None:
    """Takes a duration. None and infinity mean no limit. What is left of a deadline may be negative, and is then 0."""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, int | float) and value < 0:
        return 0
    return None if value is None or value == math.inf else duration(name, value)


def quantity(value: str) -> int | None:
    """Returns the bytes of a size that is written as in Kubernetes, or None if it is malformed."""
    match = re.fullmatch(r"\+?([0-9]{1,20}(?:\.[0-9]{1,20})?(?:[eE][0-9]{1,2})?)([A-Za-z]*)", value)
    if not match or match[2] not in _UNITS:
        return None
    return math.ceil(Fraction(match[1]) * _UNITS[match[2]])


def size(name: str, value: object, least: int = 0) -> int:
    """Takes a number of bytes, or text such as "2Gi"."""
    count = quantity(value) if isinstance(value, str) else value
    if count is None:
        raise InvalidArgumentError(f'{name} is {value!r}, and must be a size such as "512Mi" or "2Gi"')
    result = whole(name, count, 0, 1 << 50)
    if result < least:
        raise InvalidArgumentError(f'{name} is only {result} bytes: give it a unit, as in "512Mi" or "2Gi"')
    return result


def memory(name: str, value: object) -> int:
    return size(name, value, least=MIB)


def capabilities(name: str, value: object) -> list[str]:
    if value is None:
        return []
    given = value if isinstance(value, Iterable) and not isinstance(value, str | bytes) else [value]
    result = []
    for item in given:
        if not isinstance(item, Capability | str):
            raise wrong_type(name, item, "a Capability, its name, or a list of these")
        result.append((item if isinstance(item, Capability) else Capability(item)).name)
    return result


def listeners(**given: object) -> None:
    for name, value in given.items():
        if value is not None and not callable(value):
            raise wrong_type(name, value, "a function")
