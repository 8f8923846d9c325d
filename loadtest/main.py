"""Prints the results as a Markdown table."""

import sys
from collections.abc import Callable

import gateway
import lifecycle
import scale
import snapshots
import streams
import templates
from harness import report

BENCHMARKS: dict[str, Callable[[], None]] = {
    "create": lifecycle.create_from_pool,
    "create-cold": lifecycle.create_without_pool,
    "create-e2b": lifecycle.create_for_e2b,
    "exec": lifecycle.execute,
    "throughput": streams.throughput,
    "memory": streams.memory,
    "concurrency": streams.concurrency,
    "freeze": snapshots.freeze,
    "fork": snapshots.fork_and_rollback,
    "suspend": snapshots.suspend_and_wake,
    "gateway": gateway.gateway,
    "templates": templates.templates,
    "scale": scale.scale,
}


def main(names: list[str]) -> None:
    if unknown := set(names) - set(BENCHMARKS):
        sys.exit(f"there is no benchmark {unknown.pop()}; there are: {', '.join(BENCHMARKS)}")
    report("Measure", "Berth", "Baseline", "Ratio", "Target")
    print("|---|---|---|---|---|")
    for name in names or BENCHMARKS:
        BENCHMARKS[name]()


if __name__ == "__main__":
    main(sys.argv[1:])
