"""Builds from a Dockerfile."""

import json
import signal

import pytest
from api import wait_until
from egress import add_credential, domain, policy, sent
from templates import attempt, build, follow, link, own_templates, remove_templates, submit, tar

SETTINGS = ["build.max_at_once=2", "node.pool_size=1"]

DOCKERFILE = r"""# syntax=example.com/frontend
ARG PARENT=base
ARG WHO=nobody
FROM $PARENT AS tools
RUN mkdir -p /out/lib /run/kept && echo tool > /out/tool && echo lib > /out/lib/a.so && chown 7:8 /out/lib/a.so

FROM registry.example.com/never/fetched AS unused

FROM tools
ARG WHO
ENV GREETING="hello $WHO" \
    # a comment inside
    PATH=/app/bin:$PATH
LABEL purpose=test
USER user
WORKDIR /app
COPY --chown=user --chmod=750 bin/run* bin/
COPY . src
COPY ["a file", "renamed"]
COPY --from=tools /out/t* /out/lib /opt/
COPY <<EOF <<'RAW' notes/
it's $GREETING
EOF
$GREETING
RAW
RUN <<EOF
#!/usr/bin/env python3
import os
open("made", "w").write(f"{os.getuid()} {os.environ['WHO']}")
EOF
RUN sleep 1000 & cat <<-EOF > last
	first
	EOF
ENTRYPOINT ["sh", "-c"]
CMD ["echo started >> /app/starts"]
"""


@pytest.fixture
def stack(wired_stack):
    yield wired_stack
    remove_templates(wired_stack.api)


def test_a_dockerfile_builds_and_only_what_changed_is_repeated(stack, api, scratch):
    files = {"bin/run": "#!/bin/sh\necho $GREETING", "a file": "a", "junk/x": "", "junk/keep": "k", "b/c.log": ""}
    for name, text in {**files, ".dockerignore": "junk\r\n!junk/keep\r\n**/*.log\r\n*ockerfile\r\n.d*\r\n"}.items():
        (scratch / name).parent.mkdir(exist_ok=True)
        (scratch / name).write_text(text)
    (scratch / "link").symlink_to("/etc/shadow")

    def run(text, **saved):
        (scratch / "Dockerfile").write_text(text, **saved)
        result = stack.berth("template", "build", "app", scratch, "--build-arg", "WHO=é")
        assert result.returncode == 0, result.err
        return result.out, result.err.count("    cached\n"), result.err

    first, cached, log = run(DOCKERFILE)
    assert (cached, "LABEL has no meaning" in log, api.ids(), api.get("/v1/snapshots")["data"]) == (0, True, [], [])
    sandbox = api.create(template="app")
    assert sandbox.sh(
        "echo $(run; id -un; pwd; echo $WHO; cat renamed made last starts notes/* /opt/*; ls /run/kept)"
    ) == ("hello é user /app a1000 éfirst started it's hello é $GREETING lib tool\n")
    assert sandbox.sh("cd src; echo $(find . -mindepth 1 | sort; readlink link)") == (
        "./a file ./b ./bin ./bin/run ./junk ./junk/keep ./link /etc/shadow\n"
    )
    assert sandbox.sh("stat -c '%a %u:%g' . bin/run renamed /opt/a.so") == (
        "755 1000:1000\n750 1000:1000\n644 0:0\n644 7:8\n"
    )
    assert sandbox.file("PUT", "/tmp/mine", b"").expect(200)["owner_uid"] == 1000

    # As an editor on Windows saves it, after the files have been touched.
    (scratch / "a file").touch()
    lower = DOCKERFILE.replace("\nRUN", "\nrun").replace("\nCOPY", "\ncopy").replace("\nFROM", "\n\nfrom")
    assert run(lower, encoding="utf-8-sig", newline="\r\n")[:2] == (first, 9)
    second, cached, _ = run(DOCKERFILE.replace("\tfirst", "\tsecond"))
    assert (cached, second != first, sandbox.sh("cat last")) == (8, True, "first\n")
    assert api.create(template="app").sh("cat last") == "second\n"
    assert "line 31: RUN sleep 1000" in stack.berth("template", "logs", "app").out


@pytest.mark.full
def test_steps_run_under_the_build_s_network_policy(api, internet):
    add_credential(api, "token", "token-1234")
    dockerfile = "FROM base\nCOPY . /\nRUN curl -fsS https://api.example.com/$(cat /note) > /dev/null"
    context = tar(("Dockerfile", dockerfile), link("note", "real"), ("real", "one"), ("bin/extra", ""))
    build(api, context, name="online", network_policy=policy(domain("api")), credentials=["token"])
    assert sent(internet) == ["Bearer token-1234"]
    # This one goes on from the first's cached step, and not with its policy.
    ended = attempt(api, context, name="offline", dockerfile=dockerfile + " # again")
    assert (ended["state"], ended["step"][:16], ended["error"]) == ("failed", "line 3: RUN curl", "it exited with 6")
    assert all(part in ended["log"] for part in ["cached", "Could not resolve", "refused api.example.com"])
    assert (api.ids(), own_templates(api)) == ([], ["online"])
    sandbox = api.create(template="online")
    assert sandbox.sh("readlink /bin; ls /usr/bin/extra") == "usr/bin\n/usr/bin/extra\n"
    assert (sandbox.get()["credentials"], sandbox.exec("curl", "https://api.example.com")["exit_code"]) == ([], 6)


