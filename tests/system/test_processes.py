"""Commands at their limits: lost connections, endless output, runaway trees, terminals and the WebSocket."""

import base64
import contextlib
import http.client
import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from api import output_of, wait_until
from websockets.sync.client import connect

MIB = 1 << 20


def read_until(events, text):
    """The output up to and including `text`, from an iterator that can go on afterwards."""
    seen = b""
    while text not in seen:
        seen += output_of([next(events)])
    return seen


def test_a_command_goes_on_after_its_connection_drops(api, sandbox):
    body, key = {"command": ["sh", "-c", "sleep 4; echo once >> /tmp/log; exit 7"]}, {"Idempotency-Key": "dropped"}
    connection = http.client.HTTPConnection(api.address)
    connection.request("POST", f"{sandbox.path}:exec", json.dumps(body), {"Authorization": f"Bearer {api.key}", **key})
    wait_until(lambda: api.get(f"{sandbox.path}/processes")["data"], "it runs")
    connection.close()
    assert sandbox.post(":exec", body, key).expect(200)["exit_code"] == 7
    assert sandbox.sh("cat /tmp/log") == "once\n"


@pytest.mark.core
def test_a_reader_resumes_exactly_across_reconnects_and_restarts(stack, sandbox):
    process = sandbox.start("for i in $(seq 0 29); do seq $((i * 1000 + 1)) $((i * 1000 + 1000)); sleep 0.2; done")
    output, last, ended = b"", None, False
    troubles = ["reconnect", "node", "reconnect", "edge", "nats"]
    while not ended:
        with contextlib.suppress(OSError, http.client.HTTPException), process.events(last) as events:
            for event in events:
                assert event["type"] not in ("error", "resync_required"), event
                output, last = output + output_of([event]), event["_id"] or last
                ended |= event["type"] == "process_exited"
                if troubles and len(output) > 25000 * (6 - len(troubles)):
                    if (trouble := troubles.pop(0)) == "reconnect":
                        break
                    stack.kill(trouble)
    assert (output.decode().split() == [str(i) for i in range(1, 30001)], troubles) == (True, [])


