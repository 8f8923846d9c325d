"""A cached rebuild beside the first build, and creates of a large template beside those of `base`."""

import os
import subprocess
import tempfile
from pathlib import Path

from harness import BERTH, Stack, running
from results import report, report_latency, timed

BUILDS, CREATES = 5, 40

DOCKERFILE = """FROM base
WORKDIR /app
COPY . .
RUN python3 -m compileall -q .
RUN git init -q && git add .
CMD python3 -m http.server
"""


def _build(stack: Stack, name: str, context: Path, *options: str) -> None:
    command = [BERTH, "template", "build", name, str(context), *options]
    subprocess.run(command, env={**os.environ, **stack.env}, check=True, capture_output=True)


def _measure_rebuild(stack: Stack, context: Path) -> None:
    (context / "Dockerfile").write_text(DOCKERFILE)
    first: list[float] = []
    again: list[float] = []
    for sample in range(BUILDS):
        for number in range(100):
            (context / f"module{number}.py").write_text(f"values = {list(range(sample, 500))}\n")
        for samples in first, again:
            stack.wait_until_quiet()
            samples.append(timed(_build, stack, "app", context, "--ready-port=8000")[0])
    report_latency("Cached rebuild, against the first build", again, first, {50: 0.05})


def _measure_creates(stack: Stack, context: Path) -> None:
    (context / "Dockerfile").write_text("FROM base\nRUN head -c 2G /dev/urandom > /data\n")
    _build(stack, "large", context)
    stored = max(path.stat().st_size for path in stack.directory.glob("objects/snapshots/*/data"))
    report("The large template's own data in the store", f"{stored >> 20} MiB")
    stack.connection = stack.connect()
    samples: dict[str, list[float]] = {"large": [], "base": []}
    for name in [*samples] * CREATES:
        stack.wait_until_quiet()
        taken, answer = stack.timed_from_pool(stack.call, "POST", "/v1/sandboxes", {"template": name})
        samples[name].append(taken)
        stack.call("DELETE", f"/v1/sandboxes/{answer['sandbox_id']}")
    report_latency("Create of a 2 GiB template, against `base`, no pool", samples["large"], samples["base"], {50: 1.2})


def templates() -> None:
    with running("node.pool_size=0") as (stack, _), tempfile.TemporaryDirectory() as context:
        _measure_rebuild(stack, Path(context))
        _measure_creates(stack, Path(context))
