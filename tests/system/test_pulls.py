"""A name that is no template's is an image's."""

import base64
import json
import signal
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import e2b
import e2b_code_interpreter
import pytest
from api import Sandbox, wait_until
from e2b_clients import point_at
from hub import HUB, Hub
from templates import IMAGES, build, follow, remove_templates, tar

MIRRORS = "example.org=https://empty.example.com, example.org=https://host-cache.example.com/cache"
SETTINGS = ["node.pool_size=0", "e2b.pull_wait_s=1", f"build.mirrors={MIRRORS}"]


@pytest.fixture
def stack(wired_stack):
    yield wired_stack
    for image in wired_stack.api.get("/v1/images")["data"]:
        assert wired_stack.berth("template", "rm", image["name"]).returncode == 0
    remove_templates(wired_stack.api)


@pytest.fixture
def hub(scratch, internet):
    hub = Hub(scratch / "hub", internet)
    yield hub
    hub.open.set()


def layers(note):
    return [(IMAGES / "busybox.tar").read_bytes(), tar(("note", note))]


def small():
    """A layer that no other test has unpacked."""
    return [tar(("note", uuid.uuid4().hex))]


def create(api, template, **body):
    return api.request("POST", "/v1/sandboxes", {"template": template, **body})


def pull(api, image, **body):
    return follow(api, api.request("POST", "/v1/images:pull", {"image": image, **body}).expect(202))


def test_the_first_use_pulls_an_image_and_later_ones_touch_no_network(stack, api, hub, internet, monkeypatch):
    config = {"Env": ["WHO=image"], "Cmd": ["busybox", "touch", "/started"]}
    first = hub.push("library/tool:1", layers("one"), **config)
    script = "busybox cat /note; echo $WHO; busybox ls /started"
    ran = stack.berth("run", "-t", "tool:1", "--", "busybox", "sh", "-c", script)
    assert (ran.out, "layer 2 of 2" in ran.err, "/started: No such" in ran.err) == ("oneimage\n", True, True), ran.err
    assert [(each["name"], each["image_digest"]) for each in api.get("/v1/images")["data"]] == [
        ("docker.io/library/tool:1", first)
    ]

    internet.forget()
    for name in "tool:1", "index.docker.io/library/tool:1":
        sandbox = api.create(template=name)
        assert (sandbox.get()["template"], sandbox.file("GET", "/note").body) == (name, b"one")
    started = api.create(template="docker.io/tool:1", start=True)
    wait_until(lambda: started.file("GET", "/started").status == 200, "its command has run")
    point_at(stack, monkeypatch)
    assert e2b.Sandbox.create("library/tool:1").files.read("/note", user="root") == "one"
    build(api, name="derived", dockerfile="FROM tool:1\nENV WHO=derived\nCMD []")
    assert api.create(template="derived").exec("busybox", "sh", "-c", "echo $WHO")["stdout"] == "derived\n"
    assert (internet.requests, internet.lookups) == ([], [])

    # A check of the tag is no pull, until the tag has moved.
    assert api.create(template="tool:1", pull="always").get()["template_digest"] == sandbox.get()["template_digest"]
    assert (hub.pulls, len(internet.requests) > 0) == ([f"{HUB}/library/tool:1"], True)
    hub.push("library/tool:1", layers("two"), **config)
    assert stack.berth("run", "-t", "tool:1", "--pull", "always", "--", "busybox", "cat", "/note").out == "two"

    # What was made from the old one lives on.
    sandbox.do("suspend")
    assert "docker.io/library/tool:1" in stack.berth("template", "images").out
    assert stack.berth("template", "rm", "tool:1").returncode == 0
    create(api, "tool:1", pull="never").refused(404, "not_found", 'no template "tool:1"')
    wait_until(lambda: stack.sql("SELECT count(*) FROM releases WHERE check_at < now()") == "0", "they are looked at")
    stack.wipe()
    assert sandbox.file("GET", "/note").body == b"one"


