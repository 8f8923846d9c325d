"""Writes every sample to a table, and draws each distribution beside its baseline's."""

import csv
import math
from collections.abc import Sequence
from html import escape
from pathlib import Path

from results import Series, pool_result

COLUMNS, WIDTH, HEIGHT = 3, 360, 170
LEFT, RIGHT, TOP, BOTTOM = 40, 340, 30, 140
OURS, MISS, BASELINE = "#1f6feb", "#d1242f", "#8c959f"


def _panel(series: Series) -> str:
    """The share of samples that took at most so long, on a logarithmic axis."""
    every = [*series.ours, *series.baseline]
    low, high = math.log10(min(every) / 1.3), math.log10(max(every) * 1.3)

    def x(ms: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * (math.log10(ms) - low) / (high - low), 1)

    def y(share: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * share, 1)

    def curve(samples: Sequence[float], colour: str) -> str:
        ranked = [(sample, y((rank + 1) / len(samples))) for rank, sample in enumerate(sorted(samples))]
        steps = "".join(f"H{x(sample)}V{height}" for sample, height in ranked)
        misses = [
            f'<circle cx="{x(s)}" cy="{h}" r="1.6" fill="{MISS}"/>' for s, h in ranked if pool_result(s) == "miss"
        ]
        return f'<path d="M{x(min(samples))} {BOTTOM}{steps}" fill="none" stroke="{colour}"/>' + "".join(misses)

    parts = [f'<text x="{LEFT}" y="20" font-weight="bold">{escape(series.measure.replace("`", ""))}</text>']
    digits = (1, 2, 5) if high - low > 1 else (1, 1.5, 2, 3, 4, 5, 7)
    for ms in (digit * 10.0**power for power in range(-2, 6) for digit in digits):
        if LEFT <= x(ms) <= RIGHT:
            parts.append(f'<path d="M{x(ms)} {TOP}V{BOTTOM}" stroke="#eee"/>')
            parts.append(f'<text x="{x(ms)}" y="{BOTTOM + 13}" text-anchor="middle">{ms:g}</text>')
    for share in 0, 0.5, 1:
        parts.append(f'<path d="M{LEFT} {y(share)}H{RIGHT}" stroke="#ddd"/>')
        parts.append(f'<text x="{LEFT - 4}" y="{y(share) + 3}" text-anchor="end">{share:.0%}</text>')
    return "".join([*parts, curve(series.baseline, BASELINE), curve(series.ours, OURS)])


def _picture(latencies: list[Series]) -> str:
    width, height = COLUMNS * WIDTH, math.ceil(len(latencies) / COLUMNS) * HEIGHT + 30
    key = [(OURS, "Berth."), (MISS, "A miss of the warm pool."), (BASELINE, "The baseline.")]
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}"',
        'font-family="sans-serif" font-size="9">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
        f'<text x="{LEFT}" y="18" font-size="12">The share of samples that took at most so many milliseconds.',
        *(f'<tspan dx="8" fill="{colour}">{words}</tspan>' for colour, words in key),
        "</text>",
    ]
    for index, series in enumerate(latencies):
        row, column = divmod(index, COLUMNS)
        lines.append(f'<g transform="translate({column * WIDTH} {row * HEIGHT + 25})">{_panel(series)}</g>')
    return "\n".join([*lines, "</svg>\n"])


def save(latencies: list[Series], folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    (folder / "latency.svg").write_text(_picture(latencies))
    with (folder / "samples.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["measure", "of", "ms", "pool"])
        for series in latencies:
            for side, samples in ("berth", series.ours), ("baseline", series.baseline):
                table.writerows([series.measure, side, f"{each:.3f}", pool_result(each)] for each in samples)
