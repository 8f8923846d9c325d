"""Runs inside Python's kernel. Adds `data`, `chart` and `json` to the results that have them."""

import datetime
import math
import sys
from typing import Any

import e2b_charts
from IPython.core.formatters import BaseFormatter, JSONFormatter  # type: ignore[import-not-found]

# A result with more values than this has only its other formats.
VALUES_MAX = 1_000_000


def is_instance(value: object, module: str, name: str) -> bool:
    """Without importing a module that the code has not."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


class Converter:
    """To what JSON can hold. Raises ValueError past VALUES_MAX, and RecursionError for a cycle."""

    def __init__(self) -> None:
        self.count = 0

    def convert(self, value: Any) -> Any:
        self.count += 1
        if self.count > VALUES_MAX or (is_instance(value, "numpy", "ndarray") and value.size > VALUES_MAX):
            raise ValueError("too many values")
        if is_instance(value, "numpy", "datetime64"):
            value = value.astype("datetime64[us]")
        if is_instance(value, "numpy", "generic") or is_instance(value, "numpy", "ndarray"):
            value = value.tolist()
        if isinstance(value, dict):
            return {str(self.convert(key)): self.convert(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.convert(item) for item in value]
        if value is None or type(value).__name__ in ("NAType", "NaTType"):
            return None
        if isinstance(value, float):
            return value if math.isfinite(value) else None
        if isinstance(value, datetime.date | datetime.time):
            return value.isoformat()
        return value if isinstance(value, int | str) else str(value)


class Formatter(BaseFormatter):  # type: ignore[misc]
    def describe(self, value: Any) -> Any:
        raise NotImplementedError

    def __call__(self, value: Any) -> Any:
        # A value that cannot be described is no error of the user's code.
        try:
            return Converter().convert(self.describe(value))
        except Exception:
            return None


class DataFormatter(Formatter):
    def describe(self, value: Any) -> Any:
        if is_instance(value, "pandas", "DataFrame") and value.size <= VALUES_MAX:
            return {name: column.tolist() for name, column in value.items()}
        return None


class ChartFormatter(Formatter):
    def describe(self, value: Any) -> Any:
        return e2b_charts.describe_figure(value) if is_instance(value, "matplotlib.figure", "Figure") else None


class CollectionFormatter(Formatter):
    def __init__(self, original: JSONFormatter) -> None:
        super().__init__(parent=original.parent)
        self.original = original

    def describe(self, value: Any) -> Any:
        return value

    def __call__(self, value: Any) -> Any:
        return super().__call__(value) if isinstance(value, list | dict) else self.original(value)


def install(shell: Any) -> None:
    formatters = shell.display_formatter.formatters
    formatters["e2b/data"] = DataFormatter(parent=shell.display_formatter)
    formatters["e2b/chart"] = ChartFormatter(parent=shell.display_formatter)
    formatters["application/json"] = CollectionFormatter(formatters["application/json"])
