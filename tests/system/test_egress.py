"""The allowlist, against root in a guest."""

import json
import os
import signal
import socket
from pathlib import Path

import pytest
from api import Sandbox, output_of, wait_until
from egress import OPERATOR, curl, domain, fetch, policy, request, statuses, talk, workers
from internet import HOST, ORIGIN, OTHER_PORT, PROXY_PORT, RAW_PORT, RESOLVER, SECOND
from stack import Stack, berth, proc_status

API = "api.example.com"


@pytest.fixture
def stack(wired_stack):
    return wired_stack


def https(send, sni=API, to=ORIGIN):
    return {"to": to, "port": 443, "sni": sni, "send": send}


def http(send, port=80, to=ORIGIN):
    return {"to": to, "port": port, "send": send}


def raw(to, port=RAW_PORT):
    return {"to": to, "port": port, "send": "\x00ping\n", "finish": True}


ECHOED = "welcome\n\x00ping\nbye\n"


def refusals(sandbox):
    return {(entry["host"], entry["port"]): entry["reason"] for entry in sandbox.decisions("decision=deny")}


def resolves(sandbox, name, options=""):
    return sandbox.exec("getent", "ahostsv4", name, env={"RES_OPTIONS": options})["stdout"].split()[:1]


@pytest.mark.core
def test_only_an_allowed_name_is_looked_up_and_reached(stack, api, internet):
    sandbox = api.create(network_policy=policy(domain("api"), domain("missing")))
    sandbox.sh("true")
    assert workers(stack) == []
    assert json.loads(fetch(sandbox, f"https://{API}/a?b=c"))["path"] == "/a?b=c"
    assert json.loads(fetch(sandbox, f"http://{API}/"))["host"] == API
    sandbox.sh(f"echo nameserver {RESOLVER} > /etc/resolv.conf")
    for options in "", "use-vc":
        assert resolves(sandbox, API, options) == [ORIGIN]
        assert resolves(sandbox, "secret.example.com", options) == resolves(sandbox, f"secret.{API}", options) == []
    assert resolves(sandbox, "missing.example.com") == []
    assert set(internet.lookups) == {API, "missing.example.com"}
    assert (
        refusals(sandbox)["secret.example.com", 53]
        == 'no rule allows it; add {"domain": "secret.example.com"} to egress.allow'
    )
    assert {(API, 443), (API, 80)} <= {(entry["host"], entry["port"]) for entry in sandbox.decisions("decision=allow")}

    (worker,) = workers(stack)
    status = proc_status(worker)
    assert (status["CapEff"], status["NoNewPrivs"], status["Seccomp_filters"]) == ("0" * 16, "1", "2")
    assert status["Uid"].split()[0] != "0"
    sandbox.delete()
    wait_until(lambda: workers(stack) == [], "the worker has ended")


def test_the_guest_s_idea_of_an_address_counts_for_nothing(api, internet):
    sandbox = api.create(network_policy=policy(domain("api"), domain("db", protocol="tcp", ports=[RAW_PORT])))
    sandbox.sh(f"echo {SECOND} {API} db.example.com >> /etc/hosts")
    assert [json.loads(fetch(sandbox, f"{scheme}://{API}/"))["at"] for scheme in ["https", "http"]] == [ORIGIN] * 2
    assert talk(sandbox, raw("db.example.com")) == [""]
    assert internet.raw_peers == []


