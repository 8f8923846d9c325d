"""Creating sandboxes and calling into them. Our samples and the baseline's alternate, so noise hits both."""

import time
from collections.abc import Callable

from harness import STAT_PATH, Floor, Stack, background, running
from results import Sample, at_most, median, report, report_hits, report_latency, timed

POOL_SAMPLES, SAMPLES, CALL_SAMPLES = 100, 40, 300
BUS_PORT = 4299


def _use(stack: Stack, sandbox: str) -> None:
    for _ in range(20):
        stack.exec(sandbox, "/bin/true")


def create_from_pool() -> None:
    with running() as (stack, floor):
        used, _ = stack.create()
        _use(stack, used)
        creates, with_command, restores, commands = [], [], [], []
        for _ in range(POOL_SAMPLES):
            stack.wait_until_quiet()
            restores.append(floor.restore_once())
            stack.wait_until_quiet()
            commands.append(timed(stack.exec, used, "/bin/true")[0])
            stack.wait_until_quiet()
            create, sandbox = stack.timed_create()
            creates.append(create)
            with_command.append(Sample(create + timed(stack.exec, sandbox, "/bin/true")[0], create.from_pool))
            stack.call("DELETE", sandbox)
        report_latency("Create from the pool", creates, restores, {50: 0.1, 99: 0.3})
        report_latency("Create and a first command, against one in a used sandbox", with_command, commands, {50: 1.5})
        report_hits("Those creates", creates, "all")
        time.sleep(2)
        for name, mib in stack.memory_mib("VmRSS").items():
            report(f"Resident when idle: {name}", f"{mib:.1f} MiB", target=at_most(20, mib, " MiB"))


def create_without_pool() -> None:
    with running("node.pool_size=0") as (stack, floor):
        creates, with_command, restores, restores_with_command = [], [], [], []
        for _ in range(SAMPLES):
            stack.wait_until_quiet()
            restores.append(floor.order("restore"))
            restores_with_command.append(restores[-1] + floor.order("exec /bin/true"))
            floor.order("end")
            stack.wait_until_quiet()
            create, sandbox = stack.timed_create()
            creates.append(create)
            with_command.append(Sample(create + timed(stack.exec, sandbox, "/bin/true")[0], create.from_pool))
            stack.call("DELETE", sandbox)
        report_latency("Create with an empty pool", creates, restores, {50: 1.3})
        report_latency(
            "Create with an empty pool, and a first command", with_command, restores_with_command, {50: None}
        )
        report_hits("Those creates", creates, "none")


def create_for_e2b() -> None:
    with running() as (stack, _):
        native, translated = [], []
        for _sample in range(SAMPLES):
            stack.wait_until_quiet()
            create, sandbox = stack.timed_create()
            native.append(create)
            stack.call("DELETE", sandbox)

            stack.wait_until_quiet()
            create, answer = stack.timed_from_pool(stack.call, "POST", "/v2/sandboxes", {"templateID": "base"})
            translated.append(create)
            stack.call("DELETE", f"/v1/sandboxes/sbx_{answer['sandboxID']}")
        report_latency("E2B's create, against the native one", translated, native, {50: 1.2})


def _compare_calls(stack: Stack, floor: Floor, sandbox: str) -> None:
    actions: dict[str, Callable[[], float]] = {
        "bare exec": lambda: floor.order("exec /bin/true"),
        "exec": lambda: timed(stack.exec, sandbox, "/bin/true")[0],
        "bus": lambda: floor.order(f"bus nats://127.0.0.1:{BUS_PORT}"),
        "bare stat": lambda: floor.order(f"stat {STAT_PATH}"),
        "stat": lambda: timed(stack.stat, sandbox)[0],
    }
    times: dict[str, list[float]] = {name: [] for name in actions}
    for sample in range(CALL_SAMPLES + 20):
        for name, action in actions.items():
            time.sleep(0.005)
            took = action()
            if sample >= 20:
                times[name].append(took)
    report_latency("`:exec` of `/bin/true`", times["exec"], times["bare exec"], {50: 1.25})
    trips = [bus + guest for bus, guest in zip(times["bus"], times["bare stat"], strict=True)]
    report_latency("A stat over HTTP, against a NATS and a guest round trip", times["stat"], trips, {50: 3})
    report("Of those, NATS and the guest, p50", "", f"{median(times['bus']):.2f}, {median(times['bare stat']):.2f} ms")


def calls() -> None:
    server = ["nats-server", "--addr=127.0.0.1", f"--port={BUS_PORT}", "--log=/dev/null"]
    with background(*server), running() as (stack, floor):
        sandbox, _ = stack.create()
        floor.order("restore")
        stack.wait_until_quiet()
        _compare_calls(stack, floor, sandbox)
