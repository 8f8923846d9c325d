"""Secrets that the gateway adds, and that a guest never sees."""

import asyncio
import base64
import contextlib
import json
import os
import signal
import socket
import struct
import subprocess
import time
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import parse_qs, quote

import nats
import pytest
from api import Api, output_of, wait_until
from egress import add_credential, authorization, curl, fetch, policy, request, sent, statuses, talk
from internet import ORIGIN, run
from stack import protoc

API, H2 = "api.example.com", "h2.example.com"
OPEN = policy({"wildcard_domain": "*.example.com"})
SECRET = 's3cr3t/"&=é-0123456789'


@pytest.fixture
def stack(wired_stack):
    yield wired_stack
    for credential in wired_stack.api.get("/v1/credentials")["data"]:
        wired_stack.api.request("DELETE", f"/v1/credentials/{credential['id']}")


def create(api, *names):
    return api.create(network_policy=OPEN, credentials=names)


def https(send, host=API):
    return {"to": ORIGIN, "port": 443, "sni": host, "send": send}


def audit(api, credential):
    records = api.get(f"/v1/audit?credential_id={credential['id']}")["data"]
    return [(record["action"], record["decision"]) for record in reversed(records)]


def test_a_header_replaces_the_client_s_with_every_ordinary_method(api, internet):
    credential = add_credential(api, "tracker", "token-1234", hosts=[API, H2], env="TRACKER_TOKEN")
    sandbox, stranger = create(api, "tracker"), create(api)
    assert sandbox.sh("echo $TRACKER_TOKEN") == "berth-placeholder-tracker\n"
    assert (sandbox.sh("echo $TRACKER_TOKEN", env={"TRACKER_TOKEN": "own"}), stranger.sh("echo $TRACKER_TOKEN")) == (
        "own\n",
        "\n",
    )
    methods = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]
    talk(sandbox, *(https(request(API, "/", method, "authorization: a\r\nAUTHORIZATION: b\r\n")) for method in methods))
    fetch(sandbox, "-H", "Authorization: mine", f"https://{H2}")
    assert sent(internet) == ["Bearer token-1234"] * 8
    assert authorization(stranger, internet) == ""

    record = api.get(f"/v1/audit?sandbox_id={sandbox.id}")["data"][0]
    assert (record["actor"], record["action"], record["name"], record["host"]) == ("node:local", "use", "tracker", H2)
    assert "token-1234" not in json.dumps([credential, api.get("/v1/credentials"), api.get("/v1/audit"), sandbox.get()])
    # It opens no network access.
    sandbox.set_policy()
    assert statuses(talk(sandbox, https(request(API)))[0]) == [403]


def test_no_secret_goes_where_it_does_not_belong(api, internet):
    hosts = [API, "untrusted.example.com"]
    add_credential(api, "narrow", "token-1234", hosts=hosts, methods=["GET", "TRACE"], path_prefix="/away")
    internet.routes["away"] = lambda origin: origin.answer(b"", 302, Location="https://other.example.com/")
    sandbox = create(api, "narrow")
    fetch(sandbox, "--location-trusted", f"https://{API}/away")
    assert sent(internet) == ["Bearer token-1234", ""]
    cases = [{"to": ORIGIN, "port": 80, "send": request(API, "/away")}, https(request(API, "/away", "TRACE"))]
    cases += [https(request(API, "/away", "POST")), https(request(API, "/away/../b")), https(request(API, "/awayy"))]
    cases += [https(request(API, "/away"), "other.example.com"), https(request(hosts[1], "/away"), hosts[1])]
    assert [statuses(answer) for answer in talk(sandbox, *cases)][-2:] == [[403], [502]]
    assert sent(internet) == [""] * 5


