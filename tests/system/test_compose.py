"""compose/, in a real engine, from base images that tests/run has made."""

import json
import shutil

import pytest
from conftest import scratch_directory
from engine import COMPOSE, Engine
from s3 import MINIO
from stack import BUILD, ROOT, berth

KEY, SECRET = "e2b_" + "c0" * 20, "5e" * 32
VARIABLES = {
    "BERTH_API_KEY": KEY,
    "BERTH_CLUSTER_SECRET": SECRET,
    "BERTH_S3_IMAGE": "local-s3",
    "TESTS_IMAGE": "local-base",
}
pytestmark = [
    pytest.mark.full,
    pytest.mark.skipif(not COMPOSE.exists(), reason="Compose is installed with micromamba, which is missing"),
]
folder = pytest.fixture(scratch_directory, name="folder", scope="module")

HELLO = """
import asyncio, sys
from bus import Team
async def main():
    async with Team("nats://127.0.0.1:4222", sys.argv[1], name="preset") as team:
        print((await team.succeed(create={})).sandbox_id)
asyncio.run(main())
"""


@pytest.fixture(scope="module")
def engine(folder):
    with Engine(folder) as engine:
        engine.run(
            "docker", "import", "--change=ENV PATH=/usr/sbin:/usr/bin", ROOT / "build/images/runtime.tar", "local-base"
        )
        context = folder / "s3"
        context.mkdir()
        shutil.copy(MINIO, context)
        (context / "Dockerfile").write_text("FROM local-base\nCOPY minio /usr/bin/\n")
        engine.run("docker", "build", "-t", "local-s3", context)
        (package,) = (ROOT / "build/package").glob("*.deb")
        arguments = ["BUILD_IMAGE=local-base", "BASE_IMAGE=local-base", f"PACKAGE={package.relative_to(ROOT)}"]
        engine.run(
            "docker",
            "build",
            "--network=none",
            "-t",
            "berth",
            "-f",
            ROOT / "compose/Dockerfile",
            *(f"--build-arg={one}" for one in arguments),
            ROOT,
        )
        yield engine


def composer(engine, *files):
    def compose(*arguments):
        command = [COMPOSE, *(f"--file={ROOT}/compose/{file}" for file in files)]
        try:
            return engine.run(*command, *arguments, env=VARIABLES)
        except AssertionError as failure:
            failure.add_note(engine.run(*command, "logs", "--tail=12", env=VARIABLES, check=False).stdout)
            raise

    return compose


def test_two_nodes_come_up_healthy_run_sandboxes_and_keep_them(engine, scratch):
    def run(*words):
        return engine.run(
            BUILD / "bin/berth", *words, env={"BERTH_API_KEY": KEY, "BERTH_URL": "http://127.0.0.1:7780"}
        ).stdout

    compose = composer(engine, "compose.yaml", "two-nodes.yaml")
    try:
        compose("up", "--wait", "--no-build")
        assert run("run", "--", "python3", "-c", "print(6*7)") == "42\n"
        containers = json.loads(engine.run("docker", "inspect", *compose("ps", "-q").stdout.split()).stdout)
        assert [(one["HostConfig"]["Privileged"], one["State"]["Health"]["Status"]) for one in containers] == [
            (False, "healthy")
        ] * 14
        assert sorted(one["Name"] for one in containers if one["HostConfig"]["CapAdd"]) == [
            "/berth-priv-1",
            "/berth-priv2-1",
        ]
        assert (
            compose("run", "--rm", "--no-deps", "-T", "secrets", "cat", "/run/berth-client/api-key").stdout.strip()
            == KEY
        )

        berth("cluster", "init", "--dir", scratch, env={"BERTH_CLUSTER_SECRET": SECRET}).check_returncode()
        (scratch / "creds").write_text(berth("cluster", "team", "--dir", scratch, "org_default", "preset").out)
        box = engine.run(
            ROOT / "build/venv/bin/python", "-Bc", HELLO, scratch / "creds", cwd=ROOT / "tests/system"
        ).stdout.strip()
        assert (
            run(
                "exec",
                box,
                "--",
                "sh",
                "-c",
                "echo kept > /dev/shm/note; getent hosts refused.example.com || echo refused",
            )
            == "refused\n"
        )
        assert "refused.example.com" in run("network", "log", box)
        first = json.loads(run("inspect", "--json", box))["node_id"]
        run("node", "drain", first)
        assert run("exec", box, "--", "cat", "/dev/shm/note") == "kept\n"
        assert json.loads(run("inspect", "--json", box))["node_id"] != first

        run("suspend", box)
        compose("down")
        compose("up", "--wait", "--no-build")
        assert run("exec", box, "--", "cat", "/dev/shm/note") == "kept\n"
    finally:
        compose("down", "--volumes")


def test_the_example_suite_waits_for_the_stack_and_passes(engine):
    compose = composer(engine, "example/compose.yaml")
    try:
        assert "Ran 2 tests" in compose("run", "--rm", "-T", "tests").stderr
    finally:
        compose("down", "--volumes")


def test_the_overrides_for_kvm_and_firecracker_are_valid(engine):
    files = [f"--file={ROOT}/compose/{name}.yaml" for name in ["compose", "kvm", "firecracker"]]
    priv = json.loads(engine.run(COMPOSE, *files, "config", "--format=json", env={"FIRECRACKER": "/opt/fc"}).stdout)[
        "services"
    ]["priv"]
    assert all(path in json.dumps(priv) for path in ["/dev/kvm", "/dev/net/tun", "/opt/fc", "/var/lib/berth/node"])