def test_callers_share_a_pull_and_see_its_phase(stack, api, hub, monkeypatch):
    hub.push("team/slow:latest", [tar(("note", note := uuid.uuid4().hex))])
    hub.open.clear()
    with ThreadPoolExecutor(3) as threads:
        accepted = list(threads.map(lambda _: create(api, "team/slow", resources={"vcpu": 2}).expect(202), range(3)))
    operations = [api.get(f"/v1/operations/{each['operation_id']}") for each in accepted]
    assert [(each["state"], each["phase"]) for each in operations] == [("queued", "pulling")] * 3
    assert len({each["pull_id"] for each in operations}) == 1
    dropped, *kept = [Sandbox(api, each["sandbox_id"]) for each in accepted]
    assert (dropped.state, dropped.get()["phase"]) == ("creating", "pulling")
    dropped.delete()

    with stack.spawn("run", "-t", "team/slow", "--name", "impatient", "--", "true") as run:
        assert b"pulling docker.io/team/slow:latest" in run.stderr.readline()
        run.send_signal(signal.SIGINT)
        assert run.wait(30) == -signal.SIGINT
    wait_until(lambda: not api.ids("name=impatient"), "its sandbox is deleted")

    stack.kill("scheduler")
    point_at(stack, monkeypatch)
    early = e2b.Sandbox.create("team/slow")
    threading.Timer(0.5, hub.open.set).start()
    assert early.files.read("/note", user="root") == note
    early.kill()
    for sandbox in kept:
        sandbox.becomes("running")
        assert (sandbox.get()["phase"], sandbox.get()["resources"]["vcpu"]) == (None, 2)
    assert (len(hub.pulls), set(api.ids())) == (1, {sandbox.id for sandbox in kept})


def test_a_pull_does_not_take_its_caller_s_place_in_the_quota(hub, new_tenant):
    hub.push("team/small:latest", small())
    tenant = new_tenant(sandboxes=1)
    tenant.create(template="team/small")
    create(tenant, "team/small").refused(403, "quota_exceeded")


def test_a_pull_that_fails_fails_those_who_wait(api, hub):
    hub.push("team/damaged:latest", [tar(("file", bytes(range(256)) * 1000))[:100000]])
    accepted = create(api, "team/damaged").expect(202)
    sandbox = Sandbox(api, accepted["sandbox_id"])
    sandbox.becomes("failed")
    error = api.get(f"/v1/operations/{accepted['operation_id']}")["terminal_error"]
    assert (sandbox.get()["failure_code"], "layer 1: the archive is damaged" in error) == ("pull_failed", True), error
    assert api.get("/v1/images")["data"] == []


def test_a_name_that_is_nothing_is_a_404_and_a_removed_one_is_never_pulled(stack, api, hub, internet, monkeypatch):
    for name in "library/mine:latest", "library/mine:v2", "library/base:v2", "team/mine:latest":
        hub.push(name, small())
    for name in "mine", "mine:v2":
        api.request("POST", "/v1/templates", {"name": name, "source": "base"}).expect(201)
    said = "the nearest is mine. As an image: docker.io answered 401: authentication required"
    create(api, "mien").refused(404, "not_found", said)
    create(api, "mine:v3").refused(404, "not_found", "manifest unknown")
    create(api, "missing.example.com/app").refused(404, "not_found", "has no address")
    create(api, "example.com:9/app").refused(503, "service_unavailable", "connect")
    create(api, "Mine").refused(400, "invalid_request", "lower case")
    assert api.ids() == []

    internet.forget()
    create(api, "mien", lease="1ms").refused(400, "invalid_request", "lease")
    remove_templates(api)
    for name in "mine", "mine:v2":
        create(api, name).refused(404, "not_found", "a removed template had the name")
    create(api, "base:v2").refused(404, "not_found", "built-in")
    assert "a removed template" in stack.berth("template", "import", "again", "mine:v2").err
    point_at(stack, monkeypatch)
    for name in "mine", "team/mine", "team/mine:v9", f"team/mine:{uuid.uuid4()}":
        with pytest.raises(e2b.SandboxException, match="It is not pulled"):
            e2b.Sandbox.create(name)
    assert internet.requests == []


def test_the_code_interpreter_s_template_is_built_at_its_first_use(stack, api, monkeypatch):
    """Its packages are out of reach here. test_e2b_templates.py sees such a build through."""
    point_at(stack, monkeypatch)
    sandboxes = [e2b_code_interpreter.Sandbox.create() for _ in range(2)]
    (shared,) = api.get("/v1/builds?name=code-interpreter")["data"]
    wait_until(lambda: "RUN" in api.get(f"/v1/builds/{shared['id']}")["step"], "it installs the packages")
    api.request("POST", f"/v1/builds/{shared['id']}:cancel").expect(202)
    for sandbox in sandboxes:
        with pytest.raises(e2b.SandboxException, match="cannot get code-interpreter: it was canceled"):
            sandbox.files.read("/etc/hostname")