def test_another_name_on_the_same_address_is_unreachable(api, internet):
    sandbox = api.create(network_policy=policy(domain("api")))
    other, good = "other.example.com", request(API, close=False)
    cases = {
        "allowed": (https(request(API)), [200]),
        "SNI and Host": (https(request(other), other), [403]),
        "SNI": (https(request(API), other), [403]),
        "Host": (https(request(other)), [403]),
        "a later Host": (https(good + good + request(other)), [200, 200, 403]),
        "a later plain Host": (http(good + request(other)), [200, 403]),
        "plain": (http(request(other)), [403]),
        "the address": (http(request(ORIGIN)), [403]),
        "no Host": (http("GET / HTTP/1.0\r\n\r\n"), [403]),
        "two Hosts": (https(request(API, headers=f"Host: {other}\r\n")), [400]),
        "an absolute target": (https(request(API, f"https://{other}/")), [400]),
        "a user in the Host": (https(request(f"{API}@{other}")), [400]),
        "another port in the Host": (https(request(f"{API}:{OTHER_PORT}")), [403]),
        "another port": (http(request(f"{API}:{OTHER_PORT}"), OTHER_PORT), [403]),
        "CONNECT": (https(request(API, f"{other}:443", "CONNECT")), [403]),
        "no SNI": ({**https(request(API), None), "tls": True}, []),
        "not HTTP": (http("SSH-2.0-client\r\n", 443), []),
        "not HTTP inside TLS": (https("SSH-2.0-client\r\n"), [400]),
        "a silent client": (http("", RAW_PORT), []),
    }
    answers = dict(zip(cases, talk(sandbox, *(case for case, _ in cases.values())), strict=True))
    assert {name: statuses(answer) for name, answer in answers.items()} == {
        name: case[1] for name, case in cases.items()
    }
    assert answers["no SNI"] == answers["not HTTP"] == answers["a silent client"] == ""
    assert '{"domain": "other.example.com"}' in answers["plain"]
    assert f'{{"domain": "{API}", "ports": [{OTHER_PORT}]}}' in answers["another port"]
    assert internet.hosts() == [API] * 4
    assert internet.raw_peers == []
    assert set(internet.lookups) == {API}


def test_http2_has_the_same_authority_on_every_stream(api, internet):
    sandbox = api.create(network_policy=policy(domain("h2", path_prefix="/in"), domain("api")))
    each = ["-o", "/dev/null", "-w", "%{http_version} %{http_code} %{num_connects}\n"]
    inside, outside = "https://h2.example.com/in", "https://h2.example.com/out"
    turns = [[inside], [inside, "-H", f"Host: {API}"], [outside], [inside]]
    words = [word for turn in turns for word in ["--next", *each, *turn]]
    assert curl(sandbox, *words[1:])["stdout"].splitlines() == ["2 200 1", "2 403 0", "2 403 0", "2 200 0"]
    assert internet.hosts() == ["h2.example.com"] * 2


PACKETS = f"""
import socket, subprocess
def outcome(family, kind, address, protocol=0, source=None, data=b"x"):
    with socket.socket(family, kind, protocol) as sock:
        sock.settimeout(3 if source else 30)
        try:
            source and sock.bind((source, 0))
            sock.connect(address)
            sock.send(data)
            return sock.recv(100)
        except OSError as error:
            return type(error).__name__
print(outcome(socket.AF_INET, socket.SOCK_STREAM, ("{ORIGIN}", {RAW_PORT}))[:7])
subprocess.run("ip address add {SECOND}/32 dev eth0", shell=True, check=True)
print(outcome(socket.AF_INET, socket.SOCK_STREAM, ("{ORIGIN}", {RAW_PORT}), source="{SECOND}"))
print(*{{outcome(socket.AF_INET, socket.SOCK_DGRAM, ("{ORIGIN}", 443)) for _ in range(20)}})
ping = bytes.fromhex("0800f7ff00000000")
print(outcome(socket.AF_INET, socket.SOCK_RAW, ("{ORIGIN}", 0), socket.IPPROTO_ICMP, data=ping))
print(outcome(socket.AF_INET6, socket.SOCK_STREAM, ("2001:db8::10", {RAW_PORT})))
subprocess.run("echo 0 > /proc/sys/net/ipv6/conf/eth0/disable_ipv6 && ip address add 2001:db8::2/64 dev eth0 nodad && "
               "ip neighbour add 2001:db8::10 lladdr 02:00:00:00:00:01 dev eth0", shell=True, check=True)
print(outcome(socket.AF_INET6, socket.SOCK_STREAM, ("2001:db8::10", {RAW_PORT}), source="2001:db8::2"))
"""


