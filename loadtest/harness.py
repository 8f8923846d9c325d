"""A stack to measure, and the bare VMM beside it."""

import copy
import http.client
import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from results import Sample, timed

BUILD = Path(__file__).resolve().parent.parent / "build"
BERTH = str(BUILD / "bin/berth")
STAT_PATH = "/etc/passwd"
MONITOR_PORT, MONITORED = 7790, ["edge", "scheduler", "credential", "node", "volume", "gateway"]


def children(pid: int) -> list[int]:
    return [int(child) for child in subprocess.run(["pgrep", "-P", str(pid)], capture_output=True).stdout.split()]


def proc_text(pid: int, name: str) -> str:
    """Empty if the process has ended, as PostgreSQL's workers do at any time."""
    try:
        return Path(f"/proc/{pid}/{name}").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return ""


def cpu_seconds(pids: Iterable[int]) -> float:
    """With those of their children that have ended."""
    fields = [proc_text(pid, "stat").rpartition(")")[2].split()[11:15] for pid in pids]
    return sum(int(ticks) for each in fields for ticks in each) / os.sysconf("SC_CLK_TCK")


@contextmanager
def background(*command: str | Path) -> Iterator[int]:
    with subprocess.Popen(command) as process:
        try:
            yield process.pid
        finally:
            process.terminate()


class Stack:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        lines = subprocess.check_output([BERTH, "env", "--dir", directory], text=True).splitlines()
        self.env = dict(line.removeprefix("export ").split("=", 1) for line in lines)
        self.headers = {"Authorization": f"Bearer {self.env['BERTH_API_KEY']}"}
        self.connection = self.connect()

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection(self.env["BERTH_URL"].removeprefix("http://"), timeout=600, blocksize=1 << 18)

    def another_client(self) -> "Stack":
        other = copy.copy(self)
        other.connection = self.connect()
        other.connection.connect()
        return other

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

    def timed_create(self) -> tuple[Sample, str]:
        took, (sandbox, from_pool) = timed(self.create)
        return Sample(took, from_pool), sandbox

    def metrics(self, service: str) -> dict[str, float]:
        """Each series, by its name and labels."""
        connection = http.client.HTTPConnection("127.0.0.1", MONITOR_PORT + MONITORED.index(service))
        connection.request("GET", "/metrics")
        lines = [line.rpartition(" ") for line in connection.getresponse().read().decode().splitlines()]
        return {name: float(value) for name, _, value in lines if not name.startswith("#")}

    def timed_from_pool(self, action: Callable[..., Any], *arguments: Any) -> tuple[Sample, Any]:
        """For what does not itself say where its VMs came from. It is a hit if none missed."""
        misses = 'berth_node_pool_claims_total{result="miss"}'
        before = self.metrics("node").get(misses)
        took, result = timed(action, *arguments)
        return Sample(took, self.metrics("node").get(misses) == before), result

    def stat(self, sandbox: str) -> None:
        self.call("POST", f"{sandbox}/files:stat", {"path": STAT_PATH})

    def operate(self, sandbox: str, verb: str, **body: object) -> Any:
        return self.call("POST", f"{sandbox}:{verb}", body)["operation"]["result"]

    def exec(self, sandbox: str, *command: str) -> str:
        answer = self.call("POST", f"{sandbox}:exec", {"command": command})
        if answer["exit_code"] != 0:
            raise RuntimeError(f"{command}: {answer}")
        return str(answer["stdout"])

    def status(self) -> Any:
        return json.loads(subprocess.check_output([BERTH, "status", "--dir", self.directory, "--json"]))

    def pids(self) -> dict[str, int]:
        return {service["name"]: service["pid"] for service in self.status()["services"]}

    def vmms(self) -> list[int]:
        """Those of the warm pool too."""
        cgroup = json.loads((self.directory / "stack.json").read_text())["id"]
        root = Path("/sys/fs/cgroup")
        lists = [*root.glob(f"{cgroup}/vm_*/cgroup.procs"), *root.glob(f"pids/{cgroup}/vm_*/cgroup.procs")]
        return [int(pid) for each in lists for pid in each.read_text().split()]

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

    def __init__(self, base: Path, accelerator: str) -> None:
        self.base, self.accelerator = base, accelerator

    def __enter__(self) -> "Floor":
        self.scratch = tempfile.mkdtemp(prefix="floor", dir=self.base.parent.parent)
        command = [str(BUILD / "loadtest/berth-floor"), str(self.base), self.scratch, self.accelerator]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.order("ready")
        return self

    def __exit__(self, *_: object) -> None:
        self.process.communicate()
        shutil.rmtree(self.scratch)

    def order(self, line: str) -> float:
        assert self.process.stdin and self.process.stdout
        print(line, file=self.process.stdin, flush=True)
        return float(self.process.stdout.readline())

    def restore_once(self) -> float:
        took = self.order("restore")
        self.order("end")
        return took

    @contextmanager
    def many(self, count: int) -> Iterator[list["Floor"]]:
        with ExitStack() as floors:
            yield [floors.enter_context(Floor(self.base, self.accelerator)) for _ in range(count)]


@contextmanager
def running(*settings: str) -> Iterator[tuple[Stack, Floor]]:
    parent = Path(tempfile.mkdtemp(prefix="berth-load-", dir="/var/tmp"))
    parent.chmod(0o755)
    directory = parent / "stack"
    try:
        always = ["node.demand_window_s=0", f"monitor.listen=127.0.0.1:{MONITOR_PORT}"]
        options = [f"--set={setting}" for setting in [*always, *settings]]
        up = [BERTH, "up", "--detach", f"--dir={directory}", "--listen=127.0.0.1:0", *options]
        subprocess.run(up, check=True, stderr=subprocess.DEVNULL)
        stack = Stack(directory)
        sandbox, _ = stack.create()
        accelerator = stack.call("GET", sandbox)["accelerator"]
        stack.call("DELETE", sandbox)
        (base,) = directory.glob("pool/images/base_*")
        with Floor(base, accelerator) as floor:
            yield stack, floor
    finally:
        subprocess.run([BERTH, "down", "--purge", "--dir", directory], check=True, stderr=subprocess.DEVNULL)
        shutil.rmtree(parent)