def test_a_busy_registry_is_waited_for_briefly(api, hub):
    hub.push("team/busy:latest", small())
    hub.retry_after = [3600]
    limited = create(api, "team/busy")
    limited.refused(429, "rate_limited", "pull rate limit; try again in 3600 s")
    assert limited.headers["Retry-After"] == "3600"
    hub.retry_after = [1]
    assert pull(api, "team/busy")["state"] == "succeeded"


def test_logins_come_from_docker_and_stay_in_the_project(stack, api, hub, scratch, new_tenant):
    secret = uuid.uuid4().hex
    image = small()
    for host in HUB, "filed.example.com", "token.example.com":
        hub.push("team/private:latest", image, host, login=secret if "token" in host else f"me:{secret}")
    helper = scratch / "docker-credential-ring"
    helper.write_text(f"""#!/bin/sh
        read -r host; echo "$1 $host" >> {scratch}/asked
        case $host in
        https://index.docker.io/v1/) echo '{{"Username": "me", "Secret": "{secret}"}}' ;;
        token.example.com) echo '{{"Username": "<token>", "Secret": "{secret}"}}' ;;
        *) echo credentials not found in native keychain; exit 1
        esac""")
    helper.chmod(0o755)
    auths = {"https://Filed.example.com/v2/": {"auth": base64.b64encode(f"me:{secret}".encode()).decode()}}
    config = {"auths": {**auths, "unused.example.com": {}}, "credsStore": "ring"}
    (scratch / "config.json").write_text(json.dumps(config, indent=1), encoding="utf-8-sig", newline="\r\n")
    env = {"DOCKER_CONFIG": str(scratch), "PATH": f"{scratch}:/usr/bin:/bin"}

    assert "it may need a login" in stack.berth("create", "-t", "team/private").err
    for name in "team/private", "filed.example.com/team/private", "token.example.com/team/private":
        pulled = stack.berth("template", "pull", name, env=env)
        assert pulled.returncode == 0, pulled.err
    for name in "base", "team/private":
        assert stack.berth("create", "-t", name, env=env).returncode == 0
    asked = ["https://index.docker.io/v1/", "https://Filed.example.com/v2/", "token.example.com"]
    assert (scratch / "asked").read_text().splitlines() == [f"get {key}" for key in asked]
    assert secret not in stack.logs() + stack.sql("SELECT builds::text FROM builds")

    project = api.request("POST", "/v1/projects", {"name": secret}).expect(201)["id"]
    neighbour = api.with_key(api.request("POST", "/v1/keys", {"project_id": project}).expect(201)["key"])
    for other in neighbour, new_tenant():
        create(other, "team/private").refused(404, "not_found", "it may need a login")
        create(other, pulled.out.strip()).refused(404, "not_found", "no template")
        assert other.get("/v1/images")["data"] == []


def test_mirrors_come_first_and_get_no_login_of_the_registry(stack, api, hub, internet):
    hub.push("cache/team/app:1", small(), "host-cache.example.com")
    login = [{"host": "example.org", "username": "me", "password": "secret"}]
    ended = pull(api, "example.org/team/app:1", registries=login)
    assert (ended["state"], "leaving a mirror: empty.example.com" in ended["log"]) == ("succeeded", True), ended
    assert (hub.pulls, {login for _, login in hub.logins}) == (["host-cache.example.com/cache/team/app:1"], {""})

    stack.stop_services()
    api = stack.start("--set", "build.pulls=false").api
    internet.forget()
    try:
        api.create(template="example.org/team/app:1")
        create(api, "example.org/team/app:1", pull="always").refused(403, "forbidden", "turned pulls off")
        create(api, "example.org/team/app:2").refused(404, "not_found", "turned pulls off")
        assert "turned pulls off" in stack.berth("template", "import", "app", "example.org/team/app:2").err
        assert internet.lookups == []
    finally:
        stack.stop_services()
        stack.start("--unset", "build.pulls")
