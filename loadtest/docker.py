"""The whole `berth run` process beside the whole `docker run` process."""

import os
import subprocess
import time

from harness import BERTH, BUILD, background, running
from results import report_hits, report_latency, timed

SAMPLES = 40


def run_beside_docker() -> None:
    with running() as (stack, _):
        folder = stack.directory.parent / f"{stack.directory.parent.name}-engine"
        folder.mkdir()
        env = {**os.environ, **stack.env, "DOCKER_HOST": f"unix://{folder}/docker.sock"}

        def run(*command: str, check: bool = True) -> int:
            return subprocess.run(
                command, env=env, check=check, stdin=subprocess.DEVNULL, capture_output=True
            ).returncode

        with background(BUILD.parent / "tests/docker-engine", folder):
            for _attempt in range(300):
                if run("docker", "info", check=False) == 0:
                    break
                time.sleep(0.2)
            run("docker", "import", str(BUILD / "images/busybox.tar"), "image")
            ours, theirs = [], []
            for _sample in range(SAMPLES):
                stack.wait_until_quiet()
                theirs.append(timed(run, "docker", "run", "--rm", "image", "busybox", "true")[0])
                stack.wait_until_quiet()
                ours.append(stack.timed_from_pool(run, BERTH, "run", "--", "true")[0])
        report_latency("`berth run -- true`, against `docker run --rm`", ours, theirs, {50: 0.2})
        report_hits("Those runs", ours, "all")