@pytest.mark.core
def test_with_open_egress_only_tcp_from_the_guest_s_own_address_leaves(api, internet):
    sandbox = api.create(network_policy=policy(default_action="allow"))
    with internet.inside(lambda: socket.socket(type=socket.SOCK_DGRAM)) as datagrams:
        datagrams.bind((ORIGIN, 443))
        result = sandbox.exec("python3", "-c", PACKETS)
        own, forged, udp, icmp, ipv6, forced_ipv6 = result["stdout"].splitlines() or [result]
        with pytest.raises(BlockingIOError):
            datagrams.recv(1, socket.MSG_DONTWAIT)
    assert (forged, own, forced_ipv6) == ("TimeoutError", "b'welcome'", "TimeoutError")
    assert (udp, icmp, ipv6) == ("ConnectionRefusedError", "ConnectionRefusedError", "OSError")
    assert internet.raw_peers == [ORIGIN]


def test_open_egress_stops_at_the_host_and_the_deny_lists(api, internet):
    denied = [domain("other"), {"ip": SECOND}, domain("api", methods=["DELETE"])]
    sandbox = api.create(network_policy=policy({"ip": HOST}, default_action="allow", deny=denied))
    with socket.create_server((HOST, 0)) as server:
        port = server.getsockname()[1]
        assert talk(sandbox, raw(HOST, port), raw("host.example.com", port), raw(SECOND), raw(ORIGIN)) == [
            "",
            "",
            "",
            ECHOED,
        ]
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    names = ["any", "six", "other", "second", "banned", "host"]
    answers = talk(sandbox, *(https(request(f"{name}.example.com"), f"{name}.example.com") for name in names))
    assert [statuses(answer) for answer in answers] == [[200], [200], [403], [403], [403], [403]]
    answers = talk(sandbox, https(request(API, method="DELETE")), {**https(request(ORIGIN), None), "tls": True})
    assert [statuses(answer) for answer in answers] == [[403], [200]]
    assert json.loads(fetch(sandbox, "https://six.example.com"))["at"] == "2001:db8::10"
    reasons = refusals(sandbox)
    assert reasons[HOST, port] == reasons["host.example.com", 53] == "its address is the host's own"
    assert reasons["banned.example.com", 443] == "the operator's deny list covers it"
    assert reasons["second.example.com", 443] == f'the rule {{"ip": "{SECOND}"}} denies it'


def test_names_have_one_form_and_wildcards_match_whole_labels(api, internet):
    sandbox = api.create(network_policy=policy({"domain": "API.Example.COM."}, {"wildcard_domain": "*.example.org"}))
    expected = {"aPi.EXAMPLE.com.": [200], "x.example.org": [200], "x.a.example.org": [200], "example.org": [403]}
    expected |= {"badexample.org": [403], "x.example.org.example.com": [403]}
    answers = talk(sandbox, *(https(request(name), name) for name in expected))
    assert dict(zip(expected, map(statuses, answers), strict=True)) == expected
    broken = [f"{API}\0.example.org", "other.example.com\0.example.org", f"{API}..", "x y.example.org", "0xcb00710a"]
    assert [statuses(answer) for answer in talk(sandbox, *(http(request(name)) for name in broken))] == [[400]] * 5
    assert internet.hosts() == internet.lookups == [API, "x.example.org", "x.a.example.org"]


def test_a_request_cannot_leave_its_methods_and_prefix(api, internet):
    rules = [domain("api", methods=["get"], path_prefix="/v2/")]
    sandbox = api.create(network_policy=policy(*rules, deny=[domain("api", path_prefix="/v2/admin")]))
    inside = ["/v2/", "/v2/a?b=../..", "/v2/@scope%2fname", "/%762/a"]
    outside = ["/v2", "/v20/", "/v2/../x", "/v2/%2e%2E/x", "/v2/%252e%252e/x", "/v2/..%2fx", "/v2/..;/x", "//v2/"]
    outside += ["/v2/..%5cx", "/v2//admin", "/v2/ADMIN/x", "/v2/%61dmin", "/v2/./admin"]
    cases = [https(request(API, path)) for path in inside + outside] + [https(request(API, "/v2/a", "POST"))]
    answers = talk(sandbox, *cases)
    assert [statuses(answer) for answer in answers] == [[200]] * len(inside) + [[403]] * (len(outside) + 1)
    assert [seen["path"] for seen in internet.requests] == inside
    assert f'{{"domain": "{API}", "methods": ["POST"], "path_prefix": "/v2/a"}}' in answers[-1]


