"""A Docker engine of the test's own, in its own network and mount namespaces."""

import signal
import subprocess

from api import wait_until
from cluster import Server
from stack import CLEAN_ENV, ROOT, read_if_there

COMPOSE = ROOT / "build/docker-compose/bin/docker-compose"


class Engine:
    def __init__(self, directory):
        self.dir = directory
        self.env = {
            "PATH": CLEAN_ENV["PATH"] + ":/usr/sbin",
            "HOME": str(directory),
            "DOCKER_HOST": f"unix://{directory}/docker.sock",
        }

    def __enter__(self):
        self.server = Server(self.dir / "engine.log", ROOT / "tests/docker-engine", self.dir, env=self.env)
        self.server.start()
        try:
            wait_until(
                lambda: self.server.lives() and self.run("docker", "info", check=False).returncode == 0,
                "the engine answers",
            )
        except BaseException as failure:
            failure.add_note(read_if_there(self.server.log) + read_if_there(self.dir / "dockerd.log"))
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.server.stop(signal.SIGTERM)

    def run(self, *command, check=True, env=None, **options):
        """In the engine's network, where its ports are published."""
        inside = ["nsenter", f"--net=/proc/{self.server.process.pid}/ns/net"]
        result = subprocess.run(
            [*inside, *command],
            env={**self.env, **(env or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=900,
            **options,
        )
        assert not check or result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
        return result
