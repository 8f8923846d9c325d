"""Random operations, with services killed at random, against a model. Set TEST_SEED to explore other runs."""

import copy
import http.client
import os
import random
import time
import uuid
from dataclasses import dataclass, field

import pytest
from api import Sandbox, wait_until
from stack import SERVICES
from test_faults import assert_holds_only, finished, insist

SANDBOXES_MAX = 4


@dataclass
class Guest:
    files: dict = field(default_factory=dict)
    # None after a boot, until the counter is started again.
    counter: int | None = None
    state: str = "running"


@dataclass
class Saved:
    owner: str
    guest: Guest
    durable: bool


class Run:
    def __init__(self, stack, seed):
        self.stack, self.api, self.random = stack, stack.api, random.Random(seed)
        self.guests, self.snapshots, self.victims, self.kills = {}, {}, SERVICES, 0

    def operate(self, method, path, body=None):
        """Sometimes a service dies while the operation runs. It must succeed all the same."""
        accepted = insist(self.api, method, path, body)
        victim, delay = self.random.choice(self.victims or [None]), self.random.random() ** 2 * 0.3
        if victim and self.random.random() < 0.3:
            self.kills += 1
            time.sleep(delay)
            print("killing", victim, "after", delay)
            self.stack.kill(victim)
        operation = self.patiently(lambda: finished(self.api, accepted))
        assert operation["state"] == "succeeded", operation
        return operation["result"]

    @staticmethod
    def patiently(call):
        def attempt():
            try:
                return [call()]
            except (OSError, http.client.HTTPException):
                return None
            except AssertionError as failure:
                if "service_unavailable" not in str(failure):
                    raise
                return None

        return wait_until(attempt, "the edge answers", 120)[0]

    def sh(self, sandbox_id, script):
        body, headers = {"command": ["bash", "-c", script]}, {"Idempotency-Key": str(uuid.uuid4())}
        result = self.patiently(lambda: Sandbox(self.api, sandbox_id).post(":exec", body, headers).expect(200))
        assert result["exit_code"] == 0, result
        self.guests[sandbox_id].state = "running"
        return result["stdout"]

    def check(self, sandbox_id):
        guest = self.guests[sandbox_id]
        assert self.patiently(Sandbox(self.api, sandbox_id).get)["state"] == guest.state
        seen = self.sh(
            sandbox_id, "grep -rs '' /model | sort; [ ! -p /run/add ] || { echo 0 > /run/add; cat /run/sum; }"
        )
        expected = [f"/model/{name}:{text}" for name, text in sorted(guest.files.items())]
        assert seen.split() == expected + ([] if guest.counter is None else [str(guest.counter)])

    def work(self, sandbox_id, guest):
        name, text = self.random.choice("abcd"), f"{self.random.getrandbits(32):x}"
        counter = "mkfifo /run/add /run/sum; (while read d < /run/add; do echo $((n += d)) > /run/sum; done) &"
        script = f"mkdir -p /model; echo {text} > /model/{name}; echo 1 > /run/add; cat /run/sum"
        self.sh(sandbox_id, script if guest.counter is not None else f"{counter} {script}")
        guest.files[name], guest.counter = text, (guest.counter or 0) + 1

    def change_state(self, sandbox_id, guest):
        ways = {"wake": "running", "suspend": "suspended", "pause": "paused", "stop": "stopped"}
        allowed = {"suspended": ["wake", "suspend", "stop"], "stopped": ["wake", "stop"]}
        verb = self.random.choice(
            allowed.get(guest.state, ["pause", "pause", "suspend", "suspend", "suspend", "wake", "stop"])
        )
        self.operate("POST", f"/v1/sandboxes/{sandbox_id}:{verb}")
        guest.state = ways[verb]
        guest.counter = None if verb == "stop" else guest.counter
        for saved in self.snapshots.values():
            saved.durable |= saved.owner == sandbox_id and verb in ("suspend", "stop")

    def snapshot(self, sandbox_id, guest):
        kind, durable = self.random.choice(["full", "full", "disk"]), self.random.random() < 0.5
        kind = "disk" if guest.state == "stopped" else kind
        result = self.operate("POST", f"/v1/sandboxes/{sandbox_id}:snapshot", {"kind": kind, "durable": durable})
        saved = Guest(dict(guest.files), guest.counter if kind == "full" else None)
        self.snapshots[result["snapshot_id"]] = Saved(
            sandbox_id, saved, durable or guest.state in ("suspended", "stopped")
        )

    def rollback(self, sandbox_id, _):
        if own := [key for key, saved in self.snapshots.items() if saved.owner == sandbox_id]:
            key = self.random.choice(own)
            self.operate("POST", f"/v1/sandboxes/{sandbox_id}:rollback", {"snapshot_id": key})
            self.guests[sandbox_id] = copy.deepcopy(self.snapshots[key].guest)
            self.check(sandbox_id)

    def fork(self, sandbox_id, guest):
        if len(self.guests) < SANDBOXES_MAX:
            (child,) = self.operate("POST", f"/v1/sandboxes/{sandbox_id}:fork")["sandbox_ids"]
            self.guests[child] = Guest(dict(guest.files), guest.counter)

    def create(self, *_):
        key = self.random.choice([None, *self.snapshots])
        if len(self.guests) < SANDBOXES_MAX:
            created = self.operate("POST", "/v1/sandboxes", {"snapshot_id": key})["sandbox_id"]
            self.guests[created] = copy.deepcopy(self.snapshots[key].guest) if key else Guest()

    def delete(self, sandbox_id, _):
        self.check(sandbox_id)
        self.operate("DELETE", f"/v1/sandboxes/{sandbox_id}")
        del self.guests[sandbox_id]
        self.snapshots = {
            key: saved for key, saved in self.snapshots.items() if saved.durable or saved.owner != sandbox_id
        }

    def delete_snapshot(self, *_):
        if self.snapshots:
            key = self.random.choice(list(self.snapshots))
            self.operate("DELETE", f"/v1/snapshots/{key}")
            del self.snapshots[key]

    def drop_copies(self, *_):
        for key, saved in self.snapshots.items():
            if saved.durable:
                self.stack.wipe(f"images/{key}*")
        # Only the model's own: a VM whose mapped copy has gone stores its whole memory from then on.
        for each in self.patiently(lambda: self.api.get("/v1/snapshots?origin=suspend"))["data"]:
            if each["sandbox_id"] in self.guests:
                self.stack.wipe(f"images/{each['id']}*")

    def step(self):
        weights = {self.work: 6, self.change_state: 6, self.snapshot: 4, self.rollback: 3, self.fork: 2, self.create: 2}
        weights |= {self.delete: 1, self.delete_snapshot: 1, self.drop_copies: 2, lambda s, _: self.check(s): 3}
        (action,) = self.random.choices(list(weights), list(weights.values())) if self.guests else [self.create]
        sandbox_id = self.random.choice(list(self.guests) or [None])
        print(action.__name__, sandbox_id, self.guests.get(sandbox_id))
        action(sandbox_id, self.guests.get(sandbox_id))


@pytest.mark.parametrize("steps", [35, pytest.param(600, marks=pytest.mark.full)])
def test_random_operations_agree_with_the_model(stack, steps):
    run = Run(stack, f"{os.environ.get('TEST_SEED', '1')} {steps}")
    for _ in range(steps):
        run.step()
    for sandbox_id in run.guests:
        run.check(sandbox_id)
    assert {each["id"] for each in stack.api.get("/v1/snapshots?origin=request&limit=1000")["data"]} == set(
        run.snapshots
    )
    assert_holds_only(stack, list(run.guests))
