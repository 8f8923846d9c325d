"""Services die in the middle of work."""

import http.client
import os
import signal
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from api import Sandbox, wait_until
from stack import SERVICES

POOL_SIZE = 2


def insist(api, method, path, body=None):
    """Repeats a request under one Idempotency-Key until it is accepted, as a careful client does."""
    headers = {"Idempotency-Key": str(uuid.uuid4())}

    def attempt():
        try:
            answer = api.request(method, path, body, headers)
        except (OSError, http.client.HTTPException):
            return None
        return answer.status != 503 and answer.expect(202)

    return wait_until(attempt, f"{method} {path} is accepted", 120)


def finished(api, accepted):
    return api.request("GET", f"/v1/operations/{accepted['operation_id']}", headers={"Prefer": "wait=120"}).expect(200)


def assert_holds_only(stack, sandbox_ids):
    """The record, the node's files, its jails and its reserved room all agree."""
    assert sorted(stack.api.ids()) == sorted(sandbox_ids)
    expected = len(sandbox_ids) + POOL_SIZE

    def settled():
        jails = stack.vmms()
        return len(jails) == expected and all(jails.values()) and set(jails) == set(os.listdir(stack.dir / "pool/vms"))

    wait_until(settled, "there is one VM for each sandbox, and a full pool")
    assert len(list(stack.dir.glob("pool/vms/*/record"))) == len(sandbox_ids)
    assert stack.sql("SELECT used_sandboxes, used_mib FROM nodes") == f"{len(sandbox_ids)}|{512 * len(sandbox_ids)}"
    unfinished = "SELECT (SELECT count(*) FROM outbox) + (SELECT count(*) FROM operations WHERE completed_at IS NULL)"
    wait_until(lambda: stack.sql(unfinished) == "0", "the outbox is empty")


@pytest.mark.full
@pytest.mark.parametrize("victim", SERVICES)
def test_killing_a_service_during_creates_loses_and_doubles_nothing(stack, api, victim):
    elder = api.create()
    elder.start("echo $$ > /dev/shm/pid; exec sleep 1000")
    accepted, deletions, killing = [], [], threading.Event()

    def client(number):
        for turn in range(5):
            answer = insist(api, "POST", "/v1/sandboxes", {"env": {"WHO": f"{number}.{turn}"}})
            if turn == 3:
                deletions.extend([answer, insist(api, "DELETE", f"/v1/sandboxes/{answer['sandbox_id']}")])
            else:
                accepted.append((answer, f"{number}.{turn}"))
            if turn == 1:
                killing.set()
            time.sleep(0.05)

    pid = stack.service(victim)["pid"]
    with ThreadPoolExecutor(3) as pool:
        clients = [pool.submit(client, number) for number in range(3)]
        assert killing.wait(60)
        os.kill(pid, signal.SIGKILL)
        for future in clients:
            future.result()
    wait_until(lambda: (s := stack.service(victim))["pid"] != pid and s["state"] == "running", "it is back", 120)

    for answer, who in accepted:
        assert finished(api, answer)["state"] == "succeeded"
        assert Sandbox(api, answer["sandbox_id"]).exec("printenv", "WHO")["stdout"] == f"{who}\n"
    assert all(finished(api, answer)["state"] in ("succeeded", "canceled") for answer in deletions)
    elder.sh("kill -0 $(cat /dev/shm/pid)")
    assert_holds_only(stack, [elder.id, *(answer["sandbox_id"] for answer, _ in accepted)])


@pytest.mark.full
@pytest.mark.parametrize("victim", ["node", "priv", "volume"])
def test_killing_a_service_during_a_first_boot(stack, api, victim):
    size = {"disk_mib": 5000 + SERVICES.index(victim)}
    accepted = insist(api, "POST", "/v1/sandboxes", {"resources": size})
    stack.kill(victim)
    assert finished(api, accepted)["state"] == "succeeded"
    assert_holds_only(stack, [accepted["sandbox_id"]])


