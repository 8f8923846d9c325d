"""Half an hour of mixed work with random kills. Nothing is lost, and what the stack holds levels off."""

import os
import subprocess
import time
from pathlib import Path

import pytest
from api import wait_until
from stack import ROOT, SERVICES, Stack, proc_status
from test_faults import assert_holds_only
from test_model import Run

ROUNDS, ROUND_S = 12, 150
# A kill would hide a leak, so each service is spared for one half of the run.
HALVES = [["edge", "node", "credential", "gateway", "postgres"], ["scheduler", "volume", "priv", "nats"]]
# How much more the end of a half may hold than its start, by unit.
SLACK = {"anonymous MiB": 6, "descriptors": 8, "disk MiB": 48, "rows": 40}

# The rows are made as old as their retention, and the services are left to remove them.
AGE = """
UPDATE operations SET completed_at = completed_at - interval '2 years';
UPDATE sandboxes SET updated_at = updated_at - interval '2 years' WHERE state = 'deleted';
UPDATE events SET created_at = created_at - interval '2 years';
UPDATE mutations SET time = time - interval '2 years';
UPDATE snapshots SET collect_at = now() WHERE state = 'deleted';
UPDATE idempotency_keys SET created_at = created_at - interval '2 days';
"""
OLD = """SELECT (SELECT count(*) FROM operations WHERE completed_at < now() - interval '1 year')
  + (SELECT count(*) FROM events WHERE created_at < now() - interval '1 year')
  + (SELECT count(*) FROM mutations WHERE time < now() - interval '1 year')"""


def disk_mib(path):
    return int(subprocess.run(["du", "-sm", path], capture_output=True).stdout.split()[0])


def holdings(stack):
    held = {("disk MiB", name): disk_mib(stack.dir / name) for name in ["pool/", "objects", "nats", "postgres/base"]}
    for service in stack.status()["services"]:
        held["anonymous MiB", service["name"]] = int(proc_status(service["pid"])["RssAnon"].split()[0]) // 1024
        held["descriptors", service["name"]] = len(list(Path(f"/proc/{service['pid']}/fd").iterdir()))
    tables = stack.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").split()
    # The edge removes keys once a minute, so those that were made old after that may still be there.
    current = {"idempotency_keys": " WHERE created_at < now() - interval '3 days'"}
    for table in tables:
        held["rows", table] = int(stack.sql(f"SELECT count(*) FROM {table}{current.get(table, '')}"))
    return held


def clear(run, elder):
    """Checks all that the model has, and leaves only the elder."""
    for sandbox_id in list(run.guests):
        run.delete(sandbox_id, None)
    assert {each["id"] for each in run.api.get("/v1/snapshots?origin=request&limit=1000")["data"]} == set(run.snapshots)
    while run.snapshots:
        run.delete_snapshot()
    elder.do("wake")
    assert_holds_only(run.stack, [elder.id])
    run.stack.sql(AGE)
    wait_until(lambda: run.stack.sql(OLD) == "0", "the old rows have gone")


@pytest.mark.full
@pytest.mark.minutes(45)
def test_a_soak_loses_nothing_and_levels_off(scratch):
    assert sorted(sum(HALVES, [])) == sorted(SERVICES)
    with Stack(scratch / "stack", build=ROOT / "build") as stack:
        elder, run, history, steps = stack.api.create(), Run(stack, os.environ.get("TEST_SEED", "1")), [], 0
        elder.start_counter()
        for number in range(ROUNDS):
            elder.do(["suspend", "pause", "wake"][number % 3])
            run.victims, deadline = HALVES[number * 2 // ROUNDS], time.monotonic() + ROUND_S
            while time.monotonic() < deadline:
                run.step()
                steps += 1
            run.victims = []
            clear(run, elder)
            assert elder.count(1) == number + 1
            history.append(holdings(stack))
        print(f"{steps} steps and {run.kills} kills")
        series = {key: [held[key] for held in history] for key in history[0]}
        print(*(f"{key}: {values}" for key, values in series.items() if any(values)), sep="\n")
        # A first round warms caches up.
        for values in (slice(1, ROUNDS // 2), slice(ROUNDS // 2 + 1, ROUNDS), slice(1, ROUNDS)):
            grown = {key: min(each[values][-2:]) - max(each[values][:2]) for key, each in series.items()}
            whole = values == slice(1, ROUNDS)
            kinds = ["disk MiB", "rows"] if whole else list(SLACK)
            assert {key: more for key, more in grown.items() if key[0] in kinds and more > SLACK[key[0]]} == {}
