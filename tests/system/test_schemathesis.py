"""Requests that are made up from the OpenAPI document, valid and not."""

import json
import os
import subprocess

import pytest
from egress import add_credential
from stack import CLEAN_ENV, ROOT, Stack

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
QUOTAS = {"sandboxes": 3, "memory_mib": 1536}


def run(stack, key, directory, known, *options):
    """`known` has the path parameters of the routes that begin with each prefix."""
    rules = [
        f"[[operations]]\ninclude-path-regex = '^/v1/{prefix}'\n[operations.parameters]\n"
        + "".join(f'"path.{name}" = {json.dumps(value)}\n' for name, value in parameters.items())
        for prefix, parameters in known.items()
    ]
    (directory / "schemathesis.toml").write_text("".join(rules))
    result = subprocess.run(
        [ROOT / "build/venv-schemathesis/bin/schemathesis", "run", f"{stack.env['BERTH_URL']}/openapi.json"]
        + [f"--header=Authorization: Bearer {key}", f"--checks={CHECKS}", "--phases=coverage,fuzzing"]
        + [f"--seed={os.environ.get('TEST_SEED', '1')}", "--max-examples=25", "--no-shrink", "--request-timeout=60"]
        + ["--suppress-health-check=all", "--generation-database=none", "--warnings=off", "--no-color"]
        + ["--continue-on-failure", *options],
        cwd=directory,
        env={**CLEAN_ENV, "no_proxy": "*", "SCHEMATHESIS_HOOKS": str(ROOT / "tests/schemathesis/hooks.py")},
        capture_output=True,
        text=True,
    )
    print(result.stdout[-30000:], result.stderr[-3000:])
    assert result.returncode == 0 and " generated, " in result.stdout


@pytest.fixture
def stack(scratch):
    """With quotas, so that a full node's 503 never comes first."""
    with Stack(scratch / "stack", "node.pool_size=0") as stack:
        stack.api.request("PATCH", "/v1/organizations/org_default", {"quotas": QUOTAS}).expect(200)
        yield stack


@pytest.mark.full
def test_no_route_gives_a_5xx_or_an_answer_outside_the_schema(stack, scratch):
    # The answer through a port is the guest's, and a 502 where it has no server.
    # Event streams have no end, so those are read only until the time-out.
    endless = "^/v1/events|sandboxes/.id./events|files:watch"
    run(stack, stack.api.key, scratch, {}, f"--exclude-path-regex=/ports/.port.(/|:connect)|{endless}")
    run(stack, stack.api.key, scratch, {}, f"--include-path-regex={endless}", "--request-timeout=1")


@pytest.mark.full
def test_things_that_exist_give_no_5xx_and_no_answer_outside_the_schema(stack, scratch):
    api = stack.api
    sandbox, other = api.create(), api.tenant()
    process = sandbox.start("echo over")
    process.ended()
    known = {
        "sandboxes/": {"id": sandbox.id, "process_id": process.id},
        "sessions/": {"id": process.id},
        "snapshots/": {"id": sandbox.snapshot(kind="disk")},
        "operations/": {"id": sandbox.attempt("wake")["id"]},
        "credentials/": {"id": add_credential(api, "token", "a value")["id"]},
        "organizations/": {"id": other.organization},
    }
    inside = "^/v1/(sessions/|sandboxes/.id.(/(?!events|files:watch|ports/.port.(/|:connect))|:exec))"
    run(stack, api.key, scratch, known, f"--include-path-regex={inside}")
    about = "^/v1/(snapshots/|operations/|credentials/|organizations/|sandboxes/.id.($|:(?!exec)))"
    run(stack, api.key, scratch, known, f"--include-path-regex={about}", "--exclude-method=DELETE")
