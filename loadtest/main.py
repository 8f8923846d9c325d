"""Prints the results as a Markdown table, and leaves the samples and their picture in build/results."""

import sys
from collections.abc import Callable

import crowd
import docker
import gateway
import lifecycle
import phases
import plots
import pulls
import scale
import snapshots
import streams
import templates
from harness import BUILD
from results import LATENCIES, report

BENCHMARKS: dict[str, Callable[[], None]] = {
    "create": lifecycle.create_from_pool,
    "create-cold": lifecycle.create_without_pool,
    "create-e2b": lifecycle.create_for_e2b,
    "exec": lifecycle.calls,
    "run": docker.run_beside_docker,
    "phases": phases.phases,
    "burst": crowd.burst,
    "density": crowd.density,
    "growth": crowd.growth,
    "throughput": streams.throughput,
    "memory": streams.memory,
    "concurrency": streams.concurrency,
    "freeze": snapshots.freeze,
    "fork": snapshots.fork_and_rollback,
    "suspend": snapshots.suspend_and_wake,
    "suspend-again": snapshots.suspend_again,
    "gateway": gateway.gateway,
    "templates": templates.templates,
    "pull": pulls.pulls,
    "scale": scale.scale,
}


def main(names: list[str]) -> None:
    if unknown := set(names) - set(BENCHMARKS):
        sys.exit(f"there is no benchmark {unknown.pop()}; there are: {', '.join(BENCHMARKS)}")
    report("Measure", "Berth", "Baseline", "Ratio", "Target")
    print("|---|---|---|---|---|")
    for name in names or BENCHMARKS:
        BENCHMARKS[name]()
        plots.save(LATENCIES, BUILD / "results")


if __name__ == "__main__":
    main(sys.argv[1:])