def test_requests_are_written_anew_and_unclear_ones_are_refused(api, internet):
    sandbox = api.create(network_policy=policy(domain("api")))
    hidden, chunked = request("other.example.com"), "Transfer-Encoding: chunked\r\n"
    unclear = ["Content-Length: 1\r\nContent-Length: 2\r\n", f"Content-Length: 5\r\n{chunked}", chunked * 2]
    unclear += ["Transfer-Encoding: gzip, chunked\r\n", "Transfer-Encoding : chunked\r\n", "Content-Length: +5\r\n"]
    unclear += ["A: b\r\n Host: other.example.com\r\n", "A: b\rHost: other.example.com\r\n", ": a\r\n"]
    cases = [http(request(API, "/", "POST", headers) + "0\r\n\r\n" + hidden) for headers in unclear]
    cases += [http(request(API, headers=headers)) for headers in [f"A: {'b' * 40000}\r\n", "A: b\r\n" * 101]]
    assert [statuses(answer) for answer in talk(sandbox, *cases)] == [[400]] * len(unclear) + [[431]] * 2
    assert internet.requests == []

    hops = "Proxy-Authorization: x\r\nConnection: Upgrade\r\nUpgrade: h2c\r\nX-Kept:   yes\r\n"
    first = request(API.upper(), f"http://{API}/a", "POST", chunked + hops, close=False)
    (answer,) = talk(
        sandbox, http(first + "2;ext=1\r\nhi\r\n0\r\nX-Sum: 1\r\nHost: other\r\n\r\n" + request(API, "/switch"))
    )
    # An origin cannot take the connection over unless it was asked to.
    assert statuses(answer) == [200, 502]
    seen = internet.requests[0]
    assert seen["headers"] == [("Host", API), ("X-Kept", "yes"), ("A", "b"), ("Transfer-Encoding", "chunked")]
    assert (seen["path"], seen["body"], seen["trailers"]) == ("/a", "hi", ["X-Sum: 1"])


def test_origins_certificates_are_verified_unless_the_name_is_exempt(api, internet):
    names = [domain("untrusted"), {"domain": "wrong.example.net"}, domain("pinned"), domain("api", path_prefix="/a")]
    sandbox = api.create(network_policy=policy(*names))
    for name, cause in ("untrusted.example.com", "self-signed"), ("wrong.example.net", "hostname mismatch"):
        (answer,) = talk(sandbox, https(request(name), name))
        assert statuses(answer) == [502]
        assert cause in answer
    assert internet.requests == []

    sandbox.file("PUT", "/origin-ca.pem", internet.ca.read_bytes()).expect(200)
    pinned = ["--cacert", "/origin-ca.pem", "--capath", "/nowhere"]
    assert curl(sandbox, *pinned, "https://pinned.example.com")["exit_code"] == 60
    wait_until(
        lambda: "tls_interception_exemptions" in refusals(sandbox).get(("pinned.example.com", 443), ""), "it is logged"
    )
    sandbox.set_policy(*names, exempt=["*.example.com"])
    assert (
        json.loads(
            fetch(sandbox, *pinned, "--resolve", f"pinned.example.com:443:{SECOND}", "https://pinned.example.com")
        )["at"]
        == ORIGIN
    )
    # An exemption opens no name, and lifts no path.
    answers = talk(sandbox, https(request("other.example.com"), "other.example.com"), https(request(API, "/b")))
    assert [statuses(answer) for answer in answers] == [[403], [403]]


def test_raw_tcp_goes_only_where_a_rule_says(stack, api, internet):
    sandbox = api.create(network_policy=policy(domain("db", protocol="tcp", ports=[RAW_PORT]), domain("api")))
    cases = [raw("db.example.com"), raw("db.example.com", PROXY_PORT), raw(SECOND)]
    assert talk(sandbox, *cases) == [ECHOED, "", ""]
    assert f'"ports": [{PROXY_PORT}], "protocol": "tcp"' in refusals(sandbox)["db.example.com", PROXY_PORT]
    # A program may keep an address that an earlier worker gave it.
    (child,) = sandbox.fork()
    assert talk(child, raw(ORIGIN)) == [ECHOED]
    sandbox.set_policy({"cidr": "203.0.113.16/28", "ports": [RAW_PORT]})
    assert talk(sandbox, raw(SECOND), raw(ORIGIN), raw(SECOND, 80)) == [ECHOED, "", ""]
    assert internet.raw_peers == [ORIGIN, ORIGIN, SECOND]


