"""The HTTP server that E2B's code interpreter SDKs call. A context is a kernel."""

import contextlib
import json
import os
import select
import socket
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from kernel import Kernel, Line
from pipe_kernels import BashKernel, JavaScriptKernel
from python_kernel import WARM_UP, PythonKernel

PORT = 49999
BODY_MAX = 64 << 20
CONTEXTS_MAX = 32
HOME = os.path.expanduser("~")

KERNELS: dict[str, Callable[[str], Kernel]] = {
    "python": PythonKernel,
    "javascript": JavaScriptKernel,
    "bash": BashKernel,
}

# Each language has a context for the runs that name none. It cannot be removed.
defaults = {language: make(HOME) for language, make in KERNELS.items()}
contexts = {kernel.id: kernel for kernel in defaults.values()}


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        self.status, self.message = status, message


def add_context(language: str, cwd: str) -> Kernel:
    if len(contexts) >= CONTEXTS_MAX:
        raise Refusal(429, f"the sandbox has {CONTEXTS_MAX} contexts already")
    if not os.path.isdir(cwd):
        raise Refusal(400, f"cwd {cwd} is not a directory")
    kernel = KERNELS[language](cwd)
    kernel.start()
    contexts[kernel.id] = kernel
    return kernel


def find_context(context_id: str) -> Kernel:
    if kernel := contexts.get(context_id):
        return kernel
    raise Refusal(404, f"there is no context {context_id}")


def field(body: dict[str, Any], name: str, fallback: Any) -> Any:
    value = fallback if body.get(name) is None else body[name]
    if not isinstance(value, type(fallback)):
        raise Refusal(400, f"{name} must be a {type(fallback).__name__}")
    return value


def language_of(body: dict[str, Any]) -> str:
    name: str = field(body, "language", "").strip().lower() or "python"
    language = "javascript" if name == "js" else name
    if language not in KERNELS:
        raise Refusal(501, f"this template does not support the language {name}; it has {', '.join(KERNELS)}")
    return language


class Handler(BaseHTTPRequestHandler):
    """Speaks HTTP/1.0, so that a body ends with its connection."""

    def log_message(self, *_: object, **__: object) -> None:
        pass

    def pieces(self) -> Iterator[int]:
        if not self.headers["Transfer-Encoding"]:
            yield int(self.headers["Content-Length"] or 0)
            return
        while size := int(self.rfile.readline(100), 16):
            yield size
            self.rfile.readline(2)
        self.rfile.readline(2)

    def read_body(self) -> dict[str, Any]:
        text = bytearray()
        for size in self.pieces():
            if not 0 <= size <= BODY_MAX - len(text):
                raise Refusal(413, f"the body is larger than {BODY_MAX} bytes")
            text += self.rfile.read(size)
        body = json.loads(text or "{}")
        if not isinstance(body, dict):
            raise Refusal(400, "the body must be a JSON object")
        return body

    def begin(self, status: int) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()

    def send(self, value: object) -> None:
        with contextlib.suppress(OSError):
            self.wfile.write(json.dumps(value).encode() + b"\n")

    def is_wanted(self) -> bool:
        try:
            return not select.select([self.connection], [], [], 0)[0] or bool(self.connection.recv(1, socket.MSG_PEEK))
        except OSError:
            return False

    def execute(self, body: dict[str, Any]) -> None:
        if body.get("context_id") and body.get("language"):
            raise Refusal(400, "give context_id or language, not both")
        code, variables = field(body, "code", ""), {name: str(v) for name, v in field(body, "env_vars", {}).items()}
        if any(not name or "=" in name or "\0" in name + value for name, value in variables.items()):
            raise Refusal(400, 'env_vars has an empty name, a name with "=", or a NUL')
        kernel = find_context(field(body, "context_id", "")) if body.get("context_id") else defaults[language_of(body)]
        self.begin(200)
        with kernel.lock:
            for line in kernel.execute(code, variables, self.is_wanted) if self.is_wanted() else []:
                self.send(line)
        self.send({"type": "end_of_execution"})

    def manage(self, body: dict[str, Any]) -> Line | list[Line]:
        match self.command, self.path.partition("?")[0].strip("/").split("/"):
            case "GET", ["health"]:
                return {}
            case "GET", ["contexts"]:
                return [kernel.describe() for kernel in list(contexts.values())]
            case "POST", ["contexts"]:
                return add_context(language_of(body), os.path.join(HOME, field(body, "cwd", HOME))).describe()
            case ("POST", ["contexts", context_id, "restart"]) | ("DELETE", ["contexts", context_id]):
                kernel = find_context(context_id)
                # This ends a run that has the lock.
                if kernel.lock.locked():
                    kernel.kill()
                with kernel.lock:
                    kernel.stop()
                    if self.command == "POST":
                        kernel.start()
                    elif kernel not in defaults.values():
                        contexts.pop(kernel.id, None)
                return {}
        raise Refusal(404, f"there is no route {self.command} {self.path}")

    def serve(self) -> None:
        try:
            body = self.read_body()
            if (self.command, self.path) == ("POST", "/execute"):
                return self.execute(body)
            status, answer = 200, self.manage(body)
        except Refusal as refusal:
            status, answer = refusal.status, {"code": refusal.status, "message": refusal.message}
        except ValueError as error:
            status, answer = 400, {"code": 400, "message": f"the body is malformed: {error}"}
        self.begin(status)
        self.send(answer)

    do_GET = do_POST = do_DELETE = serve


if __name__ == "__main__":
    # The port opens last, which is how a build knows that the template is ready.
    python = defaults["python"]
    assert isinstance(python, PythonKernel)
    python.start()
    python.quietly(WARM_UP)
    ThreadingHTTPServer(("127.0.0.1", PORT), Handler).serve_forever()