def test_git_pushes_with_a_password_that_it_does_not_have(api, internet, scratch):
    expected = "Basic " + base64.b64encode(f"x-token:{SECRET}".encode()).decode()

    def serve_git(origin):
        if origin.headers["Authorization"] != expected:
            return origin.answer(b"", 401, WWW_Authenticate="Basic")
        path, _, query = origin.path.removeprefix("/git").partition("?")
        env = {"GIT_PROJECT_ROOT": str(scratch), "GIT_HTTP_EXPORT_ALL": "1", "REMOTE_USER": "x", "PATH_INFO": path}
        env |= {
            "QUERY_STRING": query,
            "REQUEST_METHOD": origin.command,
            "CONTENT_TYPE": origin.headers.get("Content-Type", ""),
        }
        output = subprocess.check_output(["git", "http-backend"], input=origin.body, env=os.environ | env)
        head, _, body = output.partition(b"\r\n\r\n")
        origin.answer(body, **dict(line.split(": ") for line in head.decode().splitlines()))

    internet.routes["git"] = serve_git
    run("git", "init", "-q", "--bare", scratch / "repository")
    add_credential(api, "git", SECRET, inject={"basic_user": "x-token"})
    sandbox = create(api, "git")
    commit = "git -c user.name=test -c user.email=test@example.com commit -qm pushed"
    sandbox.sh(f"git init -q work && cd work && head -c 1500000 /dev/urandom > file && git add file && {commit}")
    sandbox.sh(f"git -C work push -q https://{API}/git/repository HEAD:refs/heads/main")
    assert run("git", "-C", scratch / "repository", "log", "--format=%s", "main") == "pushed\n"
    assert expected[6:] not in fetch(sandbox, f"https://{API}")


def test_a_query_parameter_and_a_form_field(api, internet):
    add_credential(api, "query", SECRET, inject={"query": "key"}, path_prefix="/q")
    add_credential(api, "login", SECRET, inject={"form_field": "password"}, hosts=[API, H2])
    sandbox = create(api, "query", "login")
    answers = [fetch(sandbox, f"https://{API}/q?a=1&%6bey=mine&b", f"https://{API}/q")]
    assert [seen["path"] for seen in internet.requests] == [
        f"/q?a=1&%6bey={quote(SECRET, '')}&b",
        f"/q?key={quote(SECRET, '')}",
    ]
    internet.forget()

    form, document = "user=me&password=placeholder&x=%26", '{"n": 1.50, "password" : null, "in": {"password": 1}}'
    answers += [fetch(sandbox, "-d", form, f"https://{API}"), fetch(sandbox, "--json", document, f"https://{API}")]
    slow = ["-H", "Transfer-Encoding: chunked", "-H", "Expect: 100-continue", "--expect100-timeout", "200"]
    answers += [fetch(sandbox, *slow, "-d", form, f"https://{API}"), fetch(sandbox, "-d", "user=me", f"https://{API}")]
    plain, filled, chunked, without = [seen["body"] for seen in internet.requests]
    assert parse_qs(plain) == parse_qs(chunked) == {"user": ["me"], "password": [SECRET], "x": ["&"]}
    assert (filled, without) == (document.replace("null", json.dumps(SECRET, ensure_ascii=False)), "user=me")
    # This origin sends the body back.
    assert fetch(sandbox, "-d", form, f"https://{H2}") == form.replace("placeholder", "*" * len(quote(SECRET, "")))
    assert quote(SECRET, "") not in "".join(answers)
    assert "256 KiB" in sandbox.sh(f"head -c 300000 /dev/zero | curl -s --data-binary @- https://{API}")


def test_an_echo_is_masked_at_equal_length(api, internet):
    value, stars = "token-0123456789", "*" * 16

    def in_pieces(origin):
        origin.wfile.write(f"HTTP/1.1 200 {value}\r\nX-Echo: {value}\r\nTransfer-Encoding: chunked\r\n\r\n".encode())
        for piece in ["a t", "oken-01", "2345678", "9 token-9 ", *value, " token-"]:
            origin.wfile.write(f"{len(piece):x}\r\n{piece}\r\n".encode())
            time.sleep(0.02)
        origin.wfile.write(f"0\r\nX-Late: {value}\r\n\r\n".encode())

    internet.routes["pieces"] = in_pieces
    add_credential(api, "tracker", value, hosts=[API, H2])
    sandbox = create(api, "tracker")
    assert fetch(sandbox, "--compressed", "-D", "/head", f"https://{API}/pieces") == f"a {stars} token-9 {stars} token-"
    assert sent(internet, "accept-encoding") == ["identity"]
    assert sandbox.sh("cat /head").count(stars) == 3
    assert fetch(sandbox, "-i", f"https://{H2}/mirror").count(f"Bearer {stars}") == 2
    upgrade = request(API, "/switch", headers="Connection: Upgrade\r\nUpgrade: websocket\r\n", close=False)
    process = sandbox.start(
        f'(printf "$U"; sleep 1; printf "\\x81\\x12{value} t"; sleep 100) | openssl s_client -quiet -connect {API}:443',
        env={"U": upgrade},
    )
    with process.events() as events:
        assert next(output for event in events if b" t" in (output := output_of([event]))).endswith(
            f"{stars} t".encode()
        )