def test_narrowing_closes_what_it_forbids_and_nothing_else(api, internet):
    rules = [domain("api"), domain("other"), domain("paths"), {"ip": SECOND}]
    sandbox = api.create(network_policy=policy(*rules))
    scripts = [f"curl -sN https://{name}.example.com/events" for name in ["api", "other", "paths"]]
    kept, *cut = [sandbox.start(script) for script in [*scripts, f"cat < /dev/tcp/{SECOND}/{RAW_PORT}"]]
    wait_until(lambda: len(internet.requests) == 3 and internet.raw_peers, "all are connected")
    sandbox.set_policy(domain("api"), domain("paths", path_prefix="/elsewhere"))
    internet.go.set()
    assert output_of(kept.all_events()) == b"data: one\n\ndata: two\n\n"
    for process in cut:
        assert process.ended()["exit_code"] != 0
        assert b"two" not in output_of(process.all_events())
    assert statuses(talk(sandbox, https(request("other.example.com"), "other.example.com"))[0]) == [403]


def test_a_stuck_worker_cannot_keep_an_old_policy(stack, api, internet):
    sandbox = api.create(network_policy=policy(domain("api")))
    fetch(sandbox, f"http://{API}")
    (worker,) = workers(stack)
    os.kill(worker, signal.SIGSTOP)
    sandbox.set_policy()
    wait_until(lambda: not Path(f"/proc/{worker}").exists(), "the worker has been ended")
    assert statuses(talk(sandbox, http(request(API)))[0]) == [403]


def reaches(sandbox):
    """Which of three names it can download from."""
    script = "for n in api other default; do curl -sf -o /dev/null https://$n.example.com && echo $n; done; true"
    return sandbox.sh(script).split()


@pytest.mark.core
def test_the_policy_lives_outside_the_guest(api, internet):
    sandbox = api.create()
    assert api.get(f"{sandbox.path}/network-policy")["egress"]["allow"] == OPERATOR["default"]["egress"]["allow"]
    assert reaches(sandbox) == ["default"]
    sandbox.set_policy(domain("api"))
    snapshot = sandbox.snapshot()
    sandbox.do("suspend")
    sandbox.set_policy(domain("other"))
    assert sandbox.state == "suspended"
    assert reaches(sandbox) == ["other"]
    sandbox.do("rollback", snapshot_id=snapshot)
    (child,) = sandbox.fork()
    assert reaches(sandbox) == reaches(child) == ["other"]
    child.do("pause")
    child.set_policy(domain("api"))
    assert reaches(child) == reaches(api.create(snapshot_id=snapshot)) == ["api"]


def test_restarts_and_crashes_cost_only_open_connections(stack, api, internet):
    victim, bystander = [api.create(network_policy=policy(domain("api"))) for _ in range(2)]
    victim.set_policy(domain("other"))
    cut = victim.start("curl -sN https://other.example.com/events")
    wait_until(lambda: internet.requests, "the first is connected")
    (worker,) = workers(stack)
    kept = bystander.start(f"curl -sN https://{API}/events")
    wait_until(lambda: len(internet.requests) == 2, "the second is connected")
    os.kill(worker, signal.SIGKILL)
    assert cut.ended()["exit_code"] != 0
    assert reaches(victim) == ["other"]
    stack.kill("node")
    internet.go.set()
    assert output_of(kept.all_events()).endswith(b"two\n\n")
    # The first of these has to get new sockets, since the node agent has started again too.
    for service in "gateway", "credential", "priv", "gateway":
        stack.kill(service)
    wait_until(lambda: reaches(victim) == ["other"], "it is served again")
    stack.crash(victim)
    victim.event("recovered")
    assert reaches(victim) == ["other"]


