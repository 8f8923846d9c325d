"""Real programs, and every kind of stream, through the gateway."""

import hashlib
import io
import json
import re
import tarfile
import zipfile
from pathlib import Path

import h2
import hpack
import hyperframe
import pytest
from api import output_of, wait_until
from egress import domain, fetch, policy, request, statuses, talk
from internet import H2C_PORT, ORIGIN, pattern, run
from stack import ROOT

API, FILES = "api.example.com", "https://api.example.com/files"


@pytest.fixture
def stack(wired_stack):
    return wired_stack


@pytest.fixture
def sandbox(api):
    return api.create(network_policy=policy(domain("api"), domain("h2", ports=[443, H2C_PORT])))


def upload(sandbox, target, folder, *names):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name in names:
            tar.add(folder / name, name)
    sandbox.file("PUT", target, archive.getvalue(), route="archive").expect(200)


@pytest.mark.parametrize("size", [1_500_000, pytest.param(20_000_000, marks=pytest.mark.full)])
def test_large_bodies_pass_whole_in_both_directions(sandbox, internet, size):
    digest = hashlib.sha256(pattern(size)[:size]).hexdigest()
    for url in f"http://{API}", f"https://{API}", "https://h2.example.com":
        assert sandbox.sh(f"curl -sSf {url}/bytes/{size} | tee /data | sha256sum").split()[0] == digest
    for script in f"curl -sSf -T /data https://{API}/", f"curl -sSf -T - https://{API}/ < /data":
        assert json.loads(sandbox.sh(script))["sha256"] == digest
    assert sandbox.sh("curl -sSf -T /data https://h2.example.com/ | sha256sum").split()[0] == digest


def test_events_arrive_as_they_are_sent(sandbox, internet):
    process = sandbox.start(f"curl -sSN -D /head https://{API}/events")
    with process.events() as events:
        assert output_of([next(event for event in events if event["type"] == "stdout")]) == b"data: one\n\n"
    internet.go.set()
    assert process.ended()["exit_code"] == 0
    assert "X-Sum: 3" in sandbox.sh("cat /head")


def test_other_kinds_of_answer(sandbox, internet):
    frame = "\x81\x82\0\0\0\0hi\r\n\r\n\xff"
    upgrade = request(API, "/switch", headers="Connection: Upgrade\r\nUpgrade: WebSocket\r\n", close=False)
    head = request(API, "/bytes/10", "HEAD", close=False)
    switched, unframed, heads, old = talk(
        sandbox,
        {"to": API, "port": 80, "send": upgrade + frame, "finish": True},
        {"to": API, "port": 443, "sni": API, "send": request(API, "/unframed", close=False)},
        {"to": API, "port": 443, "sni": API, "send": head + head + request(API, "/bytes/0")},
        {"to": API, "port": 443, "sni": API, "send": "GET /a HTTP/1.0\r\n\r\n"},
    )
    assert (statuses(switched), switched.partition("\r\n\r\n")[2]) == ([101], f"\x81\x02hi{frame}")
    assert statuses(unframed) == [103, 200]
    assert unframed.endswith("\r\n\r\nuntil the end")
    assert (statuses(heads), heads.count("Content-Length: 10\r\n")) == ([200] * 3, 2)
    assert json.loads(old.partition("\r\n\r\n")[2])["host"] == API


WEBSOCKET = f"""
import socket, ssl
sock = ssl.create_default_context().wrap_socket(socket.create_connection(("{API}", 443)), server_hostname="{API}")
stream = sock.makefile("rwb")
stream.write(b"GET /switch HTTP/1.1\\r\\nHost: {API}\\r\\nConnection: Upgrade\\r\\nUpgrade: websocket\\r\\n\\r\\n")
stream.flush()
list(iter(stream.readline, b"\\r\\n")), stream.read(4)
for size in 1, 1000, 100000:
    stream.write(b"\\xff" * size), stream.flush()
    print(stream.read(size).count(255), flush=True)
try:
    stream.read(1)
finally:
    print("closed")
"""


