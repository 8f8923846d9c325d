"""Metrics, readiness checks and logs."""

import http.client
import json
import re
import signal
import subprocess
from contextlib import closing

from api import WAIT, wait_until
from prometheus_client.parser import text_string_to_metric_families
from stack import BUILD, CLEAN_ENV, ROOT

PORTS = dict(zip(["edge", "scheduler", "credential", "node", "volume", "gateway"], range(7790, 7796), strict=True))


def monitor(service, path):
    with closing(http.client.HTTPConnection("127.0.0.1", PORTS[service], timeout=30)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()


def scrape():
    return [
        sample
        for service in PORTS
        for family in text_string_to_metric_families(monitor(service, "/metrics")[1])
        for sample in family.samples
    ]


def total(samples, name, **labels):
    return sum(
        sample.value for sample in samples if sample.name == f"berth_{name}" and labels.items() <= sample.labels.items()
    )


def test_every_service_counts_what_it_does(api):
    before = scrape()
    sandbox = api.create()
    sandbox.exec("getent", "hosts", "refused.example.com")
    sandbox.do("suspend")
    stored = sandbox.snapshots()[0]["stored_bytes"]
    api.request("POST", "/v1/sandboxes", {"template": 'no"such'}).expect(400)
    api.request("POST", "/v1/sandboxes", {"snapshot_id": "snap_" + "0" * 20}).expect(404)
    after = scrape()

    def grown(name, **labels):
        return total(after, name, **labels) - total(before, name, **labels)

    assert [
        grown("edge_requests_total", route="POST /v1/sandboxes", result=result)
        for result in ["ok", "invalid_request", "not_found"]
    ] == [1, 1, 1]
    assert grown("scheduler_commands_total", result="not_found") == 1
    for phase in ["accept", "queued", "running"]:
        assert grown("scheduler_operation_seconds_count", kind="suspend_sandbox", phase=phase) == 1
    assert (
        0
        < grown("node_step_seconds_sum", kind="save", phase="work")
        < grown("scheduler_operation_seconds_sum", kind="suspend_sandbox")
    )
    assert grown("node_pool_claims_total") == 1
    assert grown("volume_transfers_total", kind="upload", result="ok") == 1
    assert grown("volume_uploaded_bytes_total") == stored
    assert grown("gateway_decisions_total", decision="deny") >= 1
    assert grown("priv_requests_total", kind="destroy") >= 1
    assert total(after, "credential_requests_total") >= 1
    assert (total(after, "ready"), total(after, "scheduler_nodes", state="ready")) == (len(PORTS), 1)
    assert {sample.labels["queue"] for sample in after if sample.name == "berth_scheduler_queue_depth"} == {
        "commands",
        "operations",
        "room",
        "outbox",
    }
    assert sandbox.id not in str(after)


def test_every_metric_is_documented():
    names = re.findall(r'"(berth_\w+)"', (ROOT / "schemas/metrics.def").read_text())
    assert sorted(re.findall(r"`(berth_\w+)`", (ROOT / "docs/monitoring.md").read_text())) == sorted(names)


def test_readiness_follows_what_a_service_needs(stack, api):
    assert [monitor(service, "/readyz") for service in PORTS] == [(200, "ready\n")] * len(PORTS)
    stack.signal("priv", signal.SIGSTOP)
    try:
        assert (monitor("node", "/readyz"), monitor("node", "/livez")[0]) == (
            (503, "berth-priv does not answer\n"),
            200,
        )
    finally:
        stack.signal("priv", signal.SIGCONT)
    api.request("POST", "/v1/nodes/local:cordon").expect(200)
    try:
        api.request("GET", "/readyz").refused(503, "capacity_unavailable", "no node")
    finally:
        api.request("POST", "/v1/nodes/local:uncordon").expect(200)
    api.request("GET", "/readyz", headers={"Authorization": None}).expect(200)


def test_one_request_id_runs_through_the_logs(stack, sandbox):
    request_id = sandbox.post(":suspend", None, WAIT).headers["X-Request-Id"]

    def lines():
        found = stack.admin("logs", "--grep", request_id).out.splitlines()
        return {line.split()[2] for line in found} == {"edge", "scheduler", "node", "volume"} and found

    found = wait_until(lines, "each service has logged it")
    assert found == sorted(found)
    assert all(line.startswith("postgres: ") for line in stack.admin("logs", "-n2", "postgres").out.splitlines())
    assert len(stack.admin("logs", "--lines=3").out.splitlines()) == 3
    assert "the nearest is scheduler" in stack.admin("logs", "schedular").err
    with stack.spawn("logs", "--dir", stack.dir, "-f", "-n1", "-g", sandbox.id, "edge") as following:
        try:
            assert b":suspend" in following.stdout.readline()
            sandbox.delete()
            assert b"DELETE" in following.stdout.readline()
        finally:
            following.terminate()


def test_a_log_line_is_one_json_object_whatever_it_quotes():
    command = [BUILD / "bin/berth-edge", "--set=log.format=json", '--set=edge.listen="a\\\nb']
    (line,) = subprocess.run(command, env=CLEAN_ENV, capture_output=True, text=True, timeout=60).stderr.splitlines()
    entry = json.loads(line)
    assert (entry["level"], entry["service"], '"a\\\\x0ab' in entry["message"]) == ("error", "edge", True)