UPGRADE = "Connection: Upgrade\r\nUpgrade: websocket"


def answer_that_ends(internet, how, head, body):
    """The path of an answer that the origin ends with an "alert", a plain "close", a "reset" or a "half-record"."""

    def serve(origin):
        origin.wfile.write(f"HTTP/1.1 {head}\r\n\r\n".encode() + body)
        origin.close_connection = True
        if how == "alert":
            origin.connection.unwrap()
        elif how == "reset":
            origin.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        elif how == "half-record":
            os.write(origin.connection.fileno(), b"\x17\x03\x03\x01\x00the start of a TLS record")

    name = uuid.uuid4().hex
    internet.routes[name] = serve
    return f"/{name}"


# Prints what each case got, and how that ended. Its TLS runs in memory, since Python's TLS sockets hide a reset.
READER = """
import json, socket, ssl, sys
context = ssl.create_default_context()

def read(to, port, sni, send):
    incoming, outgoing, received = ssl.MemoryBIO(), ssl.MemoryBIO(), b""
    sock, tls = socket.create_connection((to, port), 100), context.wrap_bio(incoming, outgoing, server_hostname=sni)

    def complete(call, argument):
        while True:
            try:
                return call(argument)
            except ssl.SSLWantReadError:
                if outgoing.pending:
                    sock.sendall(outgoing.read())
                if not (data := sock.recv(65536)):
                    raise EOFError
                incoming.write(data)

    try:
        complete(tls.write, send.encode())
        while data := complete(tls.read, 65536):
            received += data
        ending = "alert"
    except (EOFError, ConnectionResetError) as failure:
        ending = "close" if isinstance(failure, EOFError) else "reset"
    return received.decode("latin-1").partition("\\r\\n\\r\\n")[2], ending

print(json.dumps([read(**case) for case in json.load(sys.stdin)]))
"""


def test_an_answer_arrives_whole_or_is_reset_and_shows_no_part_of_the_secret(api, internet):
    def case(how, head, body, host=API):
        path = answer_that_ends(internet, how, head, body.encode("latin-1"))
        return https(request(host, path, headers=f"{UPGRADE}\r\n" if UPGRADE in head else "", close=False), host)

    value, stars = "token-0123456789abcdefghijkl", "*" * 28
    add_credential(api, "tracker", value)
    sandbox = create(api, "tracker")
    assert (
        curl(sandbox, f"https://{API}{answer_that_ends(internet, 'close', '200 OK', b'x' * 100)}")["stdout"]
        == "x" * 100
    )

    plain, websocket, cut = "200 OK", f"101 Switching\r\n{UPGRADE}", f"a line\n{value[:-1]}"
    sized, chunked = f"{plain}\r\nContent-Length: 100", f"{plain}\r\nTransfer-Encoding: chunked"
    fragments = f"\x01\x08{value[:8]}\x89\x00\x80\x14{value[8:]}"
    cases = [
        # Whole, and ended as the origin ended it.
        (case("alert", plain, f"an echo of {value} and a tail"), f"an echo of {stars} and a tail", "alert"),
        (case("close", plain, f"an echo of {value} and a tail"), f"an echo of {stars} and a tail", "close"),
        (case("close", plain, "short"), "short", "close"),
        (case("close", websocket, "\x81\x04tail"), "\x81\x04tail", "close"),
        (case("alert", websocket, fragments), f"\x01\x00\x89\x00\x80\x1c{stars}", "alert"),
        # Cut short inside the secret.
        (case("reset", plain, cut), "a line\n", "reset"),
        (case("half-record", plain, cut), "a line\n", "reset"),
        (case("alert", sized, cut), "a line\n", "reset"),
        (case("close", sized, cut), "a line\n", "reset"),
        (case("close", chunked, f"64\r\n{cut}"), "7\r\na line\n\r\n", "reset"),
        (case("alert", websocket, f"\x81\x64{cut}"), "\x81\x64a line\n", "reset"),
        (case("close", websocket, f"\x81\x64{cut}"), "\x81\x64a line\n", "reset"),
        # Without a credential nothing is held back, and a reset is still no ordinary end.
        (case("reset", plain, "all that came", "other.example.com"), "all that came", "reset"),
    ]
    got = sandbox.sh('python3 -c "$READER"', env={"READER": READER}, input=json.dumps([given for given, *_ in cases]))
    assert json.loads(got) == [expected for _, *expected in cases]