def test_work_goes_on_after_jetstream_has_lost_everything(stack, api, sandbox):
    node = stack.service("node")["pid"]
    os.kill(node, signal.SIGSTOP)
    try:
        accepted = insist(api, "POST", "/v1/sandboxes")
        wait_until(lambda: stack.sql("SELECT count(*) FROM outbox") == "0", "only JetStream has the assignment")
        (stack.dir / "nats/jetstream").rename(stack.dir / "nats/lost")
        stack.kill("nats")
    finally:
        os.kill(node, signal.SIGKILL)
    assert finished(api, accepted)["state"] == "succeeded"
    assert_holds_only(stack, [sandbox.id, accepted["sandbox_id"]])


@pytest.mark.full
def test_a_command_that_timed_out_never_runs(stack, api):
    scheduler = stack.service("scheduler")["pid"]
    os.kill(scheduler, signal.SIGSTOP)
    try:
        assert api.request("POST", "/v1/sandboxes").refused(503, "service_unavailable", "scheduler")["retryable"]
    finally:
        os.kill(scheduler, signal.SIGCONT)
    assert_holds_only(stack, [api.create().id])


def test_reconciliation_mends_a_record_that_differs_from_the_node(stack, api):
    vanished, outdated, frozen = api.create(), api.create(), api.create()
    (stack.dir / "pool/vms" / stack.vm_of(vanished) / "record").unlink()
    stack.sql(f"UPDATE sandboxes SET generation = 2 WHERE id = '{outdated.id}'")
    stack.sql(f"UPDATE sandboxes SET state = 'paused' WHERE id = '{frozen.id}'")
    stack.kill("node")
    wait_until(lambda: vanished.get()["failure_code"] == "vm_lost", "the loss is noticed", 90)
    vanished.delete()
    assert outdated.sh("echo fine") == frozen.sh("echo fine") == "fine\n"
    assert_holds_only(stack, [outdated.id, frozen.id])


def test_a_service_that_the_bus_has_refused_starts_again(stack, api):
    creds = stack.dir / "run/volume.creds"
    good, restarts = creds.read_text(), stack.service("volume")["restarts"]
    creds.write_text(good.replace("\n------END NATS USER JWT", "A\n------END NATS USER JWT"))
    try:
        stack.kill("nats")
        wait_until(lambda: stack.service("volume")["restarts"] > restarts, "it has given its connection up")
    finally:
        creds.write_text(good)
    wait_until(lambda: stack.service("volume")["state"] == "running", "it is back")
    Sandbox(api, insist(api, "POST", "/v1/sandboxes")["sandbox_id"]).do("suspend")


@pytest.mark.parametrize("count", [24, pytest.param(200, marks=pytest.mark.full)])
def test_creates_and_deletes_leave_nothing_behind(stack, api, count):
    def descriptors():
        pids = {name: stack.service(name)["pid"] for name in ["node", "priv"]}
        return {name: len(list(Path(f"/proc/{pid}/fd").iterdir())) for name, pid in pids.items()}

    def churn(turn):
        sandbox = Sandbox(api, insist(api, "POST", "/v1/sandboxes")["sandbox_id"])
        if turn % 3 == 0:
            sandbox.sh("true")
        if turn % 2 == 0:
            sandbox.post([":suspend", ":snapshot", ":pause", ":stop"][turn // 2 % 4]).expect(202)
            time.sleep(turn % 5 * 0.05)
        sandbox.delete()

    assert_holds_only(stack, [])
    before = descriptors()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(churn, range(count)))
    assert_holds_only(stack, [])
    wait_until(lambda: all(now <= before[name] for name, now in descriptors().items()), "descriptors are given back")
    api.delete_all()
    wait_until(lambda: not list(stack.dir.glob("pool/images/snap_*")), "no snapshot is left in the pool")
