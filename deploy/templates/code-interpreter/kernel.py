"""One Jupyter kernel, whose output becomes the lines that E2B's code interpreter SDKs read."""

import ast
import contextlib
import queue
import re
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from jupyter_client.manager import KernelManager  # type: ignore[import-not-found]

Line = dict[str, Any]

START_S = 280
FORMATS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
}
COLOURS = re.compile(r"\x1b\[[0-9;]*m")

# Loaded before the snapshot, so that no sandbox waits for them.
WARM_UP = """
import io, numpy, pandas, matplotlib.pyplot
matplotlib.pyplot.figure().add_subplot(title="warm").figure.savefig(io.BytesIO())
matplotlib.pyplot.close()
"""
# Every sandbox starts from one snapshot, and so with one state of each generator.
RESEED = """
import random, sys
random.seed()
if "numpy" in sys.modules:
    sys.modules["numpy"].random.seed()
"""
SET_VARIABLES = """
import os
for name, value in variables.items():
    os.environ.pop(name, None) if value is None else os.environ.update({name: value})
"""
KEEP_VARIABLES = "import os; get_ipython().kept_variables = {name: os.environ.get(name) for name in variables}"
RECALL_VARIABLES = "variables = getattr(get_ipython(), 'kept_variables', {})"


def sandbox_variables() -> dict[str, str]:
    with contextlib.suppress(FileNotFoundError):
        pairs = Path("/run/berth.environ").read_text(errors="surrogateescape").split("\0")
        return dict(pair.split("=", 1) for pair in pairs if pair)
    return {}


def result_line(data: dict[str, Any], is_main: bool) -> Line:
    line = {FORMATS[kind]: value for kind, value in data.items() if kind in FORMATS}
    if extra := {kind: value for kind, value in data.items() if kind not in FORMATS}:
        line["extra"] = extra
    # Clients expect a string as itself, without its quotes.
    if line.get("text", "")[:1] in ("'", '"'):
        with contextlib.suppress(ValueError, SyntaxError):
            line["text"] = str(ast.literal_eval(line["text"]))
    return {"type": "result", "is_main_result": is_main, **line}


def error_line(name: str, value: str, traceback: str = "") -> Line:
    return {"type": "error", "name": name, "value": value, "traceback": COLOURS.sub("", traceback)}


def line_of(kind: str, content: dict[str, Any]) -> Line | None:
    if kind == "stream":
        return {"type": content["name"], "text": content["text"], "timestamp": time.time_ns()}
    if kind in ("execute_result", "display_data", "update_display_data"):
        return result_line(content["data"], kind == "execute_result")
    if kind == "error":
        return error_line(content["ename"], content["evalue"], "\n".join(content["traceback"]))
    if kind == "execute_input":
        return {"type": "number_of_executions", "execution_count": content["execution_count"]}
    return None


class Kernel:
    """Hold `lock` for anything but the description."""

    def __init__(self, cwd: str) -> None:
        self.id, self.cwd, self.lock = str(uuid.uuid4()), cwd, threading.Lock()
        self.start()

    def describe(self) -> Line:
        return {"id": self.id, "language": "python", "cwd": self.cwd}

    def start(self) -> None:
        # A socket in the file system is not one of the sandbox's ports.
        self.manager = KernelManager(transport="ipc", ip=f"/tmp/.kernel-{uuid.uuid4()}")
        self.manager.start_kernel(cwd=self.cwd, extra_arguments=["--HistoryManager.enabled=False"])
        self.client = self.manager.client()
        self.client.start_channels(stdin=False, hb=False, control=False)
        self.client.wait_for_ready(timeout=START_S)
        self.variables: dict[str, str] = {}

    def stop(self) -> None:
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)

    def restart(self) -> None:
        self.stop()
        self.start()

    def lines(self, code: str, silent: bool, is_wanted: Callable[[], bool]) -> Iterator[Line]:
        request = self.client.execute(code, silent=silent, allow_stdin=False, stop_on_error=False)
        interrupted = False
        while self.manager.is_alive():
            if not interrupted and (interrupted := not is_wanted()):
                self.manager.interrupt_kernel()
            try:
                message = self.client.get_iopub_msg(timeout=0.5)
            except queue.Empty:
                continue
            if message["parent_header"].get("msg_id") != request:
                continue
            if message["content"].get("execution_state") == "idle":
                with contextlib.suppress(queue.Empty):
                    while self.client.get_shell_msg(timeout=0):
                        pass
                return
            if line := line_of(message["msg_type"], message["content"]):
                yield line
        self.restart()
        yield error_line("KernelDied", "the kernel has ended, perhaps for lack of memory; its variables are lost")

    def quietly(self, code: str, **names: object) -> None:
        """In a namespace of its own, and without counting as an execution."""
        for line in self.lines(f"exec({code!r}, {names!r})", True, lambda: True):
            if line["type"] == "error":
                print(line["traceback"], flush=True)

    def execute(self, code: str, variables: dict[str, str], is_wanted: Callable[[], bool]) -> Iterator[Line]:
        of_sandbox = sandbox_variables()
        if of_sandbox != self.variables:
            # A fork keeps its parent's generators, as it does any other variable.
            self.quietly(("" if self.variables else RESEED) + SET_VARIABLES, variables=of_sandbox)
            self.variables = of_sandbox
        if variables:
            self.quietly(KEEP_VARIABLES + SET_VARIABLES, variables=variables)
        yield from self.lines(code, False, is_wanted)
        if variables:
            self.quietly(RECALL_VARIABLES + SET_VARIABLES)
