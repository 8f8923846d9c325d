"""Creating sandboxes and running a command. Our samples and the baseline's alternate, so noise hits both."""

import time

from harness import Floor, Stack, report, report_latency, running, timed

SAMPLES = 60
EXEC_SAMPLES = 300


def _creates(stack: Stack, floor: Floor, kind: str, pooled: bool, targets: dict[int, float | None]) -> None:
    creates, with_command, restores, restores_with_command, hits = [], [], [], [], 0
    for _ in range(SAMPLES):
        stack.wait_until_quiet()
        restores.append(floor.order("restore"))
        restores_with_command.append(restores[-1] + floor.order("exec /bin/true"))
        floor.order("end")

        stack.wait_until_quiet()
        create_ms, (sandbox, from_pool) = timed(stack.create)
        command_ms, _ = timed(stack.exec, sandbox, "/bin/true")
        creates.append(create_ms)
        with_command.append(create_ms + command_ms)
        hits += from_pool
        stack.call("DELETE", sandbox)
    report_latency(f"Create, {kind}", creates, restores, targets)
    report_latency(f"Create plus first command, {kind}", with_command, restores_with_command, {50: None})
    report(f"Creates served by the pool, {kind}", f"{hits} of {SAMPLES}", target="all" if pooled else "none")


def create_from_pool() -> None:
    with running() as (stack, floor):
        _creates(stack, floor, "warm pool", True, {50: 0.2, 90: 0.4})
        time.sleep(2)
        for name, mib in stack.memory_mib("VmRSS").items():
            verdict = "met" if mib <= 20 else "MISSED"
            report(f"Resident when idle: {name}", f"{mib:.1f} MiB", target=f"at most 20 MiB: {verdict}")


def create_without_pool() -> None:
    with running("node.pool_size=0") as (stack, floor):
        _creates(stack, floor, "empty pool", False, {50: 2})


def create_for_e2b() -> None:
    with running() as (stack, _):
        native, translated = [], []
        for _sample in range(SAMPLES):
            stack.wait_until_quiet()
            create_ms, (sandbox, _pooled) = timed(stack.create)
            native.append(create_ms)
            stack.call("DELETE", sandbox)

            stack.wait_until_quiet()
            create_ms, answer = timed(stack.call, "POST", "/v2/sandboxes", {"templateID": "base"})
            translated.append(create_ms)
            stack.call("DELETE", f"/v1/sandboxes/sbx_{answer['sandboxID']}")
        report_latency("E2B's create, against the native one", translated, native, {50: 1.2})


def execute() -> None:
    with running() as (stack, floor):
        sandbox, _ = stack.create()
        floor.order("restore")
        for _ in range(20):
            floor.order("exec /bin/true")
            stack.exec(sandbox, "/bin/true")
        stack.wait_until_quiet()
        ours, bare = [], []
        for _ in range(EXEC_SAMPLES):
            time.sleep(0.005)
            bare.append(floor.order("exec /bin/true"))
            time.sleep(0.005)
            ours.append(timed(stack.exec, sandbox, "/bin/true")[0])
        report_latency("`:exec` of `/bin/true`", ours, bare, {50: 1.25})
