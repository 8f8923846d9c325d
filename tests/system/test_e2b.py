"""E2B's clients, unchanged, and the protocol under them."""

import gzip
import http.client
import json
import os
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import urlsplit

import e2b
import pytest
from api import Api, wait_until
from e2b import Sandbox, SandboxQuery, SandboxState
from e2b_clients import CLI, TOURS, control, frame, native, node, point_at, raw, run_client
from stack import ROOT


@pytest.fixture(autouse=True)
def environment(stack, monkeypatch):
    point_at(stack, monkeypatch)


@pytest.mark.parametrize("style", ["sync", "async"])
@pytest.mark.parametrize("venv", ["venv", "venv-e2b"])
def test_the_python_sdks(stack, venv, style):
    assert run_client(stack, ROOT / "build" / venv / "bin/python", TOURS / "tour.py", style) == "done\n"


@pytest.mark.parametrize("package", ["e2b", "e2b-for-node-20"])
def test_the_javascript_sdks(stack, package):
    assert node(stack, TOURS / "tour.mjs", package) == "done\n"


def test_the_command_line(stack, api):
    node(stack, CLI, "sandbox", "create", "--detach", "base")
    (name,) = [sandbox_id[4:] for sandbox_id in api.ids()]
    assert node(stack, CLI, "sandbox", "exec", name, "whoami") == "user\n"
    assert name in node(stack, CLI, "sandbox", "list")
    assert "create_sandbox succeeded" in node(stack, CLI, "sandbox", "logs", name)
    assert "MiB" in node(stack, CLI, "sandbox", "metrics", name)
    assert "base" in node(stack, CLI, "template", "list")
    node(stack, CLI, "sandbox", "kill", name)
    assert api.ids() == []


def test_a_full_quota_or_cluster_gives_the_429_that_clients_wait_on(api, new_tenant):
    def assert_waits(response, cause):
        assert (response.status, response.json["code"], response.headers["Retry-After"]) == (429, 429, "1")
        assert re.search(f"maximum number of concurrent.*{cause}", response.json["message"])

    tenant = new_tenant(memory_mib=512)
    paused = Sandbox.create(api_key=tenant.key)
    paused.pause(keep_memory=False)
    running = Sandbox.create(api_key=tenant.key)
    with pytest.raises(e2b.RateLimitException, match="maximum number of concurrent"):
        Sandbox.create(api_key=tenant.key)
    assert_waits(control(tenant, "POST", f"/sandboxes/{paused.sandbox_id}/connect", {}), "quota of 512")
    assert_waits(control(tenant, "POST", f"/sandboxes/{running.sandbox_id}/fork", {}), "quota of 512")
    running.kill()
    assert control(tenant, "POST", "/sandboxes", {}).status == 201

    # No wait makes room for this one.
    assert control(api, "POST", "/sandboxes", {"memoryMB": 1 << 18}).status == 503
    api.request("POST", "/v1/nodes/local:cordon").expect(200)
    try:
        assert_waits(control(api, "POST", "/sandboxes", {}), "cordoned")
    finally:
        api.request("POST", "/v1/nodes/local:uncordon").expect(200)


def seconds_left(sandbox):
    return (sandbox.get_info().end_at - datetime.now(UTC)).total_seconds()


def test_a_timeout_counts_only_while_the_sandbox_runs(api):
    sandbox = Sandbox.create(timeout=1000)
    sandbox.connect(timeout=10)
    assert 900 < seconds_left(sandbox) <= 1000
    sandbox.connect(timeout=2000)
    assert 1900 < seconds_left(sandbox) <= 2000
    assert (sandbox.pause(), sandbox.pause(), native(api, sandbox).get()["expires_at"]) == (True, False, None)
    # Even a ttl that is set while it sleeps cannot end it.
    assert native(api, sandbox).patch(ttl="1s").expect(200)["expires_at"] is None
    with pytest.raises(e2b.TimeoutException):
        sandbox.commands.run("true")
    sandbox.connect(timeout=200)
    assert 100 < seconds_left(sandbox) <= 200
    sandbox.set_timeout(0)
    native(api, sandbox).becomes("deleted")


