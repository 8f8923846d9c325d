"""Clients that insist on https://PORT-ID.DOMAIN, and the root that they trust."""

import socket
import ssl
import subprocess
from pathlib import Path

import httpx
import pytest
from api import wait_until
from certificates import make_certificate
from e2b import Sandbox
from e2b_clients import node, point_at
from stack import Stack

SYSTEM_ROOTS = Path("/etc/ssl/certs/ca-certificates.crt")
BEGIN = "-----BEGIN CERTIFICATE-----"
GET = """
const [host, port] = process.argv[1].split(':')
const options = { host: '127.0.0.1', port, servername: host, headers: { host } }
require('https').get(options, (answer) => answer.pipe(process.stdout))
"""


@pytest.fixture(autouse=True)
def wildcard_dns(monkeypatch):
    look_up = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest, **more: look_up("127.0.0.1", *rest, **more))


def certified_names(stack, name):
    context = ssl.create_default_context(cafile=stack.env["SSL_CERT_FILE"])
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    with (
        socket.create_connection(stack.api.address.split(":")) as plain,
        context.wrap_socket(plain, server_hostname=name) as secure,
    ):
        return [value for _, value in secure.getpeercert()["subjectAltName"]]


def test_a_port_and_the_api_answer_over_https_with_what_env_sets(stack, monkeypatch, scratch):
    point_at(stack, monkeypatch)
    assert stack.env["E2B_DOMAIN"] == "localhost:" + stack.api.address.split(":")[1]
    # As an SDK that knows only the domain.
    for name in "E2B_API_URL", "E2B_SANDBOX_URL":
        monkeypatch.delenv(name)
    sandbox = Sandbox.create(api_url=f"https://api.{stack.env['E2B_DOMAIN']}")
    sandbox.files.write("index.html", "hello")
    sandbox.commands.run("python3 -m http.server 8000", background=True)
    host = sandbox.get_host(8000)
    wait_until(lambda: httpx.get(f"http://{host}", timeout=60).text == "hello", "the server listens")
    assert httpx.get(f"https://{host}", timeout=60).text == "hello"
    assert node(stack, "-e", GET, host) == "hello"
    with pytest.raises(ssl.SSLError):
        certified_names(stack, "www.example.com")

    # The bundle has the system's roots, and the caller's own. It has no key, and does not grow.
    bundle = Path(stack.env["SSL_CERT_FILE"])
    own, key = make_certificate(scratch, "DNS:example.com")
    (scratch / "own.pem").write_text(key.read_text() + own.read_text())
    assert stack.berth("env", "--dir", stack.dir, env={"NODE_EXTRA_CA_CERTS": scratch / "own.pem"}).returncode == 0
    text = bundle.read_text()
    assert (own.read_text() in text, "PRIVATE" in text) == (True, False)
    assert text.count(BEGIN) == len(set(SYSTEM_ROOTS.read_text().split(BEGIN)[1:])) + 2
    gateway_root = sandbox.files.read("/usr/local/share/ca-certificates/berth.crt")
    assert gateway_root.splitlines()[1] not in text


def test_the_root_is_for_its_domain_alone_and_lasts_until_that_changes(scratch):
    def verdict(names):
        """On a certificate that the holder of the root's key has made."""
        ca, leaf = stack.dir / "edge-ca.pem", scratch / "leaf.pem"
        make = ["openssl", "req", "-x509", "-newkey", "ed25519", "-noenc", "-keyout", "/dev/null", "-subj", "/O=test"]
        make += ["-CA", ca, "-CAkey", ca, "-addext", f"subjectAltName={names}", "-out", leaf]
        subprocess.run(make, check=True, capture_output=True)
        check = subprocess.run(["openssl", "verify", "-CAfile", stack.env["SSL_CERT_FILE"], leaf], capture_output=True)
        return (check.stdout + check.stderr).decode()

    def restart(*settings):
        stack.stop_services()
        stack.settings, stack.env = ("node.pool_size=0", *settings), {}
        stack.up()
        return (stack.dir / "edge-ca.pem").read_text()

    with Stack(scratch / "stack", "node.pool_size=0") as stack:
        first = (stack.dir / "edge-ca.pem").read_text()
        assert (stack.dir / "edge-ca.pem").stat().st_mode & 0o077 == 0
        second = restart("edge.domain=Sandboxes.example.com")
        assert first != second == restart("edge.domain=sandboxes.example.com")
        assert certified_names(stack, "80-a.sandboxes.example.com") == ["*.sandboxes.example.com"]
        assert verdict("DNS:a.sandboxes.example.com").endswith("OK\n")
        for names in "DNS:www.example.com", "DNS:badsandboxes.example.com", "IP:203.0.113.1", "IP:2001:db8::1":
            assert "subtree violation" in verdict(names)
        restart("edge.domain=")
        assert (stack.env["E2B_DOMAIN"], "SSL_CERT_FILE" in stack.env) == ("berth.invalid", False)
