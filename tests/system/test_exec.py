"""Running commands: `:exec`, `/commands`, their events, and the process list."""

import asyncio
import base64
import os

import pytest
from api import output_of
from bus import Team, script


@pytest.mark.core
def test_exec_gives_exact_output_and_status(sandbox):
    result = sandbox.exec("printf", "hello")
    assert (result["stdout"], result["stderr"], result["exit_code"], result["status"]) == ("hello", "", 0, "exited")
    result = sandbox.exec("sh", "-c", "echo out; echo err >&2; exit 7")
    assert (result["stdout"], result["stderr"], result["exit_code"]) == ("out\n", "err\n", 7)
    assert sandbox.exec("echo", "$HOME", "a  b", "", "*")["stdout"] == "$HOME a  b  *\n"


def test_exit_codes_follow_the_shell(sandbox):
    missing = sandbox.exec("no-such-program")
    assert (missing["exit_code"], missing["stderr"]) == (127, "no-such-program: command not found\n")
    assert sandbox.exec("/etc/passwd")["exit_code"] == 126
    killed = sandbox.exec("sh", "-c", "kill -TERM $$")
    assert (killed["exit_code"], killed["status"]) == (143, "signaled")
    assert sandbox.exec("sh", "-c", "exit 137")["status"] == "exited"
    assert sandbox.sh("yes | head -1; echo ${PIPESTATUS[0]}") == "y\n141\n"


@pytest.mark.core
def test_user_directory_and_environment(api):
    sandbox = api.create(env={"A": "sandbox", "B": "sandbox"})
    assert sandbox.sh("echo $A $B $HOME $USER; pwd", env={"B": "command"}) == "sandbox command /root root\n/root\n"
    sandbox.sh("usermod -aG video user; install -d -o user /home/user/project")
    assert (
        sandbox.sh("id -un; id -Gn; pwd > /dev/stdout", user="user", cwd="project")
        == "user\nuser video\n/home/user/project\n"
    )
    assert sandbox.sh("id -u; pwd; ls /proc/self/fd", user="4242") == "4242\n/\n0\n1\n2\n3\n"
    assert sandbox.sh("pwd; ls || echo refused", user="user", cwd="/root") == "/root\nrefused\n"


def test_text_and_binary_output(sandbox):
    assert sandbox.sh(r"printf '\342\202'; sleep 0.2; printf '\254'") == "€"
    assert sandbox.sh(r"printf 'a\377\0b'") == "a\ufffd\0b"
    assert sandbox.sh("cat") == ""
    assert sandbox.sh("cat", input="a\0é") == "a\0é"
    data = base64.b64encode(os.urandom(1 << 20)).decode()
    assert sandbox.sh("cat", input=data, encoding="base64") == data
    assert sandbox.sh("head -c 3", input="x" * (8 << 20)) == "xxx"


@pytest.mark.parametrize(("size", "truncated"), [(99999, False), (100000, False), (100001, True)])
def test_output_is_capped(sandbox, size, truncated):
    result = sandbox.exec("sh", "-c", f"yes | head -c {size}; exit 3", max_output_bytes=100000)
    assert (len(result["stdout"]), result["output_truncated"], result["exit_code"]) == (min(size, 100000), truncated, 3)


def test_neither_stream_takes_all_the_room(stack, new_tenant):
    tenant = new_tenant()
    sandbox = tenant.create()
    cases = [
        ("head -c 300000 /dev/zero; echo error >&2", (994, 6, 299006, 0)),
        ("head -c 300000 /dev/zero >&2; echo result", (7, 993, 0, 299007)),
        ("head -c 3000 /dev/zero; head -c 2000 /dev/zero >&2", (500, 500, 2500, 1500)),
    ]
    for text, expected in cases:
        result = sandbox.exec("sh", "-c", text, max_output_bytes=1000)
        sizes = len(result["stdout"]), len(result["stderr"])
        assert (*sizes, result.get("stdout_omitted_bytes"), result.get("stderr_omitted_bytes")) == expected

    async def on_the_bus():
        async with Team.of(stack, tenant) as team:
            for text, expected in cases:
                result = (await team.succeed(exec=script(sandbox.id, text, max_output_bytes=1000))).exec_result
                sizes = len(result.stdout), len(result.stderr)
                assert (*sizes, result.stdout_omitted_bytes, result.stderr_omitted_bytes) == expected

    asyncio.run(on_the_bus())


def test_a_command_may_start_a_session_of_its_own(sandbox):
    result = sandbox.exec("setsid", "sh", "-c", "echo hi; exit 3")
    assert (result["stdout"], result["exit_code"]) == ("hi\n", 3)
    # Its group and its session are still not guestd's, or another command's.
    other = sandbox.start("sleep 300")
    assert sandbox.exec("sh", "-c", "pkill -s 0 sleep; kill 0")["exit_code"] == 143
    assert other.get()["state"] == "running"