def test_a_policy_that_cannot_be_loaded_allows_nothing(stack, api, internet):
    sandbox = api.create(network_policy=policy({"set": "mirrors"}))
    mirror = "mirror.example.com"
    assert [statuses(a) for a in talk(sandbox, http(request(mirror)), http(request(mirror, "/", "PUT")))] == [
        [200],
        [403],
    ]
    sandbox.do("suspend")
    # Open by default, with a set that the operator has since removed; and then bytes that are no policy.
    for stored in "0801" + "1206" + "2a04" + b"gone".hex(), "ff":
        stack.sql(f"UPDATE sandboxes SET network_policy = '\\x{stored}' WHERE id = '{sandbox.id}'")
        assert reaches(sandbox) == []
        sandbox.do("suspend")
    assert any('"gone"' in entry["reason"] for entry in sandbox.decisions())


def test_bad_policies_are_refused_by_field(api):
    sandbox = api.create(network_policy=policy(domain("api")))
    rules = {
        "allow[0].domian is not a known field": {"domian": API},
        "allow[0].domain must be a name": {"domain": f"https://{API}"},
        "only one of them": {"domain": API, "ip": ORIGIN},
        "NUL": {"domain": f"{API}\0"},
        "wildcard_domain": {"wildcard_domain": "*example.org"},
        "cidr": {"cidr": "203.0.113.0/33"},
        "ports must be": domain("api", ports=["443"]),
        "ports must not be empty": domain("api", ports=[]),
        "ports are needed": domain("api", protocol="tcp"),
        "protocol must be": domain("api", protocol="udp"),
        "path_prefix": domain("api", path_prefix="/a/../b"),
        "has not defined": {"set": "nothing"},
    }
    bodies = {cause: policy(rule) for cause, rule in rules.items()}
    bodies |= {"at most 1024": policy(*[domain("api")] * 1025), "default_action": policy(default_action="open")}
    bodies |= {
        "larger than": policy(*[domain("a" * 60)] * 1000),
        "tls_interception_exemptions[0]": {"tls_interception_exemptions": ["*"]},
    }
    for cause, body in bodies.items():
        api.request("PUT", f"{sandbox.path}/network-policy", body).refused(400, "invalid_request", cause)
        api.request("POST", "/v1/sandboxes", {"network_policy": body}).refused(400, "invalid_request", cause)
    assert api.get(f"{sandbox.path}/network-policy")["egress"] == {
        "default_action": "deny",
        "allow": [domain("api")],
        "deny": [],
    }
    assert (
        len(sandbox.set_policy(*[domain(f"n{number}") for number in range(1023)], domain("api"))["egress"]["allow"])
        == 1024
    )
    assert reaches(sandbox) == ["api"]


FLOOD = f"""
import socket, time
sock = socket.socket(type=socket.SOCK_DGRAM)
sock.connect(("{RESOLVER}", 53))
for number in range(3000):
    sock.send(b"\\0\\0\\1\\0\\0\\1\\0\\0\\0\\0\\0\\0\\6n%05d\\7example\\3net\\0\\0\\1\\0\\1" % number)
    sock.recv(100)
time.sleep(0.5)
held = [socket.create_connection(("{ORIGIN}", {RAW_PORT})) for _ in range(50)]
print(sum(sock.recv(1) == b"w" for sock in held))
"""


def test_floods_meet_their_limits(api, internet):
    sandbox = api.create(network_policy=policy({"ip": ORIGIN}))
    assert sandbox.exec("python3", "-c", FLOOD)["stdout"] == "40\n"
    refused = sandbox.decisions("decision=deny")
    assert 200 <= len(refused) < 1000
    assert "40 connections, which is its limit" in refused[0]["reason"]
    assert any("were not recorded" in entry["reason"] for entry in refused)
    assert [entry["host"] for entry in sandbox.decisions("decision=allow")][:1] == [ORIGIN]
    assert internet.lookups == []


