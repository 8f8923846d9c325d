"""Tests of your own code would drive it in the same way, or through E2B's SDK."""

import json
import os
import unittest
import urllib.request
from pathlib import Path

KEY = Path("/run/berth-client/api-key").read_text().strip()


def call(method, path, body=None):
    request = urllib.request.Request(
        f"{os.environ['BERTH_URL']}/v1/sandboxes{path}",
        json.dumps(body or {}).encode(),
        {"Authorization": f"Bearer {KEY}", "Prefer": "wait=120"},
        method=method,
    )
    with urllib.request.urlopen(request, timeout=150) as response:
        return json.load(response)


def run(sandbox, script):
    return call("POST", f"/{sandbox}:exec", {"command": ["sh", "-c", script]})["stdout"]


class Sandboxes(unittest.TestCase):
    def setUp(self):
        self.sandbox = call("POST", "")["sandbox_id"]
        self.addCleanup(call, "DELETE", f"/{self.sandbox}")

    def test_python_runs(self):
        self.assertEqual(run(self.sandbox, "python3 -c 'print(6*7)'"), "42\n")

    def test_a_fork_changes_only_its_own_files(self):
        run(self.sandbox, "echo parent > /note")
        (child,) = call("POST", f"/{self.sandbox}:fork")["operation"]["result"]["sandbox_ids"]
        self.addCleanup(call, "DELETE", f"/{child}")
        self.assertEqual(run(child, "echo child >> /note; cat /note"), "parent\nchild\n")
        self.assertEqual(run(self.sandbox, "cat /note"), "parent\n")