def test_output_that_passes_through_a_child_is_whole(sandbox):
    numbers = [str(number) for number in range(1, 100001)]
    assert sandbox.sh("seq 100000 > >(cat)").split() == numbers
    assert sandbox.sh("exec > >(tac | tac); seq 100000").split() == numbers
    assert sandbox.sh("seq 100000 > >(tac)", pty={}).split() == numbers[::-1]


def test_a_child_that_never_lets_go_does_not_hold_the_result(sandbox):
    busy_writer = "while :; do ((SECONDS == last)) || echo tick >&2; last=$SECONDS; done"
    for child, cut in [("sleep 300", False), ("while :; do :; done", False), ("yes >&2", True), (busy_writer, True)]:
        result = sandbox.exec("bash", "-c", f"{child} & echo $!; exit 3", max_output_bytes=100)
        assert (result["exit_code"], result["status"], result["output_truncated"]) == (3, "exited", cut)
        sandbox.sh(f"kill {int(result['stdout'])}")


def test_a_bad_command_is_refused_by_name(sandbox):
    for body, cause in [
        ({}, "command"),
        ({"command": "ls -l"}, "array"),
        ({"command": [""]}, "program"),
        ({"command": ["ls", 1]}, "item 1"),
        ({"command": ["a\0b"]}, "NUL"),
        ({"command": ["x" * 200000]}, "larger"),
        ({"command": ["ls"], "cwd": "/nowhere"}, "/nowhere"),
        ({"command": ["ls"], "user": "nobody-here"}, "nobody-here"),
        ({"command": ["ls"], "timeout": 5}, "timeout"),
        ({"command": ["ls"], "timout": "5s"}, "nearest is timeout"),
        ({"command": ["ls"], "encoding": "hex"}, "encoding"),
        ({"command": ["ls"], "encoding": "base64", "input": "a b"}, "input"),
        ({"command": ["ls"], "pty": {"cols": 0}}, "pty.cols"),
    ]:
        sandbox.post(":exec", body).refused(400, "invalid_request", cause)
    assert sandbox.sh("echo fine") == "fine\n"


def test_an_idempotency_key_runs_a_command_once(sandbox):
    body = {"command": ["sh", "-c", "echo x >> /tmp/runs; cat /tmp/runs"]}
    answers = [sandbox.post(":exec", body, {"Idempotency-Key": "exec-once"}).expect(200) for _ in range(2)]
    assert answers[0] == answers[1]
    assert sandbox.sh("cat /tmp/runs") == "x\n"


@pytest.mark.core
def test_events_come_in_order_and_resume_after_any_id(sandbox):
    process = sandbox.start("echo one; sleep 0.2; echo two >&2; sleep 0.2; echo three; exit 4")
    assert process.started["attach"]["events_url"] == f"/v1/sessions/{process.started['session_id']}/events"
    events = process.all_events()
    kinds = ["attached", "process_started", "stdout", "stderr", "stdout", "process_exited", "closed"]
    assert [event["type"] for event in events] == kinds
    assert [event["_id"] for event in events[2:5]] == ["4", "8", "14"]
    assert (events[5]["exit_code"], events[5]["status"], events[5]["output_truncated"]) == (4, "exited", False)
    assert process.all_events() == events
    resumed = process.all_events(after="4")
    assert (output_of(resumed), output_of(resumed, "stderr")) == (b"three\n", b"two\n")
    for bad in ["15", "x"]:
        answer = sandbox.api.request("GET", process.started["attach"]["events_url"], headers={"Last-Event-ID": bad})
        answer.refused(400, "invalid_request")


def test_an_attach_token_opens_only_its_own_process(api, sandbox):
    first, second = sandbox.start("echo first"), sandbox.start("echo second")
    token, url = first.started["attach"]["token"], first.started["attach"]["events_url"]
    with api.events(url, {"Authorization": f"Bearer {token}"}) as events:
        assert output_of(events) == b"first\n"
    with api.events(f"{url}?token={token}", {"Authorization": None}) as events:
        assert output_of(events) == b"first\n"
    forged = token.replace("_1", "_9", 1) + "0"
    for path, credential in [(second.started["attach"]["events_url"], token), (sandbox.path, token), (url, forged)]:
        api.request("GET", path, headers={"Authorization": f"Bearer {credential}"}).refused(401, "unauthorized")


def test_the_process_list_holds_the_running_ones(api, sandbox):
    ended = sandbox.start("exit 5")
    assert {"exit_code": 5, "exit_status": "exited", "signal": None}.items() <= ended.ended().items()
    running = [sandbox.start("sleep 100", cwd="/tmp", user="user") for _ in range(3)]
    first = api.get(f"{sandbox.path}/processes?limit=2")
    second = api.get(f"{sandbox.path}/processes?limit=2&cursor={first['next_cursor']}")
    listed = first["data"] + second["data"]
    assert ([p["process_id"] for p in listed], second["next_cursor"]) == ([p.id for p in running], None)
    assert {"command": ["bash", "-c", "sleep 100"], "cwd": "/tmp", "user": "user"}.items() <= listed[0].items()
    api.request("GET", running[0].path[:-4] + "0000").refused(404, "not_found")
    api.request("GET", f"{api.create().path}/processes/{running[0].id}").refused(404, "not_found")
