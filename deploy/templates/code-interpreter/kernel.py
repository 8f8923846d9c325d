"""What the kernels of all languages share. Their output is the lines that E2B's code interpreter SDKs read."""

import contextlib
import threading
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

Line = dict[str, Any]


def sandbox_variables() -> dict[str, str]:
    with contextlib.suppress(FileNotFoundError):
        pairs = Path("/run/berth.environ").read_text(errors="surrogateescape").split("\0")
        return dict(pair.split("=", 1) for pair in pairs if pair)
    return {}


def output_line(stream: str, text: str) -> Line:
    return {"type": stream, "text": text, "timestamp": time.time_ns()}


def count_line(count: int) -> Line:
    return {"type": "number_of_executions", "execution_count": count}


def error_line(name: str, value: str, traceback: str = "") -> Line:
    return {"type": "error", "name": name, "value": value, "traceback": traceback}


def died_line() -> Line:
    return error_line("KernelDied", "the kernel has ended, perhaps for lack of memory; its variables are lost")


class Kernel(ABC):
    """A process that keeps variables between runs. Hold `lock` for anything but describe() and kill()."""

    language: str

    def __init__(self, cwd: str) -> None:
        self.id, self.cwd, self.lock = str(uuid.uuid4()), cwd, threading.Lock()
        # The sandbox's environment, as the process last got it.
        self.variables: dict[str, str] = {}

    def describe(self) -> Line:
        return {"id": self.id, "language": self.language, "cwd": self.cwd}

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def is_started(self) -> bool: ...

    @abstractmethod
    def stop(self) -> None:
        """Harmless if it is not started."""

    @abstractmethod
    def kill(self) -> None:
        """Ends a run of another thread's."""

    @abstractmethod
    def set_variables(self, variables: dict[str, str]) -> None: ...

    @abstractmethod
    def run(self, code: str, variables: dict[str, str], is_wanted: Callable[[], bool]) -> Iterator[Line]:
        """`variables` are for this run alone. The code is interrupted once it is no longer wanted."""

    def execute(self, code: str, variables: dict[str, str], is_wanted: Callable[[], bool]) -> Iterator[Line]:
        if not self.is_started():
            self.start()
        # The server began before the template's snapshot, so its own environment is no sandbox's.
        of_sandbox = sandbox_variables()
        if of_sandbox != self.variables:
            self.set_variables(of_sandbox)
            self.variables = of_sandbox
        yield from self.run(code, variables, is_wanted)
