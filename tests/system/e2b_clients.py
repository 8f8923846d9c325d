"""What the tests of E2B's API share."""

import json
import subprocess

import pytest
from api import Events, Response, Sandbox
from stack import CLEAN_ENV, ROOT

TOURS, NODE_CLIENTS, NODE = ROOT / "tests/e2b", ROOT / "build/e2b", ROOT / "build/npm/bin/node"
CLI = NODE_CLIENTS / "node_modules/.bin/e2b"


def point_at(stack, monkeypatch):
    """As `eval "$(berth env)"` would."""
    for name, value in stack.env.items():
        monkeypatch.setenv(name, value)
    return stack


def run_client(stack, *command, cwd=ROOT):
    env = {**CLEAN_ENV, **stack.env, "NO_UPDATE_NOTIFIER": "1", "NO_COLOR": "1"}
    result = subprocess.run(command, env=env, cwd=cwd, input="", capture_output=True, text=True, timeout=280)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def node(stack, *arguments):
    if not NODE.exists():
        pytest.skip("needs micromamba, to install Node.js from conda-forge")
    return run_client(stack, NODE, *arguments, cwd=NODE_CLIENTS)


def raw(api, method, path, body=None, **headers):
    """With only the given headers."""
    headers = {"Authorization": None, **{name.replace("_", "-"): value for name, value in headers.items()}}
    connection, response = api.open(method, path, body, headers)
    with Events(connection, response):
        return Response(response.status, response.headers, response.read())


def control(api, method, path, body=None, **headers):
    return raw(api, method, path, body, X_API_Key=api.key, **headers)


def frame(message):
    text = json.dumps(message).encode()
    return b"\0" + len(text).to_bytes(4) + text


def native(api, sandbox):
    return Sandbox(api, f"sbx_{sandbox.sandbox_id}")
