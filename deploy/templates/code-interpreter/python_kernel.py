"""Python, in a Jupyter kernel."""

import ast
import contextlib
import queue
import re
import signal
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from jupyter_client.manager import KernelManager  # type: ignore[import-not-found]
from kernel import Kernel, Line, count_line, died_line, error_line, output_line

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
    "e2b/data": "data",
    "e2b/chart": "chart",
}
COLOURS = re.compile(r"\x1b\[[0-9;]*m")

# This folder is on the kernel's path only for a moment, so that its modules hide none of the user's.
ADD_FORMATTERS = """
import sys
sys.path.insert(0, folder)
import e2b_formatters
sys.path.remove(folder)
e2b_formatters.install(get_ipython())
"""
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


def result_line(data: dict[str, Any], is_main: bool) -> Line:
    line = {FORMATS[kind]: value for kind, value in data.items() if kind in FORMATS}
    if extra := {kind: value for kind, value in data.items() if kind not in FORMATS}:
        line["extra"] = extra
    # Clients expect a string as itself, without its quotes.
    if line.get("text", "")[:1] in ("'", '"'):
        with contextlib.suppress(ValueError, SyntaxError):
            line["text"] = str(ast.literal_eval(line["text"]))
    return {"type": "result", "is_main_result": is_main, **line}


def line_of(kind: str, content: dict[str, Any]) -> Line | None:
    if kind == "stream":
        return output_line(content["name"], content["text"])
    if kind in ("execute_result", "display_data", "update_display_data"):
        return result_line(content["data"], kind == "execute_result")
    if kind == "error":
        return error_line(content["ename"], content["evalue"], COLOURS.sub("", "\n".join(content["traceback"])))
    if kind == "execute_input":
        return count_line(content["execution_count"])
    return None


class PythonKernel(Kernel):
    language = "python"
    manager: Any = None

    def start(self) -> None:
        # A socket in the file system is not one of the sandbox's ports.
        self.manager = KernelManager(transport="ipc", ip=f"/tmp/.kernel-{uuid.uuid4()}")
        self.manager.start_kernel(cwd=self.cwd, extra_arguments=["--HistoryManager.enabled=False"])
        self.client = self.manager.client()
        self.client.start_channels(stdin=False, hb=False, control=False)
        self.client.wait_for_ready(timeout=START_S)
        self.variables = {}
        self.quietly(ADD_FORMATTERS, folder=str(Path(__file__).parent))

    def is_started(self) -> bool:
        return self.manager is not None

    def kill(self) -> None:
        with contextlib.suppress(AttributeError, RuntimeError):
            self.manager.signal_kernel(signal.SIGKILL)

    def stop(self) -> None:
        if self.is_started():
            self.client.stop_channels()
            self.manager.shutdown_kernel(now=True)
            self.manager = None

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
        self.stop()
        yield died_line()

    def quietly(self, code: str, **names: object) -> None:
        """In a namespace of its own, and without counting as an execution."""
        for line in self.lines(f"exec({code!r}, {names!r})", True, lambda: True) if self.is_started() else []:
            if line["type"] == "error":
                print(line["traceback"], flush=True)

    def set_variables(self, variables: dict[str, str]) -> None:
        # A fork keeps its parent's generators, as it does any other variable.
        self.quietly(("" if self.variables else RESEED) + SET_VARIABLES, variables=variables)

    def run(self, code: str, variables: dict[str, str], is_wanted: Callable[[], bool]) -> Iterator[Line]:
        if variables:
            self.quietly(KEEP_VARIABLES + SET_VARIABLES, variables=variables)
        yield from self.lines(code, False, is_wanted) if self.is_started() else [died_line()]
        if variables:
            self.quietly(RECALL_VARIABLES + SET_VARIABLES)
