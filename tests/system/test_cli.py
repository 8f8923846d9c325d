"""The client commands."""

import json
import os
import re
import signal
import subprocess

import pytest
from api import Sandbox, wait_until
from stack import berth


def test_run_is_the_main_job(stack):
    result = stack.berth("run", "--", "python3", "-c", "print(6*7)")
    assert (result.returncode, result.out, result.err) == (0, "42\n", "")
    assert stack.api.ids() == []


def test_run_passes_on_streams_options_and_status(stack):
    data = os.urandom(3 << 20)
    result = stack.berth("run", "-e", "A=1", "--env=B", "-w/tmp", "--user", "user", "sh", "-c",
                         "cat; echo $A$B $PWD $USER >&2; exit 9", input=data, env={"B": "2"})  # fmt: skip
    assert (result.returncode, result.stdout == data, result.err) == (9, True, "12 /tmp user\n")
    assert stack.berth("run", "wc", "-c", stdin=subprocess.DEVNULL).out == "0\n"
    assert stack.berth("run", "no-such-program").returncode == 127
    timed_out = stack.berth("run", "--timeout", "1s", "sleep", "100")
    assert (timed_out.returncode, "timed out" in timed_out.err) == (137, True)
    refused = stack.berth("run", "-t", "nope", "true")
    assert (refused.returncode, 'berth: there is no template "nope"; the nearest is' in refused.err) == (125, True)
    assert stack.api.ids() == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_reaches_the_command_and_run_cleans_up(stack, number):
    """Not a shell: what one does with a signal depends on the instant at which it comes."""
    with stack.spawn("run", "cat", stdin=subprocess.PIPE, bufsize=0) as client:
        client.stdin.write(b"ready\n")
        assert client.stdout.readline() == b"ready\n"
        client.send_signal(number)
        assert client.wait(60) == 128 + number
    assert stack.api.ids() == []


def test_a_closed_stdout_ends_the_command_as_a_pipe_would(stack):
    with stack.spawn("run", "yes") as client:
        assert client.stdout.read(4) == b"y\ny\n"
        client.stdout.close()
        assert (client.wait(60), client.stderr.read()) == (141, b"")


def test_exec_survives_restarts_with_each_byte_once(stack, sandbox):
    with stack.spawn("exec", sandbox.id, "cat", stdin=subprocess.PIPE, bufsize=0) as client:
        for service in ["edge", "node", "nats"]:
            line = f"{service}\n".encode()
            os.kill(stack.service(service)["pid"], signal.SIGKILL)
            client.stdin.write(line)
            assert client.stdout.readline() == line
        assert (client.communicate(timeout=60), client.returncode) == ((b"", b""), 0)
    wait_until(lambda: {s["state"] for s in stack.status()["services"]} == {"running"}, "all are back")


def test_create_ls_inspect_exec_rm(stack):
    first = stack.berth("create", "--name", "my box", "-m", "team=a&b", "-e", "A=1").out.strip()
    second = json.loads(stack.berth("create", "--json", "--memory", "512M", "--disk=4G").out)
    assert (second["state"], second["resources"]["disk_mib"]) == ("running", 4096)

    header, *rows = stack.berth("ls").out.splitlines()
    assert header.split() == ["ID", "NAME", "STATE", "TEMPLATE", "SIZE", "CREATED"]
    assert ([row.split()[0] for row in rows], "my box" in rows[1]) == ([second["id"], first], True)
    assert [s["id"] for s in json.loads(stack.berth("ls", "--json", "-m", "team=a&b").out)] == [first]
    for reference in [first, "my box", first[:8], first[4:]]:
        assert json.loads(stack.berth("inspect", reference, "--json").out)["id"] == first
    assert "a&b" in stack.berth("inspect", "my box").out
    assert "more than one" not in stack.berth("inspect", "nope").err
    assert stack.berth("exec", "my box", "-e", "B=2", "--", "sh", "-c", "echo $A$B").out == "12\n"
    assert stack.berth("exec", first, "ls", "-d", "/").out == "/\n"

    removed = stack.berth("rm", "my box", "nope", second["id"])
    assert (removed.returncode, removed.out.split(), '"nope"' in removed.err) == (1, [first, second["id"]], True)
    assert stack.berth("ls", "-q").out == ""


