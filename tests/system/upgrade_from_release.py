"""What users made with the released commit works after an upgrade. `tests/run upgrade` builds that and runs this."""

import asyncio
import contextlib
import hashlib
import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from api import Sandbox, output_of
from bus import Team, pb, script
from egress import OPERATOR, add_credential, authorization, domain, policy
from stack import BUILD, ROOT, Stack

RELEASED = Path(os.environ["TEST_RELEASED_BUILD"])
# The release refuses this field.
del OPERATOR["default"]["version"]
SECRET = "kept-secret-0123"
DEFAULT_TENANT = SimpleNamespace(organization="org_default", project="prj_default")
SHOWN = ["name", "metadata", "resources", "credentials", "template_digest", "created_at", "idle_timeout"]


def guestd_of_build(build):
    return hashlib.sha256((build / "guest/initramfs/init").read_bytes()).hexdigest()


def guestd_in(sandbox):
    return sandbox.sh("sha256sum /proc/1/exe").split()[0]


def contents(sandbox):
    """What is on its disk, and what is in its memory alone."""
    return sandbox.file("GET", "/note").body.decode(), sandbox.count()


def write(sandbox, note, add=0):
    sandbox.file("PUT", "/note", note.encode()).expect(200)
    sandbox.sh("sync")
    sandbox.count(add)


def shown(sandbox):
    return {name: value for name, value in sandbox.get().items() if name in SHOWN}


async def subscribe(team):
    return await team.stream.pull_subscribe("berth.v1.event.org_default.*", "org_default-team", "BERTH_EVENTS")


async def read_through(team, operation_id):
    """Acknowledges events up to the end of that operation. Returns their places in the stream."""
    subscription, places = await subscribe(team), []
    while True:
        with contextlib.suppress(TimeoutError):
            (message,) = await subscription.fetch(1, timeout=5)
            await message.ack_sync(30)
            places.append(message.metadata.sequence.stream)
            operation = pb.Event.FromString(message.data).operation
            if operation.id == operation_id and operation.completed_at:
                return places


def with_team(team, act):
    async def run():
        async with team:
            return await act(team)

    return asyncio.run(run())


def make_everything(stack):
    api, made = stack.api, SimpleNamespace(team=Team.of(stack, DEFAULT_TENANT))
    with_team(made.team, subscribe)
    add_credential(api, "token", SECRET)
    made.sandboxes = {}
    for name in "running", "suspended", "stopped":
        body = {"name": name, "metadata": {"note": "é"}, "env": {"SEALED": name}, "credentials": ["token"]}
        sandbox = made.sandboxes[name] = api.create(network_policy=policy(domain("api")), **body)
        sandbox.start_counter()
        write(sandbox, name, 7)
    running, suspended, stopped = made.sandboxes.values()

    made.snapshots = {}
    for name, options in {"full": {}, "disk": {"kind": "disk"}, "local": {"durable": False}}.items():
        write(running, name, 1)
        made.snapshots[name] = running.snapshot(label=name, **options)
    write(running, "template")
    source = running.snapshot(kind="disk")
    api.request("POST", "/v1/templates", {"name": "mine", "snapshot_id": source}).expect(201)
    api.operate("DELETE", f"/v1/snapshots/{source}")
    write(running, "running")
    made.process = running.start("echo before; read word; echo $word", stdin=True)

    # The consumer has read the end of the first operation, and not that of the second.
    suspend = api.operate("POST", f"{suspended.path}:suspend")["operation_id"]
    made.read = with_team(made.team, lambda team: read_through(team, suspend))
    made.unread = api.operate("POST", f"{stopped.path}:stop")["operation_id"]
    made.shown = {name: shown(sandbox) for name, sandbox in made.sandboxes.items()}
    return made


def use_the_consumer(made):
    async def run_a_command(team):
        return await team.succeed(exec=script(made.sandboxes["running"].id, "echo $SEALED"))

    places = with_team(made.team, lambda team: read_through(team, made.unread))
    assert places == list(range(made.read[-1] + 1, places[-1] + 1))
    assert with_team(made.team, run_a_command).exec_result.stdout == b"running\n"


def use_the_sandboxes(made, internet):
    old, new = guestd_of_build(RELEASED), guestd_of_build(ROOT / "build")
    for name, count, guestd in ("running", 10, old), ("suspended", 7, old), ("stopped", None, new):
        sandbox = made.sandboxes[name]
        assert (contents(sandbox), guestd_in(sandbox)) == ((name, count), guestd)
        assert sandbox.sh("echo $SEALED") == f"{name}\n"
        assert authorization(sandbox, internet) == f"Bearer {SECRET}"
        sandbox.file("PUT", "/new", b"written since").expect(200)
        assert sandbox.sh("cat /new") == "written since"
    made.process.write(b"after\n").expect(200)
    assert output_of(made.process.all_events()) == b"before\nafter\n"

    suspended = made.sandboxes["suspended"]
    (child,) = suspended.fork()
    assert (contents(child), authorization(child, internet)) == (("suspended", 7), f"Bearer {SECRET}")
    child.delete()
    suspended.do("suspend")
    assert (contents(suspended), guestd_in(suspended)) == (("suspended", 7), old)
    suspended.sh("echo -n unsynced > /note")
    suspended.do("stop")
    assert (contents(suspended), guestd_in(suspended)) == (("unsynced", None), new)


def use_the_snapshots(api, made):
    running = made.sandboxes["running"]
    expected = {"local": ("local", 10), "full": ("full", 8), "disk": ("disk", None)}
    listed = {snapshot["label"]: snapshot["id"] for snapshot in running.snapshots("origin=request")}
    assert listed == made.snapshots
    for name in [name for name in expected if name in made.snapshots]:
        created = api.create(snapshot_id=made.snapshots[name])
        running.do("rollback", snapshot_id=made.snapshots[name])
        assert contents(created) == contents(running) == expected[name]
        created.delete()
    assert contents(api.create(snapshot_id=made.snapshots["full"], boot=True)) == ("full", None)
    assert contents(api.create(template="mine")) == ("template", None)


@pytest.mark.minutes(15)
@pytest.mark.parametrize("vms_run_on", [False, True], ids=["after down", "while the VMs run on"])
def test_all_that_the_release_stored_is_used_after_an_upgrade(scratch, wiring, internet, vms_run_on):
    with Stack(scratch / "stack", "node.pool_size=1", *wiring, build=RELEASED) as stack:
        made, key = make_everything(stack), stack.api.key
        running = made.sandboxes["running"]
        vmm = stack.vmms()[stack.vm_of(running)]
        if vms_run_on:
            stack.stop_services()
        else:
            assert stack.admin("down").returncode == 0
            # The release's own `down` drops it, as its manual says.
            del made.snapshots["local"]

        stack.build = BUILD
        api = stack.up().api
        made.sandboxes = {name: Sandbox(api, sandbox.id) for name, sandbox in made.sandboxes.items()}
        made.process.api = api
        states = [sandbox.state for sandbox in made.sandboxes.values()]
        assert (api.key, states) == (key, ["running" if vms_run_on else "suspended", "suspended", "stopped"])
        assert (vmm in stack.vmms().values()) == vms_run_on
        assert {name: shown(sandbox) for name, sandbox in made.sandboxes.items()} == made.shown

        use_the_consumer(made)
        use_the_sandboxes(made, internet)
        use_the_snapshots(api, made)
        api.delete_all()