def test_a_websocket_lasts_while_its_path_is_allowed(sandbox):
    process = sandbox.start('python3 -c "$SCRIPT"', env={"SCRIPT": WEBSOCKET})
    with process.events() as events:
        next(event for event in events if b"100000" in output_of([event]))
    sandbox.set_policy(domain("api", path_prefix="/switch"))
    assert process.get()["state"] == "running"
    sandbox.set_policy(domain("api", path_prefix="/other"))
    assert output_of(process.all_events()).split() == [b"1", b"1000", b"100000", b"closed"]


GRPC = """
import socket, ssl, sys, h2.connection, h2.events
sock = socket.create_connection(("h2.example.com", int(sys.argv[1])))
if sys.argv[1] == "443":
    context = ssl.create_default_context()
    context.set_alpn_protocols(["h2"])
    sock = context.wrap_socket(sock, server_hostname="h2.example.com")
session = h2.connection.H2Connection()
session.initiate_connection()
session.increment_flow_control_window(1 << 24)
def until(kind, stream):
    while True:
        sock.sendall(session.data_to_send())
        for event in session.receive_data(sock.recv(65536) or sys.exit("closed")):
            if isinstance(event, kind) and event.stream_id == stream:
                return event
def call(stream, path):
    head = {":method": "POST", ":scheme": "https", ":authority": "h2.example.com", ":path": path, "te": "trailers"}
    session.send_headers(stream, list(head.items()))
# This one is never read, and must hold up no other.
call(1, "/bytes/5000000")
call(3, "/echo")
for word in b"one", b"two":
    session.send_data(3, word)
    print(until(h2.events.DataReceived, 3).data.decode())
session.reset_stream(1, 8)
session.end_stream(3)
print(until(h2.events.TrailersReceived, 3).headers)
"""


def test_grpc_streams_both_ways_and_ends_with_trailers(sandbox, internet):
    upload(sandbox, "/lib-h2", Path(h2.__path__[0]).parent, *(module.__name__ for module in [h2, hpack, hyperframe]))
    for port in 443, H2C_PORT:
        result = sandbox.exec("python3", "-c", GRPC, str(port), env={"PYTHONPATH": "/lib-h2"})
        assert result["stdout"].splitlines() == ["one", "two", "[(b'grpc-status', b'0')]"], result
    assert ("te", "trailers") in internet.requests[0]["headers"]
    wait_until(lambda: internet.resets == [8, 8], "the origin has been told of both resets")


def test_certificates_are_strict_and_no_key_is_in_the_guest(sandbox, api):
    sandbox.set_policy({"wildcard_domain": "*.example.com"})
    chains = []
    for box, name in (sandbox, API), (sandbox.fork()[0], f"{'a' * 63}.example.com"):
        shown = box.sh(f"openssl s_client -showcerts -connect {ORIGIN}:443 -servername {name} < /dev/null")
        leaf, issuer = re.findall("-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----\n", shown, re.S)
        verify = f"openssl verify -x509_strict -purpose sslserver -verify_hostname {name}"
        assert box.sh(f'{verify} -untrusted <(echo "$I") <(echo "$L")', env={"I": issuer, "L": leaf}).endswith("OK\n")
        chains.append(issuer)
    assert chains[0] != chains[1]
    assert sandbox.sh("grep -rl 'PRIVATE KEY' /etc/ssl /usr/local/share /run || true") == ""
    # A boot adds no second copy.
    count = "grep -c BEGIN $SSL_CERT_FILE"
    before = sandbox.sh(count)
    sandbox.do("stop")
    sandbox.do("wake")
    assert sandbox.sh(count) == before
    fetch(sandbox, f"https://{API}")