@pytest.mark.full
def test_a_build_that_is_cancelled_or_loses_its_edge_leaves_nothing(stack, api, scratch):
    (scratch / "Dockerfile").write_text("FROM base\nRUN printf 'wait\\033]0;x\\a\\n'; sleep 1000\n")

    def start(**options):
        started = submit(api, name="slow", dockerfile=(scratch / "Dockerfile").read_text(), **options).expect(202)
        with api.events(f"/v1/builds/{started['id']}/logs") as events:
            return started, next(event for event in events if "wait\033" in event["text"])

    with stack.spawn("template", "build", "slow", scratch) as client:
        next(line for line in client.stderr if line == b"wait]0;x\n")
        orphan, seen = start(headers={"Idempotency-Key": "once"})
        submit(api, name="third", **{"from": "base"}).refused(429, "rate_limited", "2 builds")
        client.send_signal(signal.SIGINT)
        assert b"stopped at line 2: RUN printf" in client.stderr.read()
    assert (client.returncode, api.get("/v1/builds?name=slow")["data"][1]["state"]) == (1, "canceled")
    assert start(headers={"Idempotency-Key": "once"})[0] == orphan
    wait_until(lambda: len(api.ids()) == 1, "its sandbox has gone")

    stack.kill("edge")
    with api.events(f"/v1/builds/{orphan['id']}/logs", {"Last-Event-ID": seen["_id"]}) as events:
        assert [event["type"] for event in events] == ["ended"]
    ended = follow(api, orphan)
    assert (ended["state"], ended["error"], ended["step"][:6]) == ("failed", "the edge that ran it has ended", "line 2")
    wait_until(lambda: not api.ids(), "the other has gone")
    assert (own_templates(api), list((stack.dir / "builds").iterdir())) == ([], [])


def test_bad_requests_are_refused_before_there_is_a_build(api):
    before = api.get("/v1/builds")
    for body, options, expected in [
        (None, {"dockerfile": "FROM base\n\nFETCH a b"}, "line 3: FETCH is no instruction"),
        (None, {"dockerfile": "FROM base", "secrets": [{"id": "a"}]}, "value or value_base64"),
        (None, {}, "give one source"),
        (None, {"from": "base", "dockerfile": "FROM base"}, "give one source"),
        (None, {"from": "base", "name": "Upper"}, "lower case"),
        (None, {"from": "base", "name": "scratch"}, "reserved"),
        (None, {"from": "base", "config": {"ready_timeout": "1h"}}, "ready_timeout"),
        (None, {"from": "base", "colour": 1}, "colour"),
        (None, {"from": "base", "network_policy": policy({"domain": "a b"})}, "domain"),
        (tar(("other", "")), {}, "no file Dockerfile"),
        (tar(("Dockerfile", "FROM base".encode("utf-16"))), {}, "UTF-8"),
        (b"\xff" * 3000000, {}, "not tar"),
    ]:
        submit(api, body, **{"name": "bad", **options}).refused(400, "invalid_request", expected)
    api.request("POST", "/v1/templates:build", tar()).refused(400, "invalid_request", "X-Build-Options")
    assert api.get("/v1/builds") == before
    for line, expected in [
        ("COPY ../../etc/passwd /", "is not in the context"),
        ("COPY --chown=stranger Dockerfile /", 'has no "stranger"'),
        ("ENV A=${B:?}", "B is not set"),
    ]:
        ended = attempt(api, tar(("Dockerfile", f"FROM base\n{line}")), name="bad")
        assert (ended["step"], expected in ended["error"]) == (f"line 2: {line}", True), json.dumps(ended)


def test_a_small_dockerfile_cannot_ask_for_endless_memory_or_disk(api):
    doubled = "FROM base\nENV A=12345678\n" + "ENV A=$A$A\n" * 16 + "ENV " + " ".join(f"b{n}=$A" for n in range(1000))
    assert "more than 64 MiB" in attempt(api, name="large", dockerfile=doubled)["error"]
    context = tar(("Dockerfile", "FROM base\nCOPY " + "big " * 9000 + "/to/"), ("big", bytes(1 << 20)))
    assert "build.max_input_mib" in attempt(api, context, name="large")["error"]