# Sends a request on one connection for each line of input.
REPEATER = f"""
import http.client, sys
connection = http.client.HTTPSConnection("{API}")
connection.connect()
connection.auto_open = False
for _ in sys.stdin:
    connection.request("GET", "/")
    connection.getresponse().read()
"""


def test_changes_take_effect_on_open_connections(stack, api, internet):
    def next_request():
        repeater.write(b"\n")
        return wait_until(lambda: sent(internet), "a request has come")[0].removeprefix("Bearer ")

    sandbox = create(api, "tracker")
    repeater = sandbox.start('python3 -c "$SCRIPT"', env={"SCRIPT": REPEATER}, stdin=True)
    assert next_request() == ""
    wide = add_credential(api, "tracker", "organization's", scope={"level": "organization"})
    assert next_request() == "organization's"
    project = add_credential(api, "tracker", "project's")
    assert next_request() == "project's"
    own = add_credential(api, "tracker", "sandbox's", scope={"level": "sandbox", "sandbox_id": sandbox.id})
    assert next_request() == "sandbox's"
    api.request("PUT", f"/v1/credentials/{own['id']}", {"value": "rotated"}).expect(200)
    assert next_request() == "rotated"
    assert sandbox.patch(credentials=[]).expect(200)["credentials"] == []
    assert next_request() == ""
    sandbox.patch(credentials=["tracker"]).expect(200)

    stream = sandbox.start(f"curl -sN https://{API}/events")
    assert wait_until(lambda: sent(internet), "the stream has begun") == ["Bearer rotated"]
    api.request("DELETE", f"/v1/credentials/{own['id']}").expect(200)
    assert stream.ended()["exit_code"] != 0
    assert next_request() == "project's"
    assert [action for action, _ in audit(api, own) if action != "use"] == ["create", "rotate", "delete"]

    api.request("PUT", f"/v1/credentials/{project['id']}", {**project, "value": "second"}).expect(200)
    stack.kill("gateway")
    assert authorization(sandbox, internet) == "Bearer second"
    assert api.get(f"/v1/credentials/{wide['id']}") == wide
    wait_until(lambda: stack.sql("SELECT count(*) FROM secrets") == "2", "the old values are gone")


def test_a_request_is_never_sent_without_its_credential(stack, api, internet):
    def refusal(name):
        (answer,) = talk(sandbox, https(request(f"{name}.example.com"), f"{name}.example.com"))
        return statuses(answer)[0], answer.partition("\r\n\r\n")[2]

    past = (datetime.now(UTC) - timedelta(seconds=1)).astimezone().isoformat()
    old = add_credential(api, "old", "token-old", hosts=["old.example.com", H2], expires_at=past)
    few = add_credential(api, "few", "token-few", rate_limit={"requests": 25, "per": "1h"})
    add_credential(api, "unused", "token-unused", hosts=["unused.example.com"])
    sandbox, other = create(api, "old", "few", "unused"), create(api, "few")
    status, text = refusal("old")
    assert (status, '"old" cannot be used: it expired at' in text) == (403, True)
    assert "expired" in curl(sandbox, f"https://{H2}")["stdout"]
    assert authorization(other, internet) == "Bearer token-few"
    assert statuses(talk(sandbox, https(request(API, close=False) * 30))[0]) == [200] * 24 + [429]
    assert sent(internet) == ["Bearer token-few"] * 24
    assert audit(api, old)[-1] == audit(api, few)[-1] == ("use", "deny")

    stack.signal("credential", signal.SIGSTOP)
    try:
        status, text = refusal("unused")
        assert (status, "berth-credential does not answer" in text) == (503, True)
        assert refusal("other")[0] == 200
    finally:
        stack.signal("credential", signal.SIGCONT)
    assert internet.hosts() == ["other.example.com"]