def test_git_and_python_need_no_flags(sandbox, internet):
    repository = internet.files / "repository"
    run("git", "init", "-q", repository)
    (repository / "file").write_text("cloned\n")
    for words in ["add", "file"], ["commit", "-m", "first"], ["update-server-info"]:
        run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", *words, cwd=repository)
    assert sandbox.sh(f"git clone -q {FILES}/repository/.git work && cat work/file", user="user") == "cloned\n"
    script = f"import urllib.request; print(urllib.request.urlopen('{FILES}/repository/file').read())"
    assert sandbox.exec("python3", "-c", script)["stdout"] == "b'cloned\\n'\n"


@pytest.mark.full
def test_pip_needs_no_flags(sandbox, internet):
    folder, wheel = internet.files / "simple/demo", "demo-1.0-py3-none-any.whl"
    folder.mkdir(parents=True)
    (folder / "index.html").write_text(f'<!DOCTYPE html><a href="{wheel}">{wheel}</a>')
    with zipfile.ZipFile(folder / wheel, "w") as archive:
        archive.writestr("demo.py", "print('installed')")
        archive.writestr("demo-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n")
        archive.writestr("demo-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr("demo-1.0.dist-info/RECORD", "")
    script = f"sudo pip install -q --index-url {FILES}/simple demo && python3 -m demo"
    assert sandbox.sh(script, user="user") == "installed\n"


@pytest.mark.full
def test_apt_needs_no_flags(sandbox, internet, scratch):
    control = "Package: demo\nVersion: 1\nArchitecture: all\nMaintainer: test <test@example.com>\nDescription: demo\n"
    (scratch / "DEBIAN").mkdir()
    (scratch / "DEBIAN/control").write_text(control)
    (scratch / "demo").write_text("installed\n")
    (folder := internet.files / "debian").mkdir()
    run("dpkg-deb", "--build", scratch, folder / "demo.deb")
    package = (folder / "demo.deb").read_bytes()
    (folder / "Packages").write_text(
        f"{control}Filename: demo.deb\nSize: {len(package)}\nSHA256: {hashlib.sha256(package).hexdigest()}\n"
    )
    sandbox.sh(f"echo 'deb [trusted=yes] {FILES}/debian /' > /etc/apt/sources.list")
    assert sandbox.sh("(apt-get -qq update && apt-get -qq install demo) >&2 && cat /demo") == "installed\n"


@pytest.mark.full
def test_npm_needs_no_flags(api, internet, scratch):
    node = ROOT / "build/npm"
    if not node.exists():
        pytest.skip("needs micromamba, to install Node.js from conda-forge")
    sandbox = api.create(network_policy=policy(domain("api")), resources={"memory_mib": 1024})
    upload(
        sandbox, "/opt/node", node, "bin", "lib/node_modules", *(f"lib/{path.name}" for path in node.glob("lib/*.so*"))
    )
    (folder := internet.files / "npm/demo").mkdir(parents=True)
    (scratch / "package.json").write_text('{"name": "demo", "version": "1.0.0"}')
    (scratch / "index.js").write_text("console.log('installed')")
    with tarfile.open(folder / "demo.tgz", "w:gz") as tar:
        tar.add(scratch, "package")
    version = {"name": "demo", "version": "1.0.0", "dist": {"tarball": f"{FILES}/npm/demo/demo.tgz"}}
    (folder / "index.html").write_text(
        json.dumps({"name": "demo", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}})
    )
    script = f"PATH=/opt/node/bin:$PATH; npm install --registry {FILES}/npm demo >&2 && node -e 'require(\"demo\")'"
    assert sandbox.sh(script) == "installed\n"
    # With the prefix that Debian's npm has.
    install = f"npm install -g --prefix /usr/local --registry {FILES}/npm demo >&2"
    script = f"PATH=/opt/node/bin:$PATH; {install} && sudo env PATH=$PATH {install} --cache /tmp/cache"
    script += " && node /usr/local/lib/node_modules/demo"
    assert sandbox.sh(script, user="user") == "installed\n"