def test_a_native_sandbox_that_is_given_a_timeout_outlasts_it_while_paused(api, sandbox):
    seen = Sandbox.connect(sandbox.id[4:])
    assert sandbox.get()["expires_at"] is None
    seen.set_timeout(1000)
    for member in seen, *seen.fork():
        assert native(api, member).get()["expires_at"]
        member.pause()
        assert native(api, member).get()["expires_at"] is None
    for scope, expires in ("life", True), ("run", False):
        assert bool(sandbox.patch(ttl_scope=scope).expect(200)["expires_at"]) == expires


def test_auto_pause_and_auto_resume(api):
    waking = Sandbox.create(lifecycle={"on_timeout": "pause", "auto_resume": True})
    booting = Sandbox.create(lifecycle={"on_timeout": {"action": "pause", "keep_memory": False}})
    for sandbox, state in (waking, "suspended"), (booting, "stopped"):
        sandbox.commands.run("touch /dev/shm/in-memory on-disk")
        sandbox.set_timeout(1)
        native(api, sandbox).becomes(state)
        assert sandbox.get_info().state == SandboxState.PAUSED
    assert waking.files.exists("/dev/shm/in-memory")
    assert 200 < seconds_left(waking) <= 300
    booting.connect()
    assert (booting.files.exists("/dev/shm/in-memory"), booting.files.exists("on-disk")) == (False, True)


def test_snapshots_forks_lists_and_metrics(api):
    parent = Sandbox.create(metadata={"family": "a"})
    native(api, parent).start_counter()
    native(api, parent).count(5)
    snapshot = parent.create_snapshot(name="ready")
    with pytest.raises(e2b.SandboxException, match="409.*template"):
        parent.create_snapshot(name="Base")
    family = [parent, *parent.fork(count=2, timeout=100), Sandbox.create("ready", metadata={"family": "b"})]
    assert [native(api, member).count() for member in family] == [5] * 4
    assert family[1].commands.run("echo $E2B_SANDBOX_ID").stdout == f"{family[1].sandbox_id}\n"
    assert seconds_left(family[1]) <= 100

    def listed(order="asc", **query):
        pages, ids = Sandbox.list(query=SandboxQuery(**query), limit=2, order=order), []
        while pages.has_next:
            ids += [info.sandbox_id for info in pages.next_items()]
        return ids

    ids = listed()
    assert (set(ids), ids[0], listed("desc")) == (
        {member.sandbox_id for member in family},
        parent.sandbox_id,
        ids[::-1],
    )
    assert listed(metadata={"family": "a"}) == listed(template="base") == ids[:3]
    assert listed(template=snapshot.snapshot_id) == listed(started_after=family[3].get_info().started_at) == ids[3:]
    assert listed(state=[SandboxState.PAUSED]) == []
    assert [(s.snapshot_id, s.names) for s in parent.list_snapshots().next_items()] == [
        (snapshot.snapshot_id, ["ready"])
    ]
    assert [Sandbox.delete_snapshot(snapshot.snapshot_id) for _ in range(2)] == [True, False]

    latest = wait_until(parent.get_metrics, "there is a sample")[-1]
    assert (latest.cpu_count, 0 < latest.mem_used < latest.mem_total < 512 << 20) == (1, True)
    assert parent.get_metrics(end=datetime.now(UTC) - timedelta(hours=1)) == []


