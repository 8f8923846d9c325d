"""Releases, tags, start commands and warm pools."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from api import Api, Sandbox, wait_until
from stack import Stack
from templates import attempt, build, own_templates, remove_templates

SERVER = "sleep 1; cat /proc/sys/kernel/random/uuid > /tmp/boot; echo serving; exec python3 -m http.server -d /tmp"


@pytest.fixture(scope="module")
def shared_stack(shared_scratch):
    settings = ["pool_size=0", "pool_memory_mib=1024", "demand_window_s=0", "memory_overcommit=100"]
    with Stack(shared_scratch / "templates", *(f"node.{setting}" for setting in settings)) as stack:
        yield stack


@pytest.fixture
def stack(shared_stack):
    yield shared_stack
    shared_stack.api.delete_all()
    remove_templates(shared_stack.api)


def cli(stack, *arguments):
    result = stack.berth("template", *arguments)
    assert result.returncode == 0, result.err
    return result.out.strip()


def boots(stack):
    return stack.logs().count("Booting the template")


def forget_all_but_base(stack):
    stack.wipe("images/*", "cache/org_*")
    wait_until(lambda: stack.images("base_"), "the node has booted the default template again")


def create(api, **body):
    answer = api.operate("POST", "/v1/sandboxes", body)
    return Sandbox(api, answer["sandbox_id"]), answer["operation"]["result"]["from_pool"]


@pytest.mark.full
def test_tags_move_and_a_release_lasts_as_long_as_something_needs_it(stack, api, sandbox):
    expected = sandbox.sh("head -c 8M /dev/urandom > /data; echo one > /note; sha256sum /data")
    first = cli(stack, "import", "mine", "--sandbox", sandbox.id, "-e", "A=b", "--memory=256")
    sandbox.delete()
    sleeper = api.create(template="mine", env={"C": "d"})
    assert (sleeper.get()["resources"]["memory_mib"], sleeper.sh("cat /note; echo $A$C")) == (256, "one\nbd\n")
    sleeper.start_counter()
    sleeper.count(7)
    sleeper.sh("echo two > /note")
    sleeper.do("suspend")
    assert sleeper.snapshots()[0]["stored_bytes"] < 4 << 20

    cli(stack, "tag", "mine", "mine:old")
    second = cli(stack, "import", "mine", "--sandbox", sleeper.id)
    described = json.loads(cli(stack, "inspect", "mine"))
    assert (described["tags"], described["config"]["env"]) == ({"latest": second, "old": first}, {"A": "b"})
    assert (sleeper.get()["template_digest"], first[:19] in cli(stack, "ls")) == (first, True)
    cli(stack, "rm", "mine:old")
    assert api.get(f"/v1/templates/mine@{first}")["tags"] == {"latest": second}
    api.request("DELETE", "/v1/templates/base").refused(403, "forbidden", "built in")

    key = "e2b_" + "9" * 40
    stack.sql(f"""INSERT INTO organizations VALUES ('org_other', 'other');
                  INSERT INTO projects VALUES ('prj_other', 'org_other', 'other');
                  INSERT INTO api_keys VALUES ('key_other', 'prj_other', sha256('{key}'), 'admin')""")
    other, made = Api(stack.env["BERTH_URL"], key), api.get("/v1/builds")["data"][0]["id"]
    assert [template["name"] for template in other.get("/v1/templates")["data"]] == ["scratch", "base"]
    for reference in "mine", first:
        for method, path, body in [
            ("GET", f"templates/{reference}", None),
            ("DELETE", f"templates/{reference}", None),
            ("POST", "templates", {"name": "stolen", "source": reference}),
            ("POST", "sandboxes", {"template": reference}),
            ("PUT", "pools", {"template": reference, "size": 1}),
            ("GET", f"builds/{made}/logs", None),
            ("POST", f"builds/{made}:cancel", None),
        ]:
            other.request(method, f"/v1/{path}", body).refused(404, "not_found")

    # The second release is a difference from the first, and the sleeper is of the first.
    child = api.create(template="mine")
    child.do("stop")
    cli(stack, "rm", "mine")
    api.request("POST", "/v1/sandboxes", {"template": "mine"}).refused(404, "not_found")
    wait_until(lambda: stack.sql("SELECT bool_and(check_at > now()) FROM releases") == "t", "both have been looked at")
    stack.wipe("images/*", "cache/org_*")
    assert (sleeper.count(), sleeper.sh("sha256sum /data")) == (7, expected)
    sleeper.delete()
    assert child.sh("sha256sum /data; cat /note") == expected + "two\n"
    child.delete()
    wait_until(lambda: stack.sql("SELECT count(*) FROM releases") == "0", "the releases have gone")
    left = "SELECT count(*) FROM snapshots WHERE origin <> 'base'"
    wait_until(lambda: stack.sql(left) == "0", "and their snapshots")
    assert len(list(stack.dir.glob("objects/snapshots/*/data"))) == int(stack.sql("SELECT count(*) FROM snapshots"))


@pytest.mark.full
def test_a_sandbox_is_created_with_its_server_listening_and_a_burst_boots_once(stack, api):
    cli(stack, "import", "web", "base", "--start", SERVER, "--ready-port=8000", "--ready", "test -s /tmp/boot")

    def boot_id(sandbox):
        return api.request("GET", f"{sandbox.path}/ports/8000/boot").body

    forget_all_but_base(stack)
    before = boots(stack)
    with ThreadPoolExecutor(8) as threads:
        burst = list(threads.map(lambda _: api.create(template="web"), range(8)))
    assert (len({boot_id(sandbox) for sandbox in burst}), boots(stack) - before) == (1, 1)
    (server,) = api.get(f"{burst[0].path}/processes")["data"]
    assert server["command"] == ["/bin/sh", "-c", SERVER]
    assert api.get(f"{burst[0].path}/processes/{server['process_id']}")["state"] == "running"
    burst[0].do("stop")
    assert len(boot_id(burst[0])) == len(boot_id(burst[1])) == 37
    assert boot_id(burst[0]) != boot_id(burst[1])


@pytest.mark.full
@pytest.mark.parametrize("source", ["template", "snapshot_id"])
def test_fifty_creates_of_what_the_node_lacks_fetch_it_once(stack, api, sandbox, source):
    sandbox.sh("head -c 64M /dev/urandom > /data")
    name = sandbox.snapshot() if source == "snapshot_id" else build(api, name="big", sandbox_id=sandbox.id)["name"]
    sandbox.delete()
    forget_all_but_base(stack)
    before, counters = boots(stack), Path(f"/proc/{stack.service('volume')['pid']}/io")
    read = int(counters.read_text().split()[1])
    with ThreadPoolExecutor(50) as threads:
        assert len(list(threads.map(lambda _: api.create(**{source: name}), range(50)))) == 50
    assert boots(stack) - before == int(source == "template")
    # The stored size varies: the file is in the guest's page cache, and any part of it may be on the disk too.
    once = max(data.stat().st_size for data in stack.dir.glob("objects/snapshots/*/data"))
    assert 64 << 20 < once < int(counters.read_text().split()[1]) - read < 2 * once


def test_a_template_that_does_not_get_ready_is_not_made(api):
    for config, expected in [
        (
            {"command": ["sh", "-c", "echo no config >&2; exit 3"], "ready_port": 80},
            "exited with 3; the output ends: no config",
        ),
        ({"command": ["sh", "-c", "sleep 1; echo no disk; exit 1"]}, "exited with 1; the output ends: no disk"),
        ({"ready_command": ["false"], "ready_timeout": "1s"}, "not ready after 1s"),
    ]:
        ended = attempt(api, name="broken", config=config, **{"from": "base"})
        assert (ended["step"], expected in ended["error"]) == ("starting the template", True), ended
    assert (api.ids(), own_templates(api)) == ([], [])


@pytest.mark.full
def test_pools_that_are_set_share_the_budget_and_wait_frozen(stack, api):
    def ready():
        return [pool["ready"] for pool in api.get("/v1/pools")["data"]]

    ticking = api.create(resources={"memory_mib": 256})
    ticking.start("while sleep 0.1; do echo >> /tmp/ticks; done")
    wait_until(lambda: ticking.sh("cat /tmp/ticks; true"), "it ticks")
    snapshot = ticking.snapshot()
    ticks = len(ticking.sh("cat /tmp/ticks"))
    ticking.delete()
    cli(stack, "pool", "--snapshot", snapshot, "--size=9")
    cli(stack, "pool", "base", "--memory=256", "--size=9")
    wait_until(lambda: ready() == [2, 2], "both have half of the budget")
    time.sleep(4)
    assert (len(stack.vmms()), snapshot in cli(stack, "pool")) == (4, True)
    sandbox, pooled = create(api, snapshot_id=snapshot, env={"A": "b"})
    now = len(sandbox.sh("cat /tmp/ticks"))
    assert (pooled, now < ticks + 20, sandbox.sh("echo $A"), sandbox.clock_error() < 1) == (True, True, "b\n", True)
    wait_until(lambda: len(sandbox.sh("cat /tmp/ticks")) > now, "it ticks on")
    assert create(api, resources={"memory_mib": 256})[1]

    api.delete_all()
    wait_until(lambda: ready() == [4], "the snapshot's pool has gone with it")
    cli(stack, "pool", "base", "--memory=256", "--size=0")
    wait_until(lambda: ready() == [] and not stack.vmms(), "the other too")


@pytest.mark.full
def test_a_pool_follows_demand(stack):
    assert stack.admin("down").returncode == 0
    stack.settings += ("node.demand_window_s=12",)
    api = stack.up().api
    assert [create(api, resources={"memory_mib": 256})[1] for _ in range(3)] == [False] * 3
    wait_until(lambda: stack.sql("SELECT cardinality(warm) FROM nodes") == "1", "it has a warm VM")
    assert create(api, resources={"memory_mib": 256})[1]
    api.delete_all()
    wait_until(lambda: not stack.vmms(), "the demand has lapsed")
