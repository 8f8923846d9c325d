"""Steady work for a cluster, which notices a sandbox that goes back in time without cause, or runs twice."""

import http.client
import random
import threading
import time
import uuid

from api import Sandbox


class Worker(threading.Thread):
    """Keeps a log in one sandbox's memory, puts that to sleep now and then, and makes and deletes others."""

    def __init__(self, workload, seed):
        super().__init__()
        self.workload, self.random, self.rounds, self.failure = workload, random.Random(seed), 0, None
        self.sandbox = workload.apis[0].create()
        # What the guest last showed, what of that is durable, and what a lost node took with it.
        self.log, self.durable, self.vanished, self.setbacks = [], [], set(), 0
        self.append()
        self.sandbox.do("suspend")
        self.durable = self.log

    def call(self, method, path, body=None):
        """Finds an edge that listens, as a load balancer would. Unless the workload is strict, it also retries."""
        headers = {"Idempotency-Key": uuid.uuid4().hex, "Prefer": "wait=20"}
        deadline = time.monotonic() + 300
        while True:
            assert time.monotonic() < deadline, (method, path)
            try:
                answer = self.random.choice(self.workload.apis).request(method, path, body, headers)
                if answer.status != 503 or self.workload.strict:
                    assert answer.status < 300 or not self.workload.strict, answer.body
                    return answer
            except ConnectionRefusedError:
                pass
            except (OSError, http.client.HTTPException):
                if self.workload.strict:
                    raise
            time.sleep(0.2)

    def operate(self, method, path, body=None):
        """The operation once it has ended, or None if it was refused."""
        answer = self.call(method, path, body)
        if answer.status != 202:
            return None
        operation = answer.json["operation"]
        deadline = time.monotonic() + 300
        while not operation["completed_at"]:
            assert time.monotonic() < deadline, f"an accepted operation does not end: {operation}"
            operation = self.call("GET", f"/v1/operations/{operation['id']}").expect(200)
        assert operation["state"] == "succeeded" or not self.workload.strict, operation
        self.workload.operations.append(operation)
        return operation

    def append(self):
        token = uuid.uuid4().hex[:12]
        answer = self.call(
            "POST",
            f"{self.sandbox.path}:exec",
            {"command": ["sh", "-c", f"echo {token} >> /dev/shm/log; cat /dev/shm/log"]},
        )
        if answer.status != 200:
            return False
        log = answer.json["stdout"].split()
        assert log.count(token) == 1 and len(set(log)) == len(log), "a command ran twice"
        assert log[: len(self.durable)] == self.durable, "a suspended sandbox was damaged"
        assert not self.vanished & set(log), "an older generation was served after a newer"
        if log[: len(self.log)] != self.log:
            self.setbacks += 1
            self.vanished |= set(self.log) - set(log)
        self.log = log
        return True

    def round(self):
        served = self.append()
        choice = self.random.random()
        if choice < 0.15 and served:
            ended = self.operate("POST", f"{self.sandbox.path}:suspend")
            if ended and (ended["result"] or {}).get("snapshot_id"):
                self.durable = self.log
        elif choice < 0.3 and (created := self.operate("POST", "/v1/sandboxes", {"queue_timeout": "1m"})):
            assert self.operate("DELETE", Sandbox(None, created["target_id"]).path)["state"] == "succeeded"
        time.sleep(0.3)

    def run(self):
        try:
            while not self.workload.over.is_set():
                self.round()
                self.rounds += 1
        except BaseException as failure:
            self.failure = failure


class Workload:
    def __init__(self, apis, strict=False):
        self.apis, self.strict, self.over, self.operations = apis, strict, threading.Event(), []
        self.workers = [Worker(self, seed) for seed in range(3)]

    def progress(self, rounds=3):
        """Returns once each worker has done so many more rounds."""
        goals = [worker.rounds + rounds for worker in self.workers]
        for worker, goal in zip(self.workers, goals, strict=True):
            while worker.rounds < goal:
                if worker.failure:
                    raise worker.failure
                time.sleep(0.1)

    def __enter__(self):
        for worker in self.workers:
            worker.start()
        return self

    def __exit__(self, *_):
        self.over.set()
        for worker in self.workers:
            worker.join()
        for worker in self.workers:
            if worker.failure:
                raise worker.failure
