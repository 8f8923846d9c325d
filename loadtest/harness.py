"""A stack to measure, the bare VMM beside it, and the table of results."""

import http.client
import json
import math
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

BUILD = Path(__file__).resolve().parent.parent / "build"
BERTH = str(BUILD / "bin/berth")


def percentile(samples: list[float], share: float) -> float:
    """The nearest-rank percentile."""
    return sorted(samples)[math.ceil(share * len(samples)) - 1]


def timed(action: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    """Milliseconds, and the result."""
    started = time.perf_counter()
    result = action(*arguments)
    return (time.perf_counter() - started) * 1000, result


def report(measure: str, value: str, baseline: str = "", ratio: str = "", target: str = "") -> None:
    print(f"| {measure} | {value} | {baseline} | {ratio} | {target} |", flush=True)


def report_latency(measure: str, ours: list[float], bare: list[float], targets: dict[int, float | None]) -> None:
    """Each percentile of ours against the baseline's median."""
    baseline = percentile(bare, 0.5)
    for rank, target in targets.items():
        value = percentile(ours, rank / 100)
        ratio = value / baseline
        verdict = "" if target is None else f"at most {target}: {'met' if ratio <= target else 'MISSED'}"
        report(f"{measure}, p{rank}", f"{value:.1f} ms", f"{baseline:.1f} ms", f"{ratio:.2f}", verdict)


class Stack:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        lines = subprocess.check_output([BERTH, "env", "--dir", directory], text=True).splitlines()
        self.env = dict(line.removeprefix("export ").split("=", 1) for line in lines)
        self.headers = {"Authorization": f"Bearer {self.env['BERTH_API_KEY']}"}
        self.connection = self.connect()

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection(self.env["BERTH_URL"].removeprefix("http://"), timeout=600, blocksize=1 << 18)

    def call(self, method: str, path: str, body: object = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        self.connection.request(method, path, data, {**self.headers, "Prefer": "wait=120"})
        response = self.connection.getresponse()
        answer = json.load(response)
        if response.status >= 300 or answer.get("operation", {"state": "succeeded"})["state"] != "succeeded":
            raise RuntimeError(f"{method} {path}: {answer}")
        return answer

    def create(self, **resources: int) -> tuple[str, bool]:
        """The running sandbox's path, and whether it came from the pool."""
        answer = self.call("POST", "/v1/sandboxes", {"resources": resources})
        return f"/v1/sandboxes/{answer['sandbox_id']}", answer["operation"]["result"]["from_pool"]

    def operate(self, sandbox: str, verb: str, **body: object) -> Any:
        return self.call("POST", f"{sandbox}:{verb}", body)["operation"]["result"]

    def exec(self, sandbox: str, *command: str) -> str:
        answer = self.call("POST", f"{sandbox}:exec", {"command": command})
        if answer["exit_code"] != 0:
            raise RuntimeError(f"{command}: {answer}")
        return str(answer["stdout"])

    def pids(self) -> dict[str, int]:
        status = json.loads(subprocess.check_output([BERTH, "status", "--dir", self.directory, "--json"]))
        return {service["name"]: service["pid"] for service in status["services"]}

    def memory_mib(self, field: str) -> dict[str, float]:
        """A field of each service's /proc/PID/status."""
        texts = {name: Path(f"/proc/{pid}/status").read_text() for name, pid in self.pids().items()}
        return {name: int(text.split(f"{field}:")[1].split()[0]) / 1024 for name, text in texts.items()}

    def wait_until_quiet(self) -> None:
        """Until the machine is idle, so that no sample pays for the pool's refill or the sample before."""
        for _ in range(100):
            before = Path("/proc/stat").read_text().split()[1:4]
            time.sleep(0.15)
            after = Path("/proc/stat").read_text().split()[1:4]
            if sum(map(int, after)) - sum(map(int, before)) <= 2:
                return


class Floor:
    """Orders for berth-floor, on the stack's own base snapshot and file system."""

    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self.process = process

    def order(self, line: str) -> float:
        assert self.process.stdin and self.process.stdout
        print(line, file=self.process.stdin, flush=True)
        return float(self.process.stdout.readline())


@contextmanager
def running(*settings: str) -> Iterator[tuple[Stack, Floor]]:
    parent = Path(tempfile.mkdtemp(prefix="berth-load-", dir="/var/tmp"))
    parent.chmod(0o755)
    directory = parent / "stack"
    try:
        options = [f"--set={setting}" for setting in ["node.demand_window_s=0", *settings]]
        up = [BERTH, "up", "--detach", f"--dir={directory}", "--listen=127.0.0.1:0", *options]
        subprocess.run(up, check=True, stderr=subprocess.DEVNULL)
        stack = Stack(directory)
        sandbox, _ = stack.create()
        accelerator = stack.call("GET", sandbox)["accelerator"]
        stack.call("DELETE", sandbox)
        (base,) = directory.glob("pool/images/base_*")
        scratch = directory / "pool/floor"
        scratch.mkdir()
        command = [BUILD / "loadtest/berth-floor", base, scratch, accelerator]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
            yield stack, Floor(process)
    finally:
        subprocess.run([BERTH, "down", "--purge", "--dir", directory], check=True, stderr=subprocess.DEVNULL)
        shutil.rmtree(parent)
