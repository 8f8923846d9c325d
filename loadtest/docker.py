"""The whole `berth run` process beside the whole `docker run` process."""

import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager

from harness import BERTH, BUILD, Stack, background, running
from results import report_hits, report_latency, timed

SAMPLES = 40


class Engine:
    """Runs `docker` and `berth`, each pointed at its own server."""

    pid: int

    def __init__(self, stack: Stack) -> None:
        self.folder = stack.directory.parent / f"{stack.directory.parent.name}-engine"
        self.env = {**os.environ, **stack.env, "DOCKER_HOST": f"unix://{self.folder}/docker.sock"}

    def run(self, *command: str, check: bool = True) -> int:
        return subprocess.run(
            command, env=self.env, check=check, stdin=subprocess.DEVNULL, capture_output=True
        ).returncode


@contextmanager
def engine_beside(stack: Stack) -> Iterator[Engine]:
    engine = Engine(stack)
    engine.folder.mkdir()
    with background(BUILD.parent / "tests/docker-engine", engine.folder) as engine.pid:
        for _attempt in range(300):
            if engine.run("docker", "info", check=False) == 0:
                break
            time.sleep(0.2)
        yield engine


def run_beside_docker() -> None:
    with running() as (stack, _), engine_beside(stack) as engine:
        engine.run("docker", "import", str(BUILD / "images/busybox.tar"), "image")
        ours, theirs = [], []
        for _sample in range(SAMPLES):
            stack.wait_until_quiet()
            theirs.append(timed(engine.run, "docker", "run", "--rm", "image", "busybox", "true")[0])
            stack.wait_until_quiet()
            ours.append(stack.timed_from_pool(engine.run, BERTH, "run", "--", "true")[0])
        report_latency("`berth run -- true`, against `docker run --rm`", ours, theirs, {50: 0.2})
        report_hits("Those runs", ours, "all")