def test_files_are_written_with_root_s_rights_and_the_user_s_name(api):
    sandbox, content = Sandbox.create(), os.urandom(3 << 20) + bytes(20 << 20)
    sandbox.files.write("/opt/new/big", content, gzip=True, use_octet_stream=True, metadata={"kind": "big"})
    sandbox.commands.run("ln -s new/big /opt/link", user="root")
    link = sandbox.files.get_info("/opt/link")
    assert (link.symlink_target, link.metadata, sandbox.files.get_info("/opt/new").owner) == (
        "/opt/new/big",
        {"kind": "big"},
        "user",
    )
    assert sandbox.files.read("/opt/link", format="bytes") == content
    native(api, sandbox).file("PUT", "/opt/other", b"", user="user").refused(403, "forbidden")
    with pytest.raises(e2b.AuthenticationException, match="nobody-here"):
        sandbox.files.list("/", user="nobody-here")

    counter = sandbox.commands.run("wc -c", background=True, stdin=True)
    sandbox.commands.stream_input(counter.pid, [content[: 1 << 20], "a", content[: 1 << 20]])
    sandbox.commands.close_stdin(counter.pid)
    assert int(counter.wait().stdout) == (2 << 20) + 1
    sandbox.git.init("repo")
    sandbox.files.write("repo/file", "text")
    assert [file.name for file in sandbox.git.status("repo").file_status] == ["file"]


def test_an_upload_that_is_cut_off_leaves_the_old_file(api):
    made = control(api, "POST", "/sandboxes", {"templateID": "base"}).expect(201)
    box = native(api, Sandbox.connect(made["sandboxID"]))

    def used():
        return api.get(f"{box.path}/stats")["disk"]["used_bytes"]

    box.sh("mkdir /d; cd /d; echo old | tee plain linked; ln linked other")
    before, unchanged = used(), "linked\nother\nplain\nold\nold\nold\n"
    for name in ["plain", "linked"]:
        connection = http.client.HTTPConnection(api.address)
        headers = {"X-Access-Token": made["envdAccessToken"], "Content-Length": str(8 << 20)}
        connection.request("POST", f"/files?path=/d/{name}", bytes(4 << 20), headers)
        wait_until(lambda: used() > before + (2 << 20), "a part has arrived")
        connection.close()
        assert box.sh("ls -A /d; head -qc 9 /d/*") == unchanged
        wait_until(lambda: used() < before + (1 << 20), "its room is given back")
    assert box.sh("ls -A /d; cat /d/*") == unchanged


def test_a_write_keeps_what_belongs_to_the_file_and_shows_as_a_write(api):
    sandbox = Sandbox.create()
    box = native(api, sandbox)
    box.sh(
        "mkdir /d; cd /d; echo the old text | tee script linked mounted /source; chmod 750 script; ln linked /other;"
        "ln -s script link; mount --bind /source mounted;"
        """python3 -c 'import os; os.setxattr("script", "user.own", b"kept")'"""
    )
    watch = sandbox.files.watch_dir("/d")
    for name in ["link", "linked", "mounted", "new"]:
        assert sandbox.files.write(f"/d/{name}", f"{name}\n").path == f"/d/{name}"
    assert {(event.name, event.type.value) for event in watch.get_new_events() if event.type.value != "chmod"} == {
        ("script", "write"),
        ("linked", "write"),
        ("new", "create"),
        ("new", "write"),
    }
    assert box.sh("cat /d/script /other /source; stat -c '%a %U' /d/script") == "link\nlinked\nmounted\n750 user\n"
    assert box.sh("""python3 -c 'import os; print(os.getxattr("/d/script", "user.own"))'""") == "b'kept'\n"
    sandbox.files.write("/proc/sys/vm/swappiness", "7")
    assert sandbox.files.read("/proc/sys/vm/swappiness") == "7\n"


