"""The table of results, and the samples behind it."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any


class Sample(float):
    """Milliseconds of something that took a VM, and whether the warm pool had one."""

    from_pool: bool

    def __new__(cls, value: float, from_pool: bool) -> "Sample":
        sample = super().__new__(cls, value)
        sample.from_pool = from_pool
        return sample


@dataclass
class Series:
    measure: str
    ours: Sequence[float]
    baseline: Sequence[float]


LATENCIES: list[Series] = []


def pool_result(sample: float) -> str:
    return "" if not isinstance(sample, Sample) else "hit" if sample.from_pool else "miss"


def percentile(samples: Sequence[float], share: float) -> float:
    """The nearest-rank percentile."""
    return sorted(samples)[math.ceil(share * len(samples)) - 1]


def median(samples: Sequence[float]) -> float:
    return percentile(samples, 0.5)


def timed(action: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    """Milliseconds, and the result."""
    started = time.perf_counter()
    result = action(*arguments)
    return (time.perf_counter() - started) * 1000, result


def at_most(limit: float, value: float, unit: str = "") -> str:
    return f"at most {limit:.3g}{unit}: {'met' if value <= limit else 'MISSED'}"


def at_least(limit: float, value: float) -> str:
    return f"at least {limit:.3g}: {'met' if value >= limit else 'MISSED'}"


def report(measure: str, value: str, baseline: str = "", ratio: str = "", target: str = "") -> None:
    print(f"| {measure} | {value} | {baseline} | {ratio} | {target} |", flush=True)


def report_latency(
    measure: str, ours: Sequence[float], bare: Sequence[float], targets: dict[int, float | None]
) -> None:
    """Each percentile of ours against the baseline's median."""
    LATENCIES.append(Series(measure, ours, bare))
    baseline = median(bare)
    places = 2 if baseline < 10 else 1
    for rank, target in targets.items():
        value = percentile(ours, rank / 100)
        ratio = value / baseline
        verdict = "" if target is None else at_most(target, ratio)
        report(f"{measure}, p{rank}", f"{value:.{places}f} ms", f"{baseline:.{places}f} ms", f"{ratio:.2f}", verdict)


def report_rate(measure: str, ours: Sequence[float], bare: Sequence[float], unit: str, target: float) -> None:
    value, baseline = median(ours), median(bare)
    ratio = value / baseline
    report(f"{measure}, p50", f"{value:.0f} {unit}", f"{baseline:.0f} {unit}", f"{ratio:.2f}", at_least(target, ratio))


def report_hits(measure: str, samples: Sequence[Sample], target: str = "") -> None:
    hits = sum(sample.from_pool for sample in samples)
    report(f"{measure}: served by the pool", f"{hits} of {len(samples)}", target=target)
