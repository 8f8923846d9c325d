"""An edge with TLS, and how one stops."""

import hashlib
import os
import signal
import socket
import ssl
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from api import output_of, wait_until
from certificates import make_certificate
from stack import BUILD, CLEAN_ENV, Stack
from websockets.sync.client import connect

ECHO = """python3 -c '
import socket
server = socket.create_server(("127.0.0.1", 9000))
while connection := server.accept()[0]:
    data = connection.makefile("rb").read()
    connection.sendall(data)
    connection.close()'"""


@pytest.fixture(scope="module")
def secure(shared_scratch):
    certificate, key = make_certificate(shared_scratch, "IP:127.0.0.1")
    stack = Stack(
        shared_scratch / "tls",
        f"edge.tls_cert={certificate}",
        f"edge.tls_key={key}",
        "edge.drain_s=120",
        "node.pool_size=0",
    )
    stack.roots = certificate
    with stack:
        stack.env["BERTH_CA_FILE"] = str(certificate)
        yield stack


def test_requests_streams_and_tunnels_go_over_tls(secure):
    sandbox, data = secure.api.create(), os.urandom(3 << 20)
    sandbox.file("PUT", "/data", data).expect(200)
    assert sandbox.file("GET", "/data").body == data
    assert (
        secure.berth("exec", sandbox.id, "--", "sha256sum", input=data).out.split()[0]
        == hashlib.sha256(data).hexdigest()
    )
    process = sandbox.start("echo hello")
    assert output_of(process.all_events()) == b"hello\n"
    attach = process.started["attach"]
    with connect(
        f"wss://{secure.api.address}{attach['url']}?token={attach['token']}",
        ssl=ssl.create_default_context(cafile=secure.roots),
        proxy=None,
    ) as session:
        assert "process_exited" in "".join(session)
    assert sandbox.post("/ports/9000:token").expect(200)["url"].startswith("https://")

    sandbox.start(ECHO)
    sandbox.sh("until grep -q :2328 /proc/net/tcp; do sleep 0.1; done")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with secure.spawn("port-forward", sandbox.id, f"{port}:9000") as forward:
        try:
            forward.stdout.readline()
            with socket.create_connection(("127.0.0.1", port), timeout=100) as connection:
                connection.sendall(data)
                connection.shutdown(socket.SHUT_WR)
                # So that the tunnel ends at the edge while that still has output.
                time.sleep(3)
                assert connection.makefile("rb").read() == data
        finally:
            forward.terminate()

    assert "certificate" in secure.berth("ls", env={"BERTH_CA_FILE": ""}).err
    assert secure.berth("ls", env={"BERTH_URL": f"http://{secure.api.address}"}).returncode != 0


def test_an_edge_that_is_told_to_stop_finishes_its_requests(secure):
    sandbox = secure.api.create()
    pid = secure.service("edge")["pid"]
    with ThreadPoolExecutor() as pool, secure.api.events("/v1/events"):
        slow = pool.submit(sandbox.sh, "touch /begun; sleep 3; echo done")
        sandbox.sh("until [ -e /begun ]; do sleep 0.1; done")
        os.kill(pid, signal.SIGTERM)
        assert slow.result() == "done\n"
        wait_until(
            lambda: (edge := secure.service("edge"))["pid"] != pid and edge["state"] == "running",
            "it has been replaced",
        )
    assert sandbox.state == "running"


def test_a_remembered_address_does_not_lose_its_tls_with_a_variable(secure):
    certificate, key = (setting.partition("=")[2] for setting in secure.settings[:2])
    variables = {"BERTH_EDGE_TLS_CERT": certificate, "BERTH_EDGE_TLS_KEY": key}
    secure.stop_services()
    secure.start("--unset=edge.tls_cert", "--unset=edge.tls_key", env=variables)
    secure.stop_services()
    refused = secure.berth("up", "--dir", secure.dir, "--detach")
    assert refused.returncode != 0 and "was served with TLS" in refused.err, refused.err
    assert secure.start(env=variables).env["BERTH_URL"].startswith("https://")


def test_a_key_that_does_not_fit_the_certificate_is_named(scratch):
    certificate, _ = make_certificate(scratch, "IP:127.0.0.1")
    _, key = make_certificate(scratch, "IP:127.0.0.1", stem="other")
    result = subprocess.run(
        [BUILD / "bin/berth-edge", f"--set=edge.tls_cert={certificate}", f"--set=edge.tls_key={key}"],
        env=CLEAN_ENV,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert (result.returncode, "other.key" in result.stderr, "mismatch" in result.stderr) == (78, True, True), (
        result.stderr
    )