def test_what_frameworks_depend_on():
    sandbox = Sandbox.create()
    with pytest.raises(e2b.CommandExitException) as exited:
        sandbox.commands.run("setsid sh -c 'echo hi; exit 3'")
    assert (exited.value.stdout, exited.value.exit_code) == ("hi\n", 3)
    assert sandbox.commands.run("seq 100000 > >(cat)").stdout.endswith("\n99999\n100000\n")
    # They tell errors apart by these words.
    for words, call in [
        ("already exists", lambda: sandbox.files.make_dir("/etc/passwd")),
        ("not a directory", lambda: sandbox.files.make_dir("/etc/passwd/below")),
        ("not a directory", lambda: sandbox.files.write("/etc/passwd/below", "")),
        ("not a directory", lambda: sandbox.files.list("/etc/passwd")),
        ("is a directory", lambda: sandbox.files.read("/etc")),
        ("is a directory", lambda: sandbox.files.write("/etc", "")),
        ("cwd .* does not exist", lambda: sandbox.commands.run("true", cwd="/nowhere")),
    ]:
        with pytest.raises(e2b.SandboxException, match=f"(?i){words}"):
            call()


def test_a_token_opens_only_its_own_sandbox(stack, api):
    mine, other = (control(api, "POST", "/sandboxes", {"templateID": "base"}).expect(201) for _ in range(2))
    token, read = mine["envdAccessToken"], "/files?path=/etc/hostname"
    assert mine["sandboxID"] in raw(api, "GET", read, X_Access_Token=token).body.decode()
    forged = token.replace(mine["sandboxID"], other["sandboxID"])
    for wrong in [None, token, forged, other["trafficAccessToken"], api.key]:
        raw(api, "GET", read, X_Access_Token=wrong, E2b_Sandbox_Id=other["sandboxID"]).expect(401)
    raw(api, "GET", "/v2/sandboxes", X_API_Key=token).expect(401)
    raw(api, "GET", f"/v1/sandboxes/sbx_{mine['sandboxID']}/stats", Authorization=f"Bearer {token}").expect(401)

    signed = urlsplit(Sandbox.connect(mine["sandboxID"]).download_url("/etc/hostname", use_signature_expiration=600))
    assert mine["sandboxID"] in raw(api, "GET", f"/files?{signed.query}").body.decode()
    for changed in [signed.query.replace("hostname", "shadow"), signed.query + "&username=root"]:
        raw(api, "GET", f"/files?{changed}").expect(401)
    raw(api, "POST", f"/files?{signed.query}", b"text").expect(401)
    assert (
        "expired"
        in raw(api, "GET", "/files?" + re.sub(r"expiration=\d+", "expiration=1", signed.query)).json["message"]
    )

    key = "e2b_" + "8" * 40
    stack.sql(f"""INSERT INTO organizations VALUES ('org_stranger', 'stranger');
                  INSERT INTO projects VALUES ('prj_stranger', 'org_stranger', 'default');
                  INSERT INTO api_keys VALUES ('key_stranger', 'prj_stranger', sha256('{key}'), 'admin')""")
    stranger = Api(stack.env["BERTH_URL"], key)
    table = (ROOT / "services/edge/e2b/front.c").read_text()
    routes = re.findall(r'"([A-Z]+)", (?:"(/v2)" )?S(?: "([^"]+)")?,', table)
    assert len(routes) > 10
    for method, version, rest in routes:
        assert control(stranger, method, f"{version}/sandboxes/{mine['sandboxID']}{rest}").expect(404)["code"] == 404
    assert control(stranger, "GET", "/v2/sandboxes").json == []


def test_the_list_takes_filters_as_generated_clients_send_them(api):
    mine = control(api, "POST", "/v2/sandboxes", {}).expect(201)
    listed = control(api, "GET", "/v2/sandboxes?metadata=&state=running&state=paused&nextToken=").expect(200)
    assert mine["sandboxID"] in [each["sandboxID"] for each in listed]


