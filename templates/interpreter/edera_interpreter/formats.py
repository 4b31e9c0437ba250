"""Turns values into JSON, within a Python kernel."""

import datetime
import math
import sys
from typing import Any

# The format of a table is an object with a list for each column.
TABLE = "application/vnd.edera.table+json"
MAX_VALUES = 1_000_000
MAX_DEPTH = 100


class TooLarge(Exception):
    """A value has more parts than a result may have."""


class Converter:
    """Converts one result. What JSON has no type for is null if it is missing or not finite, and otherwise text."""

    def __init__(self) -> None:
        self._left = MAX_VALUES

    def convert(self, value: Any, depth: int = 0) -> Any:
        self._left -= 1
        if self._left < 0:
            raise TooLarge(f"it has more than {MAX_VALUES} values")
        if depth > MAX_DEPTH:
            raise TooLarge(f"it is more than {MAX_DEPTH} levels deep")
        if value is None or isinstance(value, str | int):
            return value
        if isinstance(value, float):
            return value if math.isfinite(value) else None
        if isinstance(value, dict):
            return {str(key): self.convert(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple | set | frozenset) or (is_a(value, "numpy", "ndarray") and value.ndim > 0):
            return [self.convert(item, depth + 1) for item in value]
        if is_a(value, "numpy", "number") or is_a(value, "numpy", "bool_"):
            return self.convert(value.item(), depth + 1)
        if type(value).__name__ in ("NaTType", "NAType"):
            return None
        if isinstance(value, datetime.date | datetime.time):
            return value.isoformat()
        return str(value)

    def convert_table(self, frame: Any) -> dict[str, Any]:
        if frame.size > MAX_VALUES:
            raise TooLarge(f"it has more than {MAX_VALUES} values")
        columns: dict[str, Any] = {}
        for label, column in frame.items():
            # Columns may share a label, and keys may not.
            name, copies = str(label), 0
            while name in columns:
                copies += 1
                name = f"{label}.{copies}"
            columns[name] = self.convert(column.tolist())
        return columns


def is_a(value: object, module: str, name: str) -> bool:
    """Says whether a value is of a library's class, without importing the library."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def more_formats(value: object) -> dict[str, Any]:
    """Returns the formats that E2B's clients expect of a value, beyond those of IPython."""
    if type(value) is str:
        return {"text/plain": value}
    try:
        if is_a(value, "pandas", "DataFrame"):
            return {TABLE: Converter().convert_table(value)}
        if isinstance(value, dict | list):
            return {"application/json": Converter().convert(value)}
    except TooLarge as error:
        print(f"[code interpreter: a result has no data or json, because {error}]", file=sys.stderr)
    return {}
