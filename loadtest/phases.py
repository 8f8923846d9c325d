"""Where the time goes: the means of the services' own metrics, each less what it contains."""

import shutil
import time
from collections.abc import Callable
from statistics import fmean

from harness import Stack, running
from results import report, timed

SAMPLES = 20


def _measure(stack: Stack, prepare: Callable[[], None], action: Callable[[], object]) -> tuple[float, dict[str, float]]:
    """The action's mean, and how much it adds to each series, in milliseconds."""
    totals, added = [], dict[str, float]()
    for _ in range(SAMPLES):
        prepare()
        stack.wait_until_quiet()
        before = stack.metrics("scheduler") | stack.metrics("node")
        totals.append(timed(action)[0])
        for name, value in (stack.metrics("scheduler") | stack.metrics("node")).items():
            added[name] = added.get(name, 0) + (value - before.get(name, 0)) * 1000 / SAMPLES
    return fmean(totals), added


def _report_load(name: str, kind: str, total: float, added: dict[str, float]) -> None:
    def scheduler(phase: str) -> float:
        return added[f'berth_scheduler_operation_seconds_sum{{kind="{kind}",phase="{phase}"}}']

    def node(phase: str) -> float:
        return added[f'berth_node_load_seconds_sum{{phase="{phase}"}}']

    parts = {
        "accept": scheduler("accept"),
        **{phase: node(phase) for phase in ["image", "vm", "guest", "network"]},
        "record": added['berth_node_step_seconds_sum{kind="load",phase="record"}'],
    }
    parts["the rest"] = total - sum(parts.values())
    report(f"{name}, mean: {', '.join(f'{phase} {ms:.1f}' for phase, ms in parts.items())}", f"{total:.1f} ms")


def _create(stack: Stack, name: str) -> None:
    made: list[str] = []

    def delete() -> None:
        while made:
            stack.call("DELETE", made.pop())

    _report_load(name, "create_sandbox", *_measure(stack, delete, lambda: made.append(stack.create()[0])))


def _wake(stack: Stack, sandbox: str) -> None:
    def put_away() -> None:
        stack.operate(sandbox, "suspend")
        for copy in stack.directory.glob("pool/images/snap_*"):
            shutil.rmtree(copy, ignore_errors=True)

    _report_load("Cold wake", "wake_sandbox", *_measure(stack, put_away, lambda: stack.operate(sandbox, "wake")))


def _exec(stack: Stack, sandbox: str) -> None:
    """Each of these calls goes one step further than the one before."""
    calls: dict[str, Callable[[], object]] = {
        "HTTP and the database": lambda: stack.call("GET", f"{sandbox}/ports"),
        "the bus and the guest channel": lambda: stack.stat(sandbox),
        "the process": lambda: stack.exec(sandbox, "/bin/true"),
    }
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for name in [*calls] * 5 * SAMPLES:
        time.sleep(0.01)
        samples[name].append(timed(calls[name])[0])
    means = [fmean(each) for each in samples.values()]
    parts = [f"{name} {mean - inner:.1f}" for name, mean, inner in zip(calls, means, [0, *means], strict=False)]
    report(f"Exec, mean: {', '.join(parts)}", f"{means[-1]:.1f} ms")


def phases() -> None:
    with running() as (stack, _):
        _create(stack, "Create from the pool")
    with running("node.pool_size=0") as (stack, _):
        _create(stack, "Create with an empty pool")
        sandbox, _pooled = stack.create()
        _exec(stack, sandbox)
        _wake(stack, sandbox)
