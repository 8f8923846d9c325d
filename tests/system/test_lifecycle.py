"""Pause, suspend, stop and wake; the order of operations; updates and events."""

import itertools
import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest
from api import output_of, wait_until
from websockets.sync.client import connect

TICKER = "for ((i = 0; ; i++)); do echo $i >> /dev/shm/ticks; sleep 0.1; done"


@pytest.mark.core
def test_a_paused_guest_is_frozen_and_wakes_with_the_right_time(stack, sandbox):
    sandbox.start(TICKER)
    wait_until(lambda: sandbox.sh("cat /dev/shm/ticks || true"), "it ticks")
    assert (sandbox.do("pause"), sandbox.do("pause")) == ({"flushed": True}, {})
    sandbox.post("/ports/80:token").expect(200)
    sandbox.api.request("GET", f"{sandbox.path}/stats").refused(409, "failed_precondition", "paused")
    pid = stack.vmms()[stack.vm_of(sandbox)]
    stack.kill("node")
    time.sleep(3)
    assert sandbox.state == "paused"
    sandbox.do("wake")
    assert sandbox.clock_error() < 1
    assert int(sandbox.sh("wc -l < /dev/shm/ticks")) < 28
    assert stack.vmms()[stack.vm_of(sandbox)] == pid


@pytest.mark.core
@pytest.mark.full
def test_ten_rounds_of_append_suspend_and_wake(stack, sandbox):
    sandbox.start_counter()
    for number in range(1, 11):
        sandbox.sh(f"echo {number} >> /log")
        assert sandbox.count(1) == number
        vm = stack.vm_of(sandbox)
        sandbox.do("suspend")
        assert (vm in stack.vmms(), stack.sql("SELECT used_mib FROM nodes")) == (False, "0")
        if number % 2:
            stack.wipe()
        sandbox.do("wake")
    assert (sandbox.sh("cat /log").split(), sandbox.count()) == ([str(n) for n in range(1, 11)], 10)
    assert [snapshot["origin"] for snapshot in sandbox.snapshots()] == ["suspend"]


@pytest.mark.parametrize("before", [[], ["pause"], ["suspend"]])
@pytest.mark.core
def test_stop_keeps_the_disk_and_ends_the_processes(api, before):
    sandbox = api.create(env={"KEPT": "yes"})
    sandbox.start_counter()
    process = sandbox.start("sleep 1000")
    sandbox.sh("echo unsynced > /file")
    with process.events() as events:
        for verb in [*before, "stop", "stop"]:
            sandbox.do(verb)
        assert [event["type"] for event in events][-2:] == ["error", "closed"]
    api.request("GET", process.path).refused(404, "not_found", "stopped")
    sandbox.post(":pause").refused(409, "failed_precondition", "stopped")
    sandbox.post(":snapshot").refused(409, "failed_precondition", "disk")
    assert sandbox.state == "stopped"
    name = sandbox.id.replace("_", "-")
    assert sandbox.sh("cat /file; echo $KEPT; hostname; grep -c sbx- /etc/hosts") == f"unsynced\nyes\n{name}\n1\n"
    assert sandbox.count() is None


@pytest.mark.full
def test_a_stopped_sandbox_can_be_resized_and_then_suspended(stack, sandbox):
    bigger = {"vcpu": 2, "memory_mib": 640, "disk_mib": 6000}
    sandbox.sh("echo kept > /file")
    sandbox.patch(resources=bigger).refused(409, "failed_precondition", "stopped")
    sandbox.do("stop")
    sandbox.patch(resources={"disk_mib": 4000}).refused(400, "invalid_request", "grow")
    assert sandbox.patch(resources=bigger).expect(200)["resources"] == bigger
    sandbox.start_counter()
    assert sandbox.count(5) == 5
    sandbox.do("suspend")
    stack.wipe()
    assert (sandbox.count(), sandbox.sh("cat /file; nproc")) == (5, "kept\n2\n")
    stats = sandbox.api.get(f"{sandbox.path}/stats")
    assert (stats["disk"]["total_bytes"] > 5500 << 20, stats["memory"]["total_bytes"] > 512 << 20) == (True, True)
    assert stack.sql("SELECT used_mib FROM nodes") == "640"