def test_a_fork_never_falls_back_to_a_wider_secret(stack, api, internet):
    parent = create(api, "tracker", "shared")
    add_credential(api, "tracker", "project's")
    add_credential(api, "shared", "shared-value", inject={"header": "X-Shared"})
    own = add_credential(api, "tracker", "parent's", scope={"level": "sandbox", "sandbox_id": parent.id})
    (plain,), (heir,) = parent.fork(), parent.fork(inherit_credentials=True)
    assert (plain.get()["credentials"], heir.get()["credentials"]) == (["shared"], ["tracker", "shared"])
    fetch(plain, f"https://{API}")
    assert dict(internet.requests[0]["headers"])["X-Shared"] == "shared-value"
    assert sent(internet) == [""]
    parent.delete()
    wait_until(lambda: api.request("GET", f"/v1/credentials/{own['id']}").status == 404, "it has gone with its sandbox")
    assert authorization(heir, internet) == "Bearer parent's"


def test_a_gateway_gets_only_what_a_sandbox_on_its_node_names(stack, api):
    named, other = add_credential(api, "named", "token-named"), add_credential(api, "other", "token-other")
    sandbox = create(api, "named")

    def lease(credential, host=API):
        async def ask():
            creds, reply = str(stack.dir / "run/gateway.creds"), "_INBOX.gateway.local.test.reply.1"
            async with await nats.connect(stack.env["BERTH_NATS_URL"], user_credentials=creds) as bus:
                answers = await bus.subscribe(reply)
                await bus.publish("berth.v1.lease.local", protoc("encode", "LeaseRequest", text.encode()), reply)
                return (await answers.next_msg(30)).data

        text = f'sandbox_id: "{sandbox.id}" credential_id: "{credential["id"]}" host: "{host}" public_key: "{"k" * 32}"'
        return protoc("decode", "Lease", asyncio.run(ask())).decode()

    granted = lease(named)
    assert ("lease_ms: 10000" in granted, "token-named" in granted) == (True, False)
    assert "does not name it" in lease(other)
    assert "does not list that host" in lease(named, "other.example.com")
    sandbox.do("suspend")
    assert "does not run on node local" in lease(named)
    assert audit(api, named) == [("create", "allow"), ("use", "allow"), ("use", "deny"), ("use", "deny")]


def test_the_secret_is_found_nowhere(stack, api, internet, scratch):
    value, witness = f"secret-{uuid.uuid4().hex}", f"witness-{uuid.uuid4().hex}"
    body = {"name": witness, "value": value, "hosts": [API], "inject": {"header": "X-Key"}, "env": "KEY"}
    for _ in range(2):
        api.request("POST", "/v1/credentials", body, {"Idempotency-Key": witness}).expect(201)
    sandbox = create(api, witness)
    sandbox.sh(f'curl -sv -H "X-Other: $KEY" https://{API} 2>&1 | tee /answer /dev/shm/answer; sync')
    assert sent(internet, "x-key") == [value]
    # Full snapshots on the node hold the guest's memory and its disk in the clear.
    snapshot = sandbox.snapshot()
    stack.sql("CHECKPOINT")
    dump = [max(Path("/usr/lib/postgresql").glob("*/bin/pg_dump")), "-h", "/proc/self/cwd", "berth"]
    (scratch / "dump").write_bytes(subprocess.check_output(dump, user="postgres", cwd=stack.dir / "run/postgres"))
    (image,) = stack.images(snapshot)
    folders = [image, stack.dir / "pool/vms" / stack.vm_of(sandbox), scratch]
    folders += [stack.dir / name for name in ["objects/snapshots", "log", "nats", "postgres"]]
    needles = [value.encode(), value.encode().hex().encode(), witness.encode()]
    found = {needle: set() for needle in needles}
    for path in (path for folder in folders for path in folder.rglob("*") if path.is_file()):
        with contextlib.suppress(OSError), path.open("rb", buffering=0) as file:
            # Until there is no more data.
            while file.seek(file.tell(), os.SEEK_DATA) >= 0 and len(block := file.read(1 << 22)) > 128:
                for needle in needles:
                    found[needle] |= {path.name} if needle in block else set()
                file.seek(-128, os.SEEK_CUR)
    assert {"memory", "disk", "dump"} <= found[needles[2]]
    assert found[needles[0]] == found[needles[1]] == set()