def test_ports_by_host_name(api):
    public = Sandbox.create(network={"mask_request_host": "inner.example.com:${PORT}"})
    public.files.write("server.py", Path(__file__).with_name("guest_server.py").read_bytes())
    public.commands.run("python3 server.py", background=True, timeout=0)
    wait_until(lambda: raw(api, "GET", "/", Host=public.get_host(8000)).status == 200, "the server listens")
    snapshot = public.create_snapshot().snapshot_id
    private = Sandbox.create(snapshot, network={"allow_public_traffic": False})
    assert "inner.example.com:8000" in raw(api, "GET", "/", Host=public.get_host(8000)).body.decode()
    assert "port is not open" in raw(api, "GET", "/", Host=public.get_host(81)).expect(502)["message"]
    raw(api, "GET", "/contexts", Host=public.get_host(49999)).expect(403)

    for token, status in (None, 403), (public.traffic_access_token, 403), (private.traffic_access_token, 200):
        for route in {"Host": private.get_host(8000)}, {"E2b_Sandbox_Id": private.sandbox_id, "E2b_Sandbox_Port": 8000}:
            answer = raw(api, "GET", "/", E2B_Traffic_Access_Token=token, **route)
            assert (answer.status, b"tok1_" in answer.body) == (status, False)
    native(api, public).post("/ports/8000:close").refused(409, "failed_precondition")
    public.kill()
    assert raw(api, "GET", "/", Host=public.get_host(8000)).expect(502)["message"] == "The sandbox was not found"


def test_nothing_is_accepted_and_then_ignored(api):
    for body, status, mention in [
        ({"volumeMounts": [{"name": "a", "path": "/a"}]}, 501, "volumes"),
        ({"mcp": {}}, 501, "MCP gateway"),
        ({"iam": {"tokens": {}}}, 501, "IAM"),
        ({"network": {"egressProxy": {"address": "proxy.example.com:1080"}}}, 501, "egressProxy"),
        ({"network": {"rules": {"example.com": [{"transform": {"headers": {"A": "${e2b.x}"}}}]}}}, 501, "secrets"),
        ({"network": {"denyOut": ["example.com"]}}, 400, "denyOut"),
        ({"network": {"maskRequestHost": "a\r\nB: c"}}, 400, "maskRequestHost"),
        ({"timeOut": 5}, 400, "timeout"),
        ({"templateID": "absent'?#"}, 404, "absent"),
    ]:
        answer = control(api, "POST", "/v2/sandboxes", body).expect(status)
        assert (answer["code"], mention in answer["message"]) == (status, True), answer
    with pytest.raises(Exception, match="501.*volumes"):
        e2b.Volume.create("data")
    assert api.ids() == []

    first, again = (control(api, "POST", "/v2/sandboxes", {}, Idempotency_Key="once").expect(201) for _ in range(2))
    assert (first, len(api.ids())) == (again, 1)
    token = {"X_Access_Token": first["envdAccessToken"]}
    for body in [b"", b"{}", frame({})[:-1], frame({"process": {"cmd": "true"}, "odd": 1})]:
        answer = raw(api, "POST", "/process.Process/Start", body, **token)
        assert (answer.body[0], json.loads(answer.body[5:])["error"]["code"]) == (2, "invalid_argument")
    parts = {"Content_Type": "multipart/form-data; boundary=b"}
    for body, headers, mention in [
        (b'--b\r\nContent-Disposition: form-data; filename="x"\r\n\r\ncut', parts, "ends too soon"),
        (b"--b--", parts, "no part"),
        (gzip.compress(bytes(200 << 20), 1), {**parts, "Content_Encoding": "gzip"}, "outside its files"),
        (gzip.compress(b"text")[:-3], {"Content_Encoding": "gzip"}, "ends too soon"),
        (b"text", {"Content_Encoding": "gzip"}, "not gzip"),
    ]:
        assert mention in raw(api, "POST", "/files?path=x", body, **token, **headers).expect(400)["message"]
    nameless = b'--b\r\nContent-Disposition: form-data; name="file"\r\n\r\ntext\r\n--b--'
    assert "needs a path" in raw(api, "POST", "/files", nameless, **token, **parts).expect(400)["message"]
    raw(api, "POST", "/files?path=x", nameless, **token, **parts).expect(200)
    raw(api, "POST", "/files?path=x", b"other", **token, Content_Encoding="gzip").expect(400)
    assert raw(api, "GET", "/files?path=x", **token).body == b"text"