@pytest.mark.core
def test_a_stream_goes_on_across_pause_snapshot_and_suspend(stack, sandbox):
    process = sandbox.start("for i in $(seq 80); do echo $i; sleep 0.01; done; read; echo end", stdin=True)
    with process.events() as events, ThreadPoolExecutor(1) as pool:
        seen = pool.submit(list, events)
        for verb in ["pause", "wake", "snapshot", "suspend", "wake", "pause", "suspend"]:
            sandbox.do(verb)
        time.sleep(3)
        assert (sandbox.state, seen.done()) == ("suspended", False)
        stack.wipe()
        process.write(b"\n").expect(200)
        expected = "".join(f"{i}\n" for i in range(1, 81)).encode() + b"end\n"
        assert (output_of(seen.result(120)), seen.result()[-1]["reason"]) == (expected, "process_exited")
    sandbox.do("suspend")
    assert output_of(process.all_events()) == expected


@pytest.mark.full
def test_a_stream_outlasts_a_sleep_longer_than_any_timeout(sandbox):
    process = sandbox.start("read; echo awake", stdin=True)
    with process.events() as events:
        sandbox.do("suspend")
        time.sleep(100)
        process.write(b"\n")
        assert output_of(events) == b"awake\n"


def test_typing_on_a_websocket_wakes_the_sandbox(api, sandbox):
    attach = sandbox.start("head -n 1", stdin=True).started["attach"]
    sandbox.do("suspend")
    with connect(f"ws://{api.address}{attach['url']}") as socket:
        socket.send(json.dumps({"type": "attach", "token": attach["token"]}))
        assert json.loads(socket.recv(60))["type"] == "attached"
        sandbox.do("suspend")
        time.sleep(1.5)
        assert sandbox.state == "suspended"
        socket.send(json.dumps({"type": "input", "data_base64": "aGkK"}))
        assert output_of(map(json.loads, socket)) == b"hi\n"


@pytest.mark.core
def test_a_command_a_file_call_or_a_port_request_wakes_it(api, sandbox):
    sandbox.sh("echo page > /tmp/index.html")
    sandbox.start("cd /tmp; exec python3 -m http.server 8000")
    page = f"{sandbox.path}/ports/8000/index.html"
    wait_until(lambda: api.request("GET", page).status == 200, "the server listens")
    sandbox.post("/ports/8000:open").expect(200)
    for verb in ["pause", "suspend"]:
        sandbox.do(verb)
        assert api.request("GET", page, headers={"Authorization": None}).body == b"page\n"
        sandbox.do(verb)
        assert sandbox.file("GET", "/tmp/index.html").body == b"page\n"
    sandbox.post(":suspend").expect(202)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda n: sandbox.sh(f"echo {n}"), range(8))) == [f"{n}\n" for n in range(8)]
    sandbox.patch(auto_wake=False).expect(200)
    sandbox.do("suspend")
    sandbox.post(":exec", {"command": ["true"]}).refused(409, "failed_precondition", "auto_wake")
    assert sandbox.state == "suspended"


def test_operations_run_in_order_and_delete_goes_first(stack, api):
    def operation(accepted):
        return api.request("GET", f"/v1/operations/{accepted['operation_id']}", headers={"Prefer": "wait=120"}).json

    sandbox, other = api.create(), api.create()
    verbs = ["pause", "snapshot", "suspend", "pause", "wake", "fork", "stop"]
    ended = [operation(each) for each in [sandbox.post(f":{verb}").json for verb in verbs] if "operation_id" in each]
    assert [each["completed_at"] for each in ended] == sorted(each["completed_at"] for each in ended)
    assert sandbox.state == "stopped"

    stack.signal("volume", signal.SIGSTOP)
    try:
        waiting = [other.post(f":{verb}").expect(202) for verb in ["suspend", *["wake"] * 64]]
        other.post(":wake").refused(429, "rate_limited", "64")
        assert api.get(f"/v1/operations/{waiting[1]['operation_id']}")["state"] == "queued"
        api.create().do("pause")
        other.delete()
    finally:
        stack.signal("volume", signal.SIGCONT)
    assert {operation(each)["state"] for each in waiting} == {"canceled"}
    other.post(":wake").refused(404, "not_found", "deleted")