def test_bad_credentials_are_refused_and_others_are_unseen(stack, api):
    good = {"name": "good", "value": "token", "hosts": [API], "inject": {"header": "X-Key"}}
    cases = {
        "value must be": {"value": "a\r\nHost: other.example.com"},
        "value must be at most": {"value": "a" * 9000},
        "name must be": {"name": "a b"},
        "hosts must list": {"hosts": []},
        "hosts[0]": {"hosts": [ORIGIN]},
        "inject must have": {"inject": {}},
        "another place": {"inject": {"header": "A", "query": "a"}},
        "frames or routes": {"inject": {"header": "Host"}},
        "inject.format": {"inject": {"header": "A", "format": "Bearer"}},
        "scope.sandbox_id": {"scope": {"level": "sandbox"}},
        "expires_at": {"expires_at": "2030-02-30T00:00:00Z"},
        "rate_limit.per": {"rate_limit": {"requests": 5}},
        "env must be": {"env": "A=B"},
    }
    for cause, change in cases.items():
        api.request("POST", "/v1/credentials", good | change).refused(400, "invalid_request", cause)
    assert "hunter2" not in api.request("POST", "/v1/credentials", b'{"value": "hunter2').expect(400)["message"]
    api.request("POST", "/v1/sandboxes", {"credentials": ["a", "a"]}).refused(400, "invalid_request", "twice")
    made = api.request("POST", "/v1/credentials", good | {"expires_at": "2030-01-01T02:00:00.5+02:00"}).expect(201)
    assert made["expires_at"] == "2030-01-01T00:00:00.500000Z"
    api.request("POST", "/v1/credentials", good).refused(409, "conflict", made["id"])
    api.request("PUT", f"/v1/credentials/{made['id']}", {"name": "other"}).refused(
        400, "invalid_request", "cannot change"
    )

    api.request("PUT", f"/v1/credentials/{made['id']}", {"hosts": [API, H2]}).refused(
        400, "invalid_request", "its value"
    )

    key = "e2b_" + "8" * 40
    stack.sql(f"""INSERT INTO projects VALUES ('prj_second', 'org_default', 'second');
                  INSERT INTO api_keys VALUES ('key_second', 'prj_second', sha256('{key}'), 'admin')""")
    neighbour = Api(stack.env["BERTH_URL"], key)
    assert neighbour.get("/v1/credentials")["data"] == neighbour.get("/v1/audit?name=good")["data"] == []
    for method in "GET", "PUT", "DELETE":
        neighbour.request(method, f"/v1/credentials/{made['id']}").refused(404, "not_found")
    scope = {"level": "sandbox", "sandbox_id": api.create().id}
    neighbour.request("POST", "/v1/credentials", good | {"scope": scope}).refused(404, "not_found")


def test_the_command_line(stack, api, internet, scratch):
    def credential(*words, **options):
        result = stack.berth("credential", *words, **options)
        assert result.returncode == 0, result.err
        return result.out

    def through_run():
        assert (
            stack.berth("run", "--allow", API, "-c", "tracker", "--", "curl", "-sf", f"https://{API}").returncode == 0
        )
        return sent(internet)

    made = credential(
        "create", "tracker", "--host", API, "--expires=2d", "--rate-limit=600/1m", input=b"first\n"
    ).strip()
    assert through_run() == ["Bearer first"]
    (scratch / "token").write_bytes(b"\xef\xbb\xbfsecond\r\n\r\n")
    credential("rotate", "tracker", "--from-file", scratch / "token")
    credential("update", made, "--header=Authorization", "--format=token {value}", "--expires=never")
    assert through_run() == ["token second"]
    shown = json.loads(credential("inspect", "tracker"))
    assert (shown["expires_at"], shown["rate_limit"]) == (None, {"requests": 600, "per": "1m"})
    assert credential("ls").splitlines()[1].split()[:4] == [made, "tracker", "project", API]
    assert credential("audit", "tracker").splitlines()[1].split()[1:4] == ["node:local", "use", "tracker"]
    assert stack.berth("credential", "create", "other", "value").returncode == 2
    credential("rm", "tracker")
    assert credential("ls", "--json") == "[]\n"
