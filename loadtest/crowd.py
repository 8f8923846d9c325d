"""A hundred VMs on one node, beside a hundred bare ones."""

import re
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from harness import Floor, Stack, children, cpu_seconds, proc_text, running
from results import Sample, at_most, median, report, report_hits, report_latency, timed

CROWD, FEW = 100, 10
BURSTS, GROWTH_SAMPLES, STATS_PER_SAMPLE = 3, 30, 10
# A crowd is never quiet, so these wait for a fixed time: for the guests to give back memory, and for the pool's refill.
SETTLE_S, REFILL_S = 10, 1


def _delete(stack: Stack, sandboxes: Sequence[str]) -> None:
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda sandbox: stack.another_client().call("DELETE", sandbox), sandboxes))
    stack.wait_until_quiet()


def _create_and_run(client: Stack) -> tuple[Sample, str]:
    create, sandbox = client.timed_create()
    return Sample(create + timed(client.exec, sandbox, "/bin/true")[0], create.from_pool), sandbox


def burst() -> None:
    """Any that fails ends the benchmark."""
    walls: dict[str, list[float]] = {"ours": [], "bare": []}
    ours: list[Sample] = []
    bare: list[float] = []
    with running() as (stack, floor), floor.many(CROWD) as floors, ThreadPoolExecutor(CROWD) as pool:
        for _ in range(BURSTS):
            stack.wait_until_quiet()
            wall, times = timed(
                lambda: list(pool.map(lambda f: f.order("restore") + f.order("exec /bin/true"), floors))
            )
            walls["bare"].append(wall)
            bare += times
            list(pool.map(lambda each: each.order("end"), floors))

            clients = [stack.another_client() for _ in range(CROWD)]
            stack.wait_until_quiet()
            wall, results = timed(lambda each: list(pool.map(_create_and_run, each)), clients)
            walls["ours"].append(wall)
            ours += [took for took, _ in results]
            _delete(stack, [sandbox for _, sandbox in results])
    report_latency(f"{CROWD} creates at once, each with a command: all", walls["ours"], walls["bare"], {50: 1.3})
    report_latency(f"{CROWD} creates at once, each with a command: each", ours, bare, {50: 1.3})
    report_hits("Those creates, of which none failed", ours)


def _share_mib(pids: set[int]) -> float:
    """Of each in the crowd. A page that several processes map counts once among them."""
    texts = [proc_text(pid, "smaps_rollup") for pid in pids]
    return sum(int(size) for text in texts for size in re.findall(r"^Pss: *(\d+)", text, re.M)) / 1024 / CROWD


def _idle_cores(pids: set[int]) -> float:
    before = cpu_seconds(pids)
    time.sleep(SETTLE_S)
    return (cpu_seconds(pids) - before) / SETTLE_S


def _family(pid: int) -> set[int]:
    return {pid}.union(*map(_family, children(pid)))


def density() -> None:
    """One crowd after the other, since they would share the snapshot's pages."""
    with running() as (stack, floor), ThreadPoolExecutor(2) as pool:
        with floor.many(CROWD) as floors:
            bare = []
            for order in "restore", "exec /bin/true":
                list(pool.map(Floor.order, floors, [order] * CROWD))
                time.sleep(SETTLE_S)
                bare.append(_share_mib({pid for each in floors for pid in children(each.process.pid)}))
            bare_cores = _idle_cores({pid for each in floors for pid in children(each.process.pid)})

        def report_share(measure: str, baseline: float) -> None:
            time.sleep(SETTLE_S)
            value = _share_mib(_family(stack.status()["pid"]) | set(stack.vmms()))
            ratio = value / baseline
            report(measure, f"{value:.1f} MiB", f"{baseline:.1f} MiB", f"{ratio:.2f}", at_most(1.1, ratio))

        sandboxes = list(pool.map(lambda _: stack.another_client().create()[0], range(CROWD)))
        report_share(f"Memory of each of {CROWD} idle sandboxes, never used", bare[0])
        list(pool.map(lambda sandbox: stack.another_client().exec(sandbox, "/bin/true"), sandboxes))
        report_share(f"Memory of each of {CROWD} idle sandboxes, after a command", bare[1])
        cores = _idle_cores(_family(stack.status()["pid"]) | set(stack.vmms()))
        report("Share of a core that they all use", f"{cores:.0%}", f"{bare_cores:.0%}", f"{cores / bare_cores:.2f}")
        _delete(stack, sandboxes)


def _sample_among(stack: Stack, floor: Floor, used: str) -> dict[str, list[float]]:
    times: dict[str, list[float]] = {"Create": [], "Stat": [], "floor": []}
    time.sleep(SETTLE_S)
    for _ in range(GROWTH_SAMPLES):
        times["floor"].append(floor.restore_once())
        for _call in range(STATS_PER_SAMPLE):
            time.sleep(0.02)
            times["Stat"].append(timed(stack.stat, used)[0])
        create, sandbox = stack.timed_create()
        times["Create"].append(create)
        stack.call("DELETE", sandbox)
        time.sleep(REFILL_S)
    return times


def growth() -> None:
    with running() as (stack, floor):
        sandboxes = [stack.create()[0] for _ in range(FEW)]
        few = _sample_among(stack, floor, sandboxes[0])
        sandboxes += [stack.create()[0] for _ in range(CROWD - FEW)]
        many = _sample_among(stack, floor, sandboxes[0])
        limit = median(many["floor"]) / median(few["floor"])
        for name, target in ("floor", None), ("Create", limit), ("Stat", limit):
            measure = f"{'The floor' if name == 'floor' else name} among {CROWD} sandboxes, against {FEW}"
            report_latency(measure, many[name], few[name], {50: target})
        _delete(stack, sandboxes)