def test_a_part_of_an_id_is_never_taken_for_more_than_it_says(stack, api, sandbox):
    def inspected(reference):
        return json.loads(stack.berth("inspect", "--json", reference).out)["id"]

    def refusal(*arguments):
        result = stack.berth(*arguments)
        assert result.returncode == 1, (arguments, result.out)
        return result.err

    snapshot = sandbox.snapshot(kind="disk", durable=False)
    for whole in sandbox.id, snapshot:
        kind, tail = whole.split("_")
        for part in tail[:2], tail[:4], tail[:-1]:
            assert "no sandbox has" in refusal("rm", part)
        for part in f"{kind}_", f"{kind}_{tail[:3]}":
            assert "at least 4 more" in refusal("rm", part)
        assert [inspected(reference) for reference in [whole, tail, f"{kind}_{tail[:4]}"]] == [whole] * 3
    assert "no snapshot has" in refusal("rollback", sandbox.id, snapshot[5:9])

    # A name or a label that reads as another's id picks neither.
    namesake = api.create(name=sandbox.id[4:])
    assert "more than one sandbox" in refusal("rm", sandbox.id[4:])
    labelled = [sandbox.snapshot(kind="disk", durable=False, label=label) for label in [snapshot[:9], "snap_1"]]
    assert "more than one snapshot" in refusal("rm", snapshot[:9])
    assert inspected("snap_1") == labelled[1]
    assert (api.ids(), len(sandbox.snapshots("origin=request"))) == ([namesake.id, sandbox.id], 3)
    assert stack.berth("exec", sandbox.id, "printf", "[%s]", "").out == "[]"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ls", "-q", "--name="], "--name is empty"),
        (["ls", "-q", "--state", ""], "--state is empty"),
        (["ls", "-q", "-t", ""], "--template is empty"),
        (["ls", "-q", "-m", "=a"], "--metadata has a value with no name"),
        (["rm", "a", ""], "argument 2 is empty"),
        (["rollback", "a", ""], "argument 2 is empty"),
        (["exec", "", "true"], "argument 1 is empty"),
        (["exec", "--user=", "a", "true"], "--user is empty"),
        (["exec", "-w", "", "a", "true"], "--cwd is empty"),
        (["create", "--template="], "--template is empty"),
        (["create", "--allow-all", "--network-policy=-"], "is empty"),
        (["credential", "ls", ""], "argument 2 is empty"),
        (["credential", "ls", "--organization"], "credential ls takes no --organization"),
        (["credential", "rm", "a", "--host=example.com"], "credential rm takes no --host"),
        (["credential", "update", "a", "--path-prefix="], "--path-prefix is empty"),
        (["key", "create", "--role=admin", "--org="], "--org is empty"),
        (["key", "ls", "--role=member"], "key ls takes no --role"),
        (["key", "revoke", "key_a", "--project=web"], "key revoke takes no --project"),
        (["port", "open", "a", "80", "--expires-in=1h"], "port open takes no --expires-in"),
        (["template", "pool", "", "--size=0"], "argument 2 is empty"),
        (["events", "--after="], "--after is empty"),
        (["down", "--purge", "--dir="], "--dir is empty"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_an_empty_or_ignored_argument_is_refused_before_any_call(scratch, arguments, message):
    result = berth(*arguments, env={"BERTH_DIR": str(scratch)})
    assert (result.returncode != 0, message in result.err, result.out) == (True, True, ""), result.err


def test_labels_cannot_control_the_terminal(stack):
    sandbox = stack.api.create(metadata={"k": "\x1b[2Jcleared"})
    assert r"\x1b[2Jcleared" in stack.berth("inspect", sandbox.id).out


@pytest.mark.parametrize(
    ("arguments", "env", "status", "message"),
    [
        (["craete"], {}, 2, "nearest is `berth create`"),
        (["ls", "--jsno"], {}, 2, "nearest is --json"),
        (["rm"], {}, 2, "usage: berth rm"),
        (["create", "--name"], {}, 2, "needs a value"),
        (["create", "--memory", "lots"], {}, 1, "--memory takes"),
        (["ls"], {}, 1, "berth env"),
        (["ls"], {"BERTH_API_KEY": "e2b_0\r"}, 1, "line end"),
        (["ls"], {"BERTH_API_KEY": "e2b_0", "BERTH_URL": "http://127.0.0.1:1"}, 1, "nothing answers at"),
    ],
)
def test_mistakes_get_one_helpful_line(arguments, env, status, message):
    result = berth(*arguments, env=env)
    assert (result.returncode, message in result.err, result.err.count("\n")) == (status, True, 1), result.err


def test_every_command_has_help():
    names = [line.split()[0] for line in berth("--help").out.splitlines() if line.startswith("  ")]
    assert {"up", "down", "status", "env", "doctor", "run", "create", "ls", "inspect", "exec", "rm"} <= set(names)
    for name in names:
        assert berth(name, "--help").out.startswith(f"usage: berth {name} ")


def test_the_lifecycle_verbs(stack, api):
    def berth(*arguments):
        result = stack.berth(*arguments)
        assert result.returncode == 0, result.err
        return result.out.strip()

    sandbox = Sandbox(
        api, berth("create", "--name=work", "--idle-timeout=1h", "--on-crash=resume", "--disk-interval=1m")
    )
    with stack.spawn("events", "work") as follower:
        sandbox.start_counter()
        for verb, state in [("pause", "paused"), ("suspend", "suspended"), ("wake", "running")]:
            assert json.loads(berth(verb, "--json", "work")) == [{"id": sandbox.id, "state": state}]
        snapshot = berth("snapshot", "--label=before it broke", "work")
        assert json.loads(berth("snapshot", "--disk", "--local", "--json", "work"))["durable"] is False
        assert re.search(
            rf"{snapshot} +before it broke +{sandbox.id} +full +request +[\d.]+ MiB", berth("snapshots", "work")
        )
        assert re.search(r"kind +full", berth("inspect", snapshot[:12]))
        sandbox.count(5)
        named, other = berth("fork", "-n", "2", "--name=twin", "-e", "WHO=child", "work").split()
        assert (berth("exec", "twin", "printenv", "WHO"), Sandbox(api, other).count()) == ("child", 5)
        assert (berth("rollback", "work", "before it broke"), sandbox.count()) == (sandbox.id, 0)
        assert berth("run", "--snapshot", snapshot, "test", "-p", "/run/add") == ""
        stack.kill("edge")

        berth("update", "-m", "a=1", "-m", "b=2", "--auto-wake=false", "work")
        updated = json.loads(berth("update", "--remove-metadata=a", "--ttl=1h", "--json", "work"))
        assert (updated["metadata"], updated["auto_wake"], updated["idle_timeout"]) == ({"b": "2"}, False, "1h")
        assert berth("stop", "work") == sandbox.id
        failed = stack.berth("pause", "work", named)
        assert (failed.returncode, failed.out, "that is stopped" in failed.err) == (1, f"{named}\n", True)
        assert "no snapshot" in stack.berth("rollback", "work", "nope").err
        assert berth("rm", snapshot, "work").split() == [snapshot, sandbox.id]
        lines = follower.communicate(timeout=60)[0].decode().splitlines()
    events = [json.loads(line) for line in berth("events", "--json", sandbox.id).splitlines()]
    assert (follower.returncode, [line.split()[3] for line in lines]) == (0, [event["state"] for event in events])
    assert berth("events", "--json", f"--after={events[-2]['id']}", sandbox.id) == json.dumps(
        events[-1], separators=(",", ":")
    )


@pytest.mark.parametrize(
    ("words", "message"), [(["box:/file", ":/file"], "before the colon"), (["box:", "."], "write box:.")]
)
def test_cp_takes_no_half_of_a_remote_path(words, message):
    result = berth("cp", *words)
    assert (result.returncode, message in result.err) == (1, True), result.err
