"""A Docker engine of the test's own, in its own network and mount namespaces."""

import os
import signal
import subprocess

from api import wait_until
from cluster import Server
from stack import CLEAN_ENV, ROOT, read_if_there

COMPOSE = ROOT / "build/docker-compose/bin/docker-compose"


class Engine:
    def __init__(self, directory):
        self.dir, self.cgroup = directory, f"/{directory.name}"
        self.env = {
            "PATH": CLEAN_ENV["PATH"] + ":/usr/sbin",
            "HOME": str(directory),
            "DOCKER_HOST": f"unix://{directory}/docker.sock",
        }

    def __enter__(self):
        options = [
            f"--data-root={self.dir}/data",
            f"--exec-root={self.dir}/run",
            f"--pidfile={self.dir}/pid",
            f"--host={self.env['DOCKER_HOST']}",
            "--iptables=false",
            "--exec-opt=native.cgroupdriver=cgroupfs",
            f"--cgroup-parent={self.cgroup}",
        ]
        script = 'mount -t tmpfs run /run && ip link set lo up && exec dockerd "$@"'
        self.server = Server(
            self.dir / "dockerd.log", "unshare", "--net", "--mount", "sh", "-c", script, "sh", *options, env=self.env
        )
        self.server.start()
        try:
            wait_until(
                lambda: self.server.lives() and self.run("docker", "info", check=False).returncode == 0,
                "the engine answers",
            )
        except BaseException as failure:
            failure.add_note(read_if_there(self.server.log))
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.server.stop(signal.SIGTERM)
        for hierarchy in [".", *os.listdir("/sys/fs/cgroup")]:
            for folder, _, _ in os.walk(f"/sys/fs/cgroup/{hierarchy}{self.cgroup}", topdown=False):
                os.rmdir(folder)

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