def test_a_stalled_reader_holds_the_command_back_in_flat_memory(stack, sandbox):
    def written():
        return int(sandbox.sh(f"awk '/wchar/ {{print $2}}' /proc/{pid}/io"))

    process = sandbox.start("read; exec yes", stdin=True)
    pid, before = process.get()["pid"], stack.memory_mib()
    with process.events() as events:
        process.write(b"\n")
        wait_until(lambda: (first := written()) > MIB and not time.sleep(1) and first == written(), "it is held back")
        assert written() < 20 * MIB
        stack.assert_memory_flat(before)
        process.steer("kill").expect(200)
        total, events = written_total(process), list(events)
    assert output_of(events) == b"y\n" * (total // 2) + b"y" * (total % 2)
    assert events[-2]["status"] == "signaled"


def written_total(process):
    process.ended()
    return int([event["_id"] for event in process.all_events() if event["_id"]][-1])


@pytest.mark.full
def test_a_command_follows_its_fastest_reader_and_the_slow_one_is_told_what_it_lost(sandbox):
    process = sandbox.start(f"read; head -c {90 * MIB} /dev/zero", stdin=True)
    with process.events() as slow, process.events() as fast:
        process.write(b"\n")
        assert sum(len(output_of([event])) for event in fast) == 90 * MIB
        sizes = [(event.get("lost_bytes", 0), len(output_of([event])), event.get("output_truncated")) for event in slow]
    lost, got = sum(size[0] for size in sizes), sum(size[1] for size in sizes)
    assert (lost > 0, got >= 64 * MIB, lost + got, sizes[-2][2]) == (True, True, 90 * MIB, True)


def test_unread_output_is_kept_to_its_limit_even_on_a_full_disk(api):
    sandbox = api.create(resources={"memory_mib": 128, "disk_mib": 768})
    sandbox.sh("fallocate -l $(df --output=avail -B1 / | tail -1) /fill; cat /dev/zero > /fill2; true")
    sandbox.file("PUT", "/one-more", b"x" * MIB).refused(409, "failed_precondition", "disk is full")
    process = sandbox.start(f"head -c {70 * MIB} /dev/zero; echo the end")
    process.ended()
    events = process.all_events()
    (lost,) = [event["lost_bytes"] for event in events if event["type"] == "resync_required"]
    output = output_of(events)
    assert (len(output) >= 64 * MIB, lost + len(output), output[-8:]) == (True, 70 * MIB + 8, b"the end\n")


@pytest.mark.full
def test_after_15_minutes_the_result_and_the_tail_remain(sandbox):
    process = sandbox.start("seq 500000; exit 3")
    process.ended()
    time.sleep(14 * 60)
    whole = output_of(process.all_events())
    assert whole.startswith(b"1\n2\n")
    time.sleep(75)
    events = process.all_events()
    tail = output_of(events)
    assert (64 * 1024 <= len(tail) < 200000, whole.endswith(tail)) == (True, True)
    assert (events[2]["lost_bytes"], events[-2]["exit_code"]) == (len(whole) - len(tail), 3)


def test_a_background_child_neither_delays_the_end_nor_dies(sandbox):
    script = "(until [ -e /tmp/go ]; do sleep 0.1; done; seq 100000; seq 100000 >&2; touch /tmp/lived) & echo hi"
    assert sandbox.sh(script) == "hi\n"
    sandbox.sh("touch /tmp/go")
    wait_until(lambda: sandbox.files("stat", path="/tmp/lived").status == 200, "the child has written and lived")


def test_a_timeout_or_kill_takes_the_whole_tree(sandbox):
    result = sandbox.exec("bash", "-c", "setsid sleep 300 & sleep 300", timeout="1s")
    assert (result["status"], result["exit_code"]) == ("timed_out", 137)
    assert sandbox.exec("pgrep", "sleep")["stdout"] == ""
    assert sandbox.exec("sh", "-c", "exit 137", timeout="1m")["status"] == "exited"

    process = sandbox.start("trap '' TERM; (setsid sleep 300 &); echo ready; sleep 300")
    with process.events() as events:
        read_until(iter(events), b"ready")
    process.steer("kill").expect(200)
    assert {"exit_status": "signaled", "signal": 9, "exit_code": 137}.items() <= process.ended().items()
    assert sandbox.exec("pgrep", "sleep")["stdout"] == ""
    process.steer("kill").expect(200)
    process.steer("signal", signal="TERM").refused(409, "failed_precondition", "ended")


def test_orphans_are_reaped_and_exit_codes_stay_right(sandbox):
    with ThreadPoolExecutor(3) as pool:
        orphans = pool.submit(sandbox.sh, "for i in $(seq 200); do (exit 9 &); done")
        codes = list(pool.map(lambda code: sandbox.exec("sh", "-c", f"exit {code}")["exit_code"], range(20)))
        orphans.result()
    assert codes == list(range(20))
    wait_until(lambda: "Z" not in sandbox.sh("ps -e -o stat="), "no zombie is left")


def test_guestd_survives_a_workload_that_takes_all_memory(api):
    sandbox = api.create(resources={"memory_mib": 128, "disk_mib": 768})
    hog = "dd if=/dev/zero of=/dev/null bs=256M count=1"
    for command in [hog.split(), ["sh", "-c", f"{hog}; exit $?"]]:
        result = sandbox.exec(*command)
        assert (result["status"], result["exit_code"]) == ("oom_killed", 137)
    assert sandbox.exec("sh", "-c", f"{hog}; exit 1")["status"] == "exited"
    assert sandbox.exec("sh", "-c", "kill -9 $$")["status"] == "signaled"


def test_guestd_survives_a_workload_that_starts_processes_without_end(sandbox):
    forks = sandbox.start(
        "exec perl -e '$| = 1; while (defined($p = fork)) { $p or sleep } print \"limit: $!\"; sleep'"
    )
    with forks.events() as events:
        read_until(iter(events), b"limit: Resource temporarily unavailable")
    assert sandbox.sh("kill -9 1; echo still here") == "still here\n"
    forks.steer("kill").expect(200)
    assert forks.ended()["exit_status"] == "signaled"


def test_deleting_a_sandbox_ends_its_streams_with_an_error(sandbox):
    process = sandbox.start("sleep 300")
    with process.events() as events, ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(sandbox.post, ":exec", {"command": ["sleep", "300"]})
        wait_until(lambda: len(sandbox.api.get(f"{sandbox.path}/processes")["data"]) == 2, "both run")
        sandbox.delete()
        *_, error, closed = events
        waiting.result().refused(404, "not_found", "deleted")
    assert (error["type"], error["message"], closed["type"]) == ("error", "the sandbox was deleted", "closed")


def test_input_goes_by_offset_and_signals_by_name(sandbox):
    process = sandbox.start("trap 'echo usr1' USR1; echo ready; while ! read go; do :; done; cat", stdin=True)
    with process.events() as events:
        events = iter(events)
        read_until(events, b"ready")
        process.steer("signal", signal="nonsense").refused(400, "invalid_request", "signal")
        process.steer("resize", cols=1, rows=1).refused(409, "failed_precondition", "terminal")
        process.steer("signal", signal="SIGUSR1").expect(200)
        for data, offset in [(b"\nabc", 0), (b"\nabc", 0), (b"cde", 3)]:
            process.write(data, offset=offset).expect(200)
        process.write(b"z", offset=99).refused(409, "conflict", "offset")
        process.write(b"f", close=True).expect(200)
        assert output_of(events) == b"usr1\nabcdef"
    sandbox.start("sleep 100").write(b"x").refused(409, "failed_precondition", "stdin")


@pytest.mark.core
def test_a_terminal_has_its_size_and_delivers_sigwinch_and_ctrl_c(sandbox):
    traps = "trap 'stty size' WINCH; trap 'echo interrupted; exit 5' INT"
    script = f"{traps}; echo $TERM; stty size; while :; do read -t 0.2; done"
    process = sandbox.start(script, pty={"cols": 120, "rows": 40}, user="user")
    with process.events() as events:
        events = iter(events)
        assert read_until(events, b"120\r\n") == b"xterm-256color\r\n40 120\r\n"
        process.steer("resize", cols=90, rows=30).expect(200)
        read_until(events, b"30 90")
        process.write(b"\x03").expect(200)
        assert b"interrupted" in output_of(events)
    assert process.ended()["exit_code"] == 5
    assert sandbox.sh("seq 20000", pty={}).split("\r\n")[-2] == "20000"


def test_a_signal_reaches_the_group_whichever_the_command_has_moved_to(sandbox):
    for script in [
        "sleep 300 & sleep 300",
        "exec setsid sh -c 'sleep 300 & sleep 300'",
        "sleep 300 & exec timeout 300 sleep 300",
    ]:
        process = sandbox.start(script)
        wait_until(lambda: sandbox.exec("pgrep", "-cx", "sleep")["stdout"] == "2\n", "both sleep")
        process.steer("signal", signal="TERM").expect(200)
        assert process.ended()["exit_code"] == 143
        wait_until(lambda: sandbox.exec("pgrep", "-x", "sleep")["exit_code"] == 1, "both have ended")


def test_a_terminal_has_job_control_and_hangs_up_when_its_command_ends(sandbox):
    # `timeout` makes a group of its own, which must be the one that may read.
    assert sandbox.exec("timeout", "100", "head", "-1", pty={}, input="typed\n")["stdout"] == "typed\r\n" * 2
    shell = sandbox.start("exec bash --norc -i", pty={})
    with shell.events() as events:
        events = iter(events)
        shell.write(b"sh -c 'echo $((6 * 7)); read word; echo got $word'\n").expect(200)
        read_until(events, b"42\r\n")
        shell.write(b"\x1a").expect(200)
        read_until(events, b"Stopped")
        shell.write(b"fg; exit 4\nit\n").expect(200)
        assert b"got it" in output_of(events)
    assert shell.ended()["exit_code"] == 4
    sandbox.sh("sleep 300 &", pty={})
    wait_until(lambda: sandbox.exec("pgrep", "sleep|berth-terminal")["exit_code"] == 1, "nothing is left")


class Socket:
    def __init__(self, connection):
        self.connection = connection

    def send(self, kind, data=None, **fields):
        if data is not None:
            fields["data_base64"] = base64.b64encode(data).decode()
        self.connection.send(json.dumps({"type": kind, **fields}))

    def __iter__(self):
        return map(json.loads, self.connection)


@contextlib.contextmanager
def attached(process, query="", **options):
    with connect(f"ws://{process.api.address}{process.started['attach']['url']}{query}", proxy=None, **options) as c:
        yield Socket(c)


def test_the_websocket_carries_input_and_output(sandbox):
    data = os.urandom(3 * MIB)
    process = sandbox.start("cat", stdin=True)
    with attached(process) as socket, ThreadPoolExecutor(1) as pool:
        reading = pool.submit(list, socket)
        socket.send("attach", token=process.started["attach"]["token"])
        socket.send("heartbeat", seq=1)
        socket.connection.send(["{", '"type": "nonsense"', "}"])
        socket.connection.ping().wait(30)
        for at in range(0, len(data), 500000):
            socket.send("input", data[at : at + 500000], seq=at)
        socket.send("close_stdin", seq=0)
        events = reading.result()
    assert output_of(events) == data
    kinds = [event["type"] for event in events if event["type"] != "stdout"]
    assert sorted(kinds) == sorted(["attached", "process_started", "error", "process_exited", "closed"])
    with attached(process, f"?token={process.started['attach']['token']}&last_event_id={len(data) - 5}") as socket:
        assert output_of(socket) == data[-5:]


def test_the_websocket_steers_a_terminal_and_leaves_it_running(api, sandbox):
    process = sandbox.start("echo ready; read; stty size; sleep 300", pty={})
    key = {"additional_headers": {"Authorization": f"Bearer {api.key}"}}
    with attached(process, **key) as socket:
        events = iter(socket)
        read_until(events, b"ready")
        socket.send("resize", cols=77, rows=11)
        socket.send("input", b"\r", seq=1)
        read_until(events, b"11 77")
        socket.send("close")
        assert list(events)[-1] == {"type": "closed", "reason": "client_closed"}
    with attached(process, **key) as socket:
        socket.send("signal", signal=int(signal.SIGTERM), seq=1)
        assert list(socket)[-2]["exit_code"] == 143


def test_the_websocket_needs_this_process_s_token(sandbox):
    process, other = sandbox.start("echo secret"), sandbox.start("true")
    for kind, fields in [("attach", {"token": other.started["attach"]["token"]}), ("attach", {}), ("input", {})]:
        with attached(process) as socket:
            socket.send(kind, **fields)
            assert [(e["type"], e.get("code")) for e in socket] == [("error", "unauthorized"), ("closed", None)]


@pytest.mark.full
def test_many_streams_at_once_all_finish_whole(api):
    sandboxes = [api.create() for _ in range(2)]
    expected = "".join(f"{i}\n" for i in range(1, 20001)).encode()
    with ThreadPoolExecutor(40) as pool:
        outputs = pool.map(lambda i: output_of(sandboxes[i % 2].start("exec seq 20000").all_events()), range(40))
        assert [output == expected for output in outputs] == [True] * 40


@pytest.mark.full
def test_stats_show_use_and_a_busy_guest_reports_activity(api, sandbox):
    def stats():
        return api.get(f"{sandbox.path}/stats")

    before = stats()
    sandbox.sh("head -c 50M /dev/zero > /dev/shm/x; fallocate -l 200M /x")
    idle = stats()
    assert 40 * MIB < idle["memory"]["used_bytes"] - before["memory"]["used_bytes"] < 80 * MIB
    assert 199 * MIB < idle["disk"]["used_bytes"] - before["disk"]["used_bytes"] < 210 * MIB
    assert idle["last_active_at"] > before["last_active_at"]
    wait_until(
        lambda: (a := stats()["last_active_at"]) and not time.sleep(6) and a == stats()["last_active_at"], "idle"
    )

    sandbox.start("while :; do :; done")
    time.sleep(0.5)
    started = stats()["last_active_at"]
    busy = wait_until(
        lambda: (s := stats())["last_active_at"] > started and s["cpu"]["used_percent"] > 30 and s, "busy"
    )
    assert (busy["running_commands"], busy["cpu"]["used_ms"] > idle["cpu"]["used_ms"]) == (1, True)


def test_closing_a_terminal_s_input_ends_it_within_a_line_too(sandbox):
    assert sandbox.sh("wc -c", pty={}, input="abc").endswith("3\r\n")


def test_a_command_cannot_spoil_the_next_through_its_cgroup(sandbox):
    own = "cd /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)"
    sandbox.sh(
        f"{own}; mkdir child; echo $$ > child/cgroup.procs; echo +pids > cgroup.subtree_control; echo 1 > pids.max"
    )
    assert sandbox.sh("echo $(find /sys/fs/cgroup -name child)fine") == "fine\n"
