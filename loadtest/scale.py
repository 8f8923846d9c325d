"""The control plane with 200 simulated nodes and 100,000 sandboxes."""

import re
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from harness import BERTH, BUILD, Stack, cpu_seconds, running
from results import report, report_latency, report_rate, timed

NODES, FEW, MANY = 200, 10_000, 100_000
CLIENTS, SAMPLES, LOAD_S, IDLE_S = 32, 500, 10, 20
# Until every node has sent an inventory that was found right.
SETTLE_S = 35
POSTGRES = max(Path("/usr/lib/postgresql").glob("*/bin"))


def _start_nodes(stack: Stack, undo: ExitStack, numbers: range) -> None:
    def start(command: list[str]) -> "subprocess.Popen[bytes]":
        process = undo.enter_context(subprocess.Popen(command))
        undo.callback(process.kill)
        return process

    nodes = []
    for number in numbers:
        name = f"simulated-{number}"
        grant = subprocess.check_output([BERTH, "cluster", "node", "--dir", stack.directory, name], text=True).strip()
        settings = [
            f"node.id={name}",
            "node.memory_mib=131072",
            f"bus.url={stack.env['BERTH_NATS_URL']}",
            f"bus.creds={grant}/node.creds",
        ]
        command = [
            str(BUILD / "loadtest/berth-simulated-node"),
            "--set=log.level=error",
            *(f"--set={one}" for one in settings),
        ]
        nodes.append((command, start(command)))
    stack.connection = stack.connect()
    deadline = time.monotonic() + 120
    while len(stack.call("GET", "/v1/nodes?limit=1000")["data"]) <= numbers.stop:
        if time.monotonic() > deadline:
            raise RuntimeError("the simulated nodes have not registered")
        # As a supervisor would: NATS now and then refuses a good client.
        nodes = [(command, process if process.poll() is None else start(command)) for command, process in nodes]
        time.sleep(0.5)


def _postgres(stack: Stack, program: str, *arguments: str) -> str:
    command = [str(POSTGRES / program), "-h", "/proc/self/cwd", *arguments, "berth"]
    return subprocess.check_output(
        command, user="postgres", cwd=stack.directory / "run/postgres", text=True, stderr=subprocess.DEVNULL
    )


def _rate(stack: Stack, work: Callable[[Stack], int]) -> float:
    """Operations a second, of clients that each do `work` and say how many that was."""
    clients = [Stack(stack.directory) for _ in range(CLIENTS)]
    with ThreadPoolExecutor(CLIENTS) as pool:
        elapsed, count = timed(lambda: sum(pool.map(work, clients)))
    return float(count / elapsed * 1000)


def _fill(stack: Stack, count: int) -> float:
    numbers = iter(range(count))
    return _rate(stack, lambda client: sum(bool(client.create()) for _ in numbers))


def _live_and_die(client: Stack) -> int:
    count, deadline = 0, time.monotonic() + LOAD_S
    while time.monotonic() < deadline:
        sandbox, _ = client.create()
        for verb in ["pause", "wake", "suspend", "wake"]:
            client.operate(sandbox, verb)
        client.call("DELETE", sandbox)
        count += 6
    return count


def _cpu_seconds(stack: Stack) -> float:
    pids = stack.pids()
    chosen = [pids[name] for name in ["edge", "scheduler", "credential", "nats", "postgres"]]
    chosen += map(int, Path(f"/proc/{pids['postgres']}/task/{pids['postgres']}/children").read_text().split())
    return cpu_seconds(chosen)


def _idle_percent(stack: Stack) -> float:
    """After the vacuum that the last load has made due."""
    _postgres(stack, "psql", "-Xc", "VACUUM ANALYZE")
    time.sleep(SETTLE_S)
    before = _cpu_seconds(stack)
    time.sleep(IDLE_S)
    return (_cpu_seconds(stack) - before) / IDLE_S * 100


def _latencies(stack: Stack) -> dict[str, list[float]]:
    stack.connection = stack.connect()
    samples: dict[str, list[float]] = {"Create": [], "List a page of 100": []}
    for _ in range(SAMPLES):
        elapsed, (sandbox, _) = timed(stack.create)
        samples["Create"].append(elapsed)
        stack.call("DELETE", sandbox)
        samples["List a page of 100"].append(timed(stack.call, "GET", "/v1/sandboxes")[0])
    return samples


def _throughput(stack: Stack) -> None:
    _postgres(stack, "pgbench", "-iq", "-s", "10")
    ours, theirs = [], []
    for _ in range(3):
        ours.append(_rate(stack, _live_and_die))
        # As many connections as the scheduler has.
        theirs.append(
            float(re.findall(r"tps = ([\d.]+)", _postgres(stack, "pgbench", "-N", "-c4", "-j2", f"-T{LOAD_S}"))[0])
        )
    report_rate("Simulated nodes: lifecycle operations, against `pgbench -N`", ours, theirs, "/s", 0.1)


def _database_bytes(stack: Stack) -> int:
    return int(_postgres(stack, "psql", "-XAtc", "SELECT pg_database_size('berth')"))


def scale() -> None:
    with running("node.pool_size=0") as (stack, _), ExitStack() as undo:
        stack.call("POST", "/v1/nodes/local:cordon")
        _start_nodes(stack, undo, range(NODES // 4))
        _fill(stack, FEW)
        quarter = _idle_percent(stack)
        _start_nodes(stack, undo, range(NODES // 4, NODES))
        idle_with_few, with_few, size = _idle_percent(stack), _latencies(stack), _database_bytes(stack)
        report(f"Simulated nodes: creates, up to {MANY:,} sandboxes", f"{_fill(stack, MANY - FEW):.0f} /s")
        report(
            "Simulated nodes: database growth for a create",
            f"{(_database_bytes(stack) - size) / (MANY - FEW) / 1024:.1f} KiB",
        )
        idle_with_many = _idle_percent(stack)
        for name, samples in _latencies(stack).items():
            report_latency(
                f"Simulated nodes: {name.lower()} at {MANY:,} sandboxes, against {FEW:,}",
                samples,
                with_few[name],
                {50: 1.3},
            )
        for measure, value, baseline in [
            (f"{MANY:,} sandboxes, against {FEW:,}", idle_with_many, idle_with_few),
            (f"{NODES} nodes, against {NODES // 4}", idle_with_few, quarter),
        ]:
            report(
                f"Simulated nodes: idle share of a core with {measure}",
                f"{value:.1f}%",
                f"{baseline:.1f}%",
                f"{value / baseline:.2f}",
            )
        _throughput(stack)
