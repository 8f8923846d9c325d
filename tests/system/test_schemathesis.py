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
        env={**CLEAN_ENV, "no_proxy": "*"},
        capture_output=True,
        text=True,
    )
    print(result.stdout[-30000:], result.stderr[-3000:])
    assert result.returncode == 0 and " generated, " in result.stdout


def without(*names):
    return [f"--exclude-operation-id={name}" for name in names]


@pytest.fixture
def stack(scratch):
    """With quotas, so that a full node's 503 never comes first."""
    with Stack(scratch / "stack", "node.pool_size=0") as stack:
        stack.api.request("PATCH", "/v1/organizations/org_default", {"quotas": QUOTAS}).expect(200)
        yield stack


@pytest.mark.full
def test_made_up_ids_get_no_5xx_and_no_answer_outside_the_schema(stack, scratch):
    # Its answer has no end, whatever is asked.
    run(stack, stack.api.key, scratch, {}, *without("followEvents"))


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