def test_an_update_changes_only_what_it_names(api):
    sandbox = api.create(metadata={"a": "1"}, ttl="1h", on_crash="resume")
    before = sandbox.get()
    assert (before["idle_timeout"], before["idle_action"], before["auto_wake"]) == ("6h", "suspend", True)
    assert before["rolling_snapshots"] == {"disk_interval": "5m", "full_interval": "30m", "durable_interval": "0s"}
    after = sandbox.patch(idle_timeout="1.5m", rolling_snapshots={"full_interval": "0s"}).expect(200)
    assert {key for key in after if after[key] != before[key]} == {"idle_timeout", "rolling_snapshots", "updated_at"}
    assert (after["idle_timeout"], after["rolling_snapshots"]["disk_interval"]) == ("90s", "5m")
    after = sandbox.patch(ttl=None, metadata={"b": "'; --"}).expect(200)
    assert (after["expires_at"], after["metadata"], after["on_crash"]) == (None, {"b": "'; --"}, "resume")
    sandbox.patch(idle_timout="1s").refused(400, "invalid_request", "idle_timeout")
    sandbox.patch(on_crash="retry").refused(400, "invalid_request", "reboot resume")
    sandbox.post(":pause", {"now": True}).refused(400, "invalid_request", "now")
    sandbox.delete()
    sandbox.patch(ttl="1m").refused(404, "not_found", "deleted")


def test_events_tell_a_sandbox_s_whole_story_and_resume(stack, api):
    with api.events("/v1/events") as live:
        sandbox = api.create()
        for verb in ["pause", "wake", "snapshot", "suspend"]:
            sandbox.do(verb)
        sandbox.delete()
        followed = [event for _, event in zip(range(10), live, strict=False)]
    stack.kill("edge")
    with api.events(f"{sandbox.path}/events") as events:
        story = list(events)
    states = "creating running pausing paused resuming running running suspending suspended deleted"
    assert [event["state"] for event in story] == states.split()
    assert ([event["version"] for event in story], followed) == (list(range(1, 11)), story)
    assert (story[6]["type"], story[6]["operation"]["kind"]) == ("operation_ended", "snapshot_sandbox")
    for event in story:
        jsonschema.validate(event, {"$ref": "#/components/schemas/Event", "components": api.document["components"]})
    with api.events(f"{sandbox.path}/events", {"Last-Event-ID": story[6]["_id"]}) as events:
        assert list(events) == story[7:]
    api.request("GET", "/v1/events", headers={"Last-Event-ID": "x"}).refused(400, "invalid_request", "Last-Event-ID")


def test_no_event_is_skipped_while_many_sandboxes_change_at_once(api):
    def churn(sandbox):
        for _ in range(10):
            sandbox.patch(metadata={}).expect(200)

    sandboxes = [api.create() for _ in range(4)]
    with api.events("/v1/events") as events, ThreadPoolExecutor(8) as pool:
        futures = [pool.submit(churn, sandbox) for sandbox in sandboxes * 2]
        seen = [event for _, event in zip(range(80), events, strict=False)]
    assert [future.result() for future in futures] == [None] * 8
    for sandbox in sandboxes:
        assert [event["version"] for event in seen if event["sandbox_id"] == sandbox.id] == list(range(3, 23))


def test_no_write_that_was_answered_is_lost_to_a_stop(sandbox):
    def write():
        for number in itertools.count():
            answer = sandbox.post(":exec", {"command": ["bash", "-c", f"echo {number} >> /log"]})
            if answer.status != 200:
                return number
            if number == 5:
                sandbox.post(":stop").expect(202)

    sandbox.patch(auto_wake=False).expect(200)
    sandbox.sh("head -c 100M /dev/zero > /slow-to-flush")
    answered = write()
    sandbox.do("wake")
    assert sandbox.sh("cat /log").split()[:answered] == [str(number) for number in range(answered)]


def test_delete_does_not_wait_for_a_node_that_has_gone(stack, sandbox):
    vm = stack.vm_of(sandbox)
    stack.signal("node", signal.SIGSTOP)
    try:
        sandbox.api.request("DELETE", sandbox.path).expect(202)
        stack.sql("""UPDATE nodes SET seen_at = now() - interval '1 h';
            UPDATE operations SET started_at = now() - interval '2 min', assigned_at = now() - interval '2 min'
            WHERE completed_at IS NULL""")
        sandbox.becomes("deleted")
    finally:
        stack.signal("node", signal.SIGCONT)
    wait_until(lambda: vm not in stack.vmms(), "the node has ended the VM after all")
    wait_until(lambda: stack.sql("SELECT seen_at > now() - interval '9 s' FROM nodes") == "t", "it is heard again")
