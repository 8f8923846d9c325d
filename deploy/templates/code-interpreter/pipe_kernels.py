"""JavaScript and bash, which Debian has no Jupyter kernels for.

Each is one process that reads requests from a pipe. It answers on another with lines of JSON, and an empty line
ends a run. Its stdout and stderr are the code's own.
"""

import codecs
import contextlib
import fcntl
import json
import os
import re
import select
import shlex
import signal
import subprocess
import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path

from kernel import Kernel, Line, count_line, died_line, error_line, output_line

POLL_S = 0.2
# Code that ignores an interrupt for so long is killed, or it would hold its context for ever.
INTERRUPT_S = 10


class PipeKernel(Kernel):
    process: subprocess.Popen[bytes] | None = None

    @abstractmethod
    def command(self, requests: int, replies: int) -> list[str]: ...

    @abstractmethod
    def request(self, code: str, lasting: dict[str, str], temporary: dict[str, str]) -> str: ...

    def start(self) -> None:
        (requests, self.requests), (self.replies, replies) = os.pipe(), os.pipe()
        (stdout, to_stdout), (stderr, to_stderr) = os.pipe(), os.pipe()
        self.process = subprocess.Popen(
            self.command(requests, replies),
            cwd=self.cwd,
            stdin=subprocess.DEVNULL,
            stdout=to_stdout,
            stderr=to_stderr,
            pass_fds=(requests, replies),
            start_new_session=True,
        )
        for fd in requests, replies, to_stdout, to_stderr:
            os.close(fd)
        for fd in self.requests, self.replies, stdout, stderr:
            os.set_blocking(fd, False)
        self.outputs = {stdout: "stdout", stderr: "stderr"}
        self.decoders = {fd: codecs.getincrementaldecoder("utf-8")("replace") for fd in self.outputs}
        self.count, self.variables = 0, {}
        self.unsent_variables: dict[str, str] = {}
        for fd in self.outputs:
            threading.Thread(target=self.discard_between_runs, args=[os.dup(fd)], daemon=True).start()

    def discard_between_runs(self, fd: int) -> None:
        """Or a server that a run has left behind would stop once its log had filled the pipe."""
        while select.select([fd], [], []):
            with self.lock, contextlib.suppress(BlockingIOError):
                if not os.read(fd, 1 << 16):
                    os.close(fd)
                    return

    def is_started(self) -> bool:
        return self.process is not None

    def signal(self, number: int) -> None:
        if process := self.process:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, number)

    def kill(self) -> None:
        self.signal(signal.SIGKILL)

    def stop(self) -> None:
        if self.process:
            self.kill()
            self.process.wait()
            self.process = None
            for fd in self.requests, self.replies, *self.outputs:
                os.close(fd)

    def set_variables(self, variables: dict[str, str]) -> None:
        self.unsent_variables = variables

    def output_of(self, fd: int) -> Iterator[Line]:
        """All that the pipe holds now."""
        with contextlib.suppress(BlockingIOError):
            data = os.read(fd, fcntl.fcntl(fd, fcntl.F_GETPIPE_SZ))
            if not data:
                self.closed.add(fd)
            elif text := self.decoders[fd].decode(data):
                yield output_line(self.outputs[fd], text)

    def exchange(self, unsent: bytes, is_wanted: Callable[[], bool]) -> Iterator[Line]:
        assert self.process
        self.closed: set[int] = set()
        received, kill_at = bytearray(), None
        while True:
            readable = {self.replies, *self.outputs} - self.closed
            _, writable, _ = select.select(readable, [self.requests] if unsent else [], [], POLL_S)
            status = self.process.poll()
            if writable:
                with contextlib.suppress(BlockingIOError, BrokenPipeError):
                    unsent = unsent[os.write(self.requests, unsent) :]
            # The reply is read first, so that all which was printed before it is in the other pipes.
            with contextlib.suppress(BlockingIOError):
                data = os.read(self.replies, 1 << 20)
                received += data
                if not data:
                    self.closed.add(self.replies)
            for fd in self.outputs:
                yield from self.output_of(fd)
            while (end := received.find(b"\n")) >= 0:
                if end == 0:
                    return
                yield json.loads(received[:end])
                del received[: end + 1]
            if status is not None:
                self.stop()
                if status:
                    yield died_line() if status < 0 else error_line("ExitStatus", str(status))
                return
            if kill_at is None and not unsent and not is_wanted():
                self.signal(signal.SIGINT)
                kill_at = time.monotonic() + INTERRUPT_S
            elif kill_at is not None and time.monotonic() > kill_at:
                self.kill()

    def run(self, code: str, variables: dict[str, str], is_wanted: Callable[[], bool]) -> Iterator[Line]:
        request = self.request(code, self.unsent_variables, variables)
        self.count, self.unsent_variables = self.count + 1, {}
        yield count_line(self.count)
        yield from self.exchange(request.encode(errors="surrogateescape"), is_wanted)


class JavaScriptKernel(PipeKernel):
    language = "javascript"

    def command(self, requests: int, replies: int) -> list[str]:
        return ["node", str(Path(__file__).with_name("javascript_kernel.js")), str(requests), str(replies)]

    def request(self, code: str, lasting: dict[str, str], temporary: dict[str, str]) -> str:
        return json.dumps({"code": code, "lasting": lasting, "temporary": temporary}) + "\n"


def assignments(variables: dict[str, str]) -> str:
    """Of those that a shell can hold."""
    names = filter(re.compile("[A-Za-z_][A-Za-z0-9_]*").fullmatch, variables)
    return " ".join(f"{name}={shlex.quote(variables[name])}" for name in names)


class BashKernel(PipeKernel):
    """The pipe of requests is the shell's script. The code is sourced, so that `return` can break it off."""

    language = "bash"
    ON_INTERRUPT = "trap 'return 130 2>/dev/null' INT"
    FAILURE = json.dumps(error_line("ExitStatus", "%d"))

    def command(self, requests: int, replies: int) -> list[str]:
        self.shell_replies = replies
        return ["bash", f"/dev/fd/{requests}"]

    def request(self, code: str, lasting: dict[str, str], temporary: dict[str, str]) -> str:
        exports = f"export {assignments(lasting)}; " if assignments(lasting) else ""
        text = shlex.quote(code.replace("\0", ""))
        run = f"{assignments(temporary)} builtin source /dev/fd/254 254<<<{text} {self.shell_replies}>&-"
        report = f"(( __status = $? )) && builtin printf '{self.FAILURE}\\n' $__status; builtin echo"
        return f"{exports}{self.ON_INTERRUPT}; {run}; {{ {report}; }} >&{self.shell_replies}\n"