def test_the_command_line(stack, api, internet, scratch):
    assert '"path": "/"' in stack.berth("run", "--allow", API, "--", "curl", "-sS", f"https://{API}").out
    failed = stack.berth("run", "--allow", API, "--", "curl", "-sS", "https://other.example.com")
    assert (failed.returncode, failed.err.count("berth: ")) == (6, 1)
    assert "refused other.example.com; to let it through, add --allow other.example.com" in failed.err
    assert "cannot allow" in stack.berth("create", "--allow", "ftp://example.com").err

    (scratch / "policy.json").write_text(
        json.dumps(policy(deny=[domain("other")]), indent=1), "utf-8-sig", newline="\r\n"
    )
    sandbox = Sandbox(
        api, stack.berth("create", "--network-policy", scratch / "policy.json", "--allow-all").out.strip()
    )
    assert reaches(sandbox) == ["api", "default"]
    assert stack.berth("network", "set", sandbox.id).returncode == 0
    words = [
        "*.Example.org",
        f"https://{API}/v1",
        "tcp://db.example.com:5432",
        "203.0.113.0/24",
        f"{SECOND}:22",
        "@mirrors",
    ]
    assert stack.berth("network", "allow", sandbox.id, *words).returncode == 0
    assert json.loads(stack.berth("network", "show", sandbox.id).out)["egress"]["allow"] == [
        {"wildcard_domain": "*.example.org"},
        domain("api", ports=[443], path_prefix="/v1"),
        domain("db", ports=[5432], protocol="tcp"),
        {"cidr": "203.0.113.0/24"},
        {"ip": SECOND, "ports": [22]},
        {"set": "mirrors"},
    ]
    _, *lines = stack.berth("network", "log", "--refused", sandbox.id).out.splitlines()
    assert {tuple(line.split()[1:4]) for line in lines} == {("deny", "other.example.com", "53")}


@pytest.mark.full
def test_a_company_s_proxy_a_bandwidth_limit_and_a_wake_on_another_node(scratch, internet):
    proxy = f"gateway.upstream_proxy=http://user:p%40ss@{SECOND}:{PROXY_PORT}"
    with Stack(scratch / "stack", *internet.settings, proxy, "gateway.kib_per_s=256", "node.pool_size=0") as stack:
        rules = [
            domain("api"),
            domain("missing"),
            domain("blocked"),
            domain("missing", protocol="tcp", ports=[RAW_PORT]),
        ]
        sandbox = stack.api.create(network_policy=policy(*rules))
        # Only the proxy knows this name.
        fetch(sandbox, "https://missing.example.com")
        answers = talk(
            sandbox,
            raw("missing.example.com"),
            http(request("blocked.example.com")),
            http(request("other.example.com")),
        )
        assert (answers[0], statuses(answers[1]), statuses(answers[2])) == (ECHOED, [502], [403])
        assert [head.split()[1] for head in internet.tunnels] == [
            "missing.example.com:443",
            f"missing.example.com:{RAW_PORT}",
            "blocked.example.com:80",
        ]
        assert "Proxy-Authorization: Basic dXNlcjpwQHNz\r\n" in internet.tunnels[0]
        # A limit can only make it slower, however busy the machine is.
        assert float(fetch(sandbox, "-o", "/dev/null", "-w", "%{time_total}", f"http://{API}/bytes/1048576")) > 3.3

        assert stack.admin("down").returncode == 0
        stack.settings = [*internet.settings, "node.id=second", "node.pool_size=0"]
        sandbox.api = stack.up().api
        assert json.loads(fetch(sandbox, f"https://{API}"))["at"] == ORIGIN
        assert sandbox.get()["node_id"] == "second"


@pytest.mark.full
def test_bad_settings_are_refused_by_name(scratch):
    (scratch / "bad.json").write_text('{"deny": [{"domain": "a b"}]}')
    cases = {"policy_file": (scratch / "bad.json", "deny[0].domain"), "upstream_ca": (scratch / "bad.json", "PEM")}
    cases |= {"allow_private": ("10.0.0.0/8, ten", '"ten"'), "upstream_proxy": ("socks5://example.com:1", "http://")}
    for key, (value, cause) in cases.items():
        result = berth(
            "up", "--detach", "--listen=127.0.0.1:0", f"--dir={scratch}/stack", f"--set=gateway.{key}={value}"
        )
        assert result.returncode != 0
        assert f"gateway.{key}" in result.err
        assert cause in result.err
    assert berth("down", "--purge", f"--dir={scratch}/stack").returncode == 0
