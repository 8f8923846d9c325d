"""The bus as a public interface: what a team can do there with its own credentials, and no HTTP."""

import asyncio
import json
import signal
import subprocess
import time

import nats
import pytest
from api import Sandbox
from bus import Team, common, new_id, pb, script, seal
from stack import ROOT, Stack


def test_a_team_runs_commands_and_gets_their_results_as_events(stack, new_tenant):
    tenant = new_tenant()

    async def scenario():
        async with Team.of(stack, tenant) as team:
            key, create_id, exec_id = (await team.ask(hello={})).seal_key, new_id(), new_id()
            reply = await team.ask(id=create_id, create={"sealed_env": seal(key, create_id, OF_SANDBOX="a")})
            box = reply.operation.sandbox_id
            first = script(
                box,
                'echo $OF_SANDBOX$OWN $PWD >> /runs; cat /runs -; printf "\\377" >&2; exit 7',
                cwd=b"/usr",
                input=b"\x00in",
                sealed_env=seal(key, exec_id, OWN="b"),
            )
            result = (await team.succeed(id=exec_id, exec=first)).exec_result
            assert result == pb.ExecResult(exit_code=7, status="exited", stdout=b"ab /usr\n\x00in", stderr=b"\xff")
            assert (await team.ask(id=exec_id, exec=first)).operation.exec_result == result

            capped = (await team.succeed(exec=script(box, "head -c 3000000 /dev/zero"))).exec_result
            assert (len(capped.stdout), capped.output_truncated, capped.exit_code) == (65536, True, 0)
            assert (await team.succeed(exec=script(box, "sleep 99", timeout_ms=200))).exec_result.status == "timed_out"
            assert "nobody-here" in (await team.perform(exec=script(box, "true", user="nobody-here"))).error.message

            waiting = await team.ask(exec=script(box, "echo before; until [ -e /go ]; do sleep 0.1; done; cat /runs"))
            doomed = await team.ask(exec=script(box, "sleep 999"))
            await team.succeed(exec=script(box, "until pgrep -f 'sleep 99[9]'; do sleep 0.1; done"))
            await team.succeed(suspend={"sandbox_id": box})
            await team.succeed(exec=script(box, "touch /go"))
            assert (await team.ended(waiting.command_id)).operation.exec_result.stdout == b"before\nab /usr\n"
            await team.succeed(delete={"sandbox_id": box})
            assert (await team.ended(doomed.command_id)).operation.state == "canceled"
            return box

    box = asyncio.run(scenario())
    log = tenant.get(f"/v1/audit-log?sandbox_id={box}")["data"]
    assert [(row["actor"], row["action"], row["result"]) for row in [log[0], log[-1]]] == [
        ("bus", "delete", "ok"),
        ("bus", "create", "ok"),
    ]


def test_a_bad_command_gets_a_refusal_event_and_blocks_nothing(stack, new_tenant, sandbox):
    tenant = new_tenant(sandboxes=0)

    async def scenario():
        async with Team.of(stack, tenant) as team:
            await team.publish(b"\xff not protobuf")
            assert "not a Command" in (await team.ended("")).refusal.message
            for fields, code, text in [
                ({}, common.CODE_INVALID_REQUEST, "no action"),
                ({"create": {}}, common.CODE_QUOTA_EXCEEDED, "quota of 0 sandboxes"),
                ({"create": {}, "project_id": "prj_default"}, common.CODE_FORBIDDEN, "project_id"),
                ({"create": {"resources": {"vcpu": 99}}}, common.CODE_INVALID_REQUEST, "resources.vcpu"),
                ({"exec": script(sandbox.id, "touch /theirs")}, common.CODE_NOT_FOUND, "no such sandbox"),
                ({"exec": {"sandbox_id": sandbox.id}}, common.CODE_INVALID_REQUEST, "command must be"),
                ({"exec": script(sandbox.id, "a\0b")}, common.CODE_INVALID_REQUEST, "NUL"),
                (
                    {"exec": script(sandbox.id, "true", max_output_bytes=1 << 20)},
                    common.CODE_INVALID_REQUEST,
                    "max_output",
                ),
                (
                    {"delete": {"sandbox_id": sandbox.id}, "voucher": bytes(32)},
                    common.CODE_NOT_FOUND,
                    "no such sandbox",
                ),
            ]:
                reply = await team.ask(**fields)
                assert (reply.refusal.code, text in reply.refusal.message) == (code, True), reply
                assert (await team.ended(reply.command_id)).refusal == reply.refusal
            assert (await team.ask(prune_builds={})).operation.state == "succeeded"

            limit = {"quotas": {"requests_per_second": 1}}
            stack.api.request("PATCH", f"/v1/organizations/{tenant.organization}", limit).expect(200)
            replies = await asyncio.gather(*(team.ask(prune_builds={}) for _ in range(30)))
            assert {reply.refusal.code for reply in replies} == {0, common.CODE_RATE_LIMITED}

    asyncio.run(scenario())
    assert sandbox.sh("ls /theirs || true") == ""


async def assert_forbidden(connection, errors, publish=(), subscribe=()):
    for subject in publish:
        await connection.publish(subject, b"{}")
    for subject in subscribe:
        await connection.subscribe(subject)
    # nats-py writes a flush's PING ahead of what it has queued, so only the second one follows all of that.
    await connection.flush()
    await connection.flush()
    assert ["permissions violation" in error for error in errors] == [True] * (len(publish) + len(subscribe))


def test_credentials_speak_only_for_their_team_or_node_until_they_are_revoked(scratch):
    async def scenario(stack, tenant):
        async with Team.of(stack, tenant) as team, Team.of(stack, tenant, "other") as other:
            own, events = f"BERTH_EVENTS.{team.organization}-team", "BERTH_EVENTS.org_default-default"
            await assert_forbidden(
                team.bus,
                team.errors,
                [
                    "berth.v1.command.org_default",
                    f"berth.v1.event.{team.organization}.x",
                    "$JS.API.STREAM.MSG.GET.BERTH_EVENTS",
                    f"berth.v1.api.CONSUMER.MSG.NEXT.{events}",
                    f"berth.v1.api.CONSUMER.CREATE.{own}",
                    f"berth.v1.api.CONSUMER.CREATE.{own}.berth.v1.event.org_default.*",
                ],
                [
                    "berth.v1.event.org_default.*",
                    "berth.v1.event.*.*",
                    "berth.v1.reply.org_default.*",
                    "_INBOX.org_default.>",
                ],
            )
            wider = {
                "stream_name": "BERTH_EVENTS",
                "config": {
                    "durable_name": f"{team.organization}-team",
                    "ack_policy": "explicit",
                    "filter_subject": "berth.v1.event.*.*",
                },
            }
            answer = await team.bus.request(
                f"berth.v1.api.CONSUMER.CREATE.{own}.berth.v1.event.{team.organization}.*",
                json.dumps(wider).encode(),
                30,
            )
            assert "did not match" in json.loads(answer.data)["error"]["description"]

            pushing = {
                **wider["config"],
                "filter_subject": f"berth.v1.event.{team.organization}.*",
                "deliver_subject": "elsewhere",
            }
            answer = await team.bus.request(
                f"berth.v1.api.CONSUMER.CREATE.{own}.{pushing['filter_subject']}",
                json.dumps({**wider, "config": pushing}).encode(),
                30,
            )
            assert "deliver_subject" not in json.loads(answer.data)["config"]
            await other.ask(create={"resources": {"vcpu": 99}})
            theirs = await other.stream.pull_subscribe(
                f"berth.v1.event.{other.organization}.*", f"{other.organization}-other", "BERTH_EVENTS"
            )
            mine = await team.stream.pull_subscribe(
                f"berth.v1.event.{team.organization}.*", f"{team.organization}-team", "BERTH_EVENTS"
            )
            await (await mine.fetch(1))[0].ack_sync()
            for prefix in ["$JS.API", "berth.v1.api"]:
                for target in [
                    "STREAM.DELETE.BERTH_EVENTS",
                    "STREAM.PURGE.BERTH_EVENTS",
                    f"CONSUMER.DELETE.BERTH_EVENTS.{other.organization}-other",
                ]:
                    await team.bus.publish(
                        f"berth.v1.api.CONSUMER.MSG.NEXT.{own}", b'{"batch":1,"no_wait":true}', f"{prefix}.{target}"
                    )
            await asyncio.sleep(1)
            assert len(await theirs.fetch(1)) == 1, "the server's answer to a team has been obeyed"

            assert stack.admin("cluster", "team", "--revoke", team.organization, "team").returncode == 0
            with pytest.raises(nats.errors.Error, match="Authorization"):
                await team.__aenter__()
            assert (await other.ask(hello={})).seal_key
        async with Team.of(stack, tenant) as again:
            assert (await again.ask(hello={})).seal_key
        brief = Team.of(stack, tenant, "brief", "--expires-in=1s")
        await asyncio.sleep(2.1)
        with pytest.raises(nats.errors.Error, match="Authorization"):
            await brief.__aenter__()

        folder = stack.admin("cluster", "node", "second").out.strip()
        others = [
            f"berth.v1.{kind}.local"
            for kind in ["report", "heartbeat", "unwrap", "lease", "certify", "bindings", "egress", "volume"]
        ]
        others += [
            "berth.v1.assign.second",
            "berth.v1.command.org_default",
            "_INBOX.edge.x.stream.local",
            "_INBOX.node.local.x.reply.1",
            "$JS.ACK.BERTH_ASSIGNMENTS.local.1.1.1.1.0",
            "$JS.API.STREAM.LIST",
        ]
        heard = [f"berth.v1.{kind}.local" for kind in ["relay", "deliver.node", "volume", "stale"]]
        heard += [f"_INBOX.{service}.local.>" for service in ["node", "volume", "gateway"]] + [
            "_INBOX.edge.>",
            "berth.v1.collect",
        ]
        for service in ["node", "volume", "gateway"]:
            errors = []

            async def on_error(error, errors=errors):
                errors.append(str(error))

            connection = await nats.connect(team.url, user_credentials=f"{folder}/{service}.creds", error_cb=on_error)
            await assert_forbidden(connection, errors, others, heard)
            await connection.close()

    with Stack(scratch / "stack", "node.pool_size=0") as stack:
        asyncio.run(scenario(stack, stack.api.tenant()))
        assert stack.api.create().sh("echo still") == "still\n"


def test_the_example_client_works(stack, api):
    command = [
        ROOT / "build/examples/rollout",
        "org_default",
        "prj_default",
        "sh",
        "-c",
        "echo out; echo err >&2; exit 3",
    ]
    result = subprocess.run(command, env=stack.env, capture_output=True, text=True, timeout=200)
    assert (result.returncode, result.stdout, result.stderr, api.ids()) == (3, "out\n", "err\n", [])


def test_one_tenant_s_burst_of_commands_does_not_hold_up_another_s(stack, new_tenant):
    async def scenario():
        async with Team.of(stack, new_tenant()) as greedy, Team.of(stack, new_tenant()) as modest:
            stack.signal("scheduler", signal.SIGSTOP)
            try:
                burst = [asyncio.create_task(greedy.ask(prune_builds={})) for _ in range(1000)]
                await asyncio.sleep(0)
                await greedy.publish(greedy.command(hello={}).SerializeToString())
                last = asyncio.create_task(modest.ask(prune_builds={}))
                await modest.publish(modest.command(hello={}).SerializeToString())
            finally:
                stack.signal("scheduler", signal.SIGCONT)
            served_at = (await last).operation.created_at
            return sum(reply.operation.created_at > served_at for reply in await asyncio.gather(*burst))

    assert asyncio.run(scenario()) > 300


def test_an_exec_outlives_restarts_and_ends_with_its_epoch(stack, sandbox):
    async def scenario():
        async with Team(stack.env["BERTH_NATS_URL"], stack.env["BERTH_NATS_CREDS"]) as team:
            once = await team.ask(
                exec=script(sandbox.id, "echo x >> /runs; until [ -e /go ]; do sleep 0.1; done; cat /runs")
            )
            sandbox.sh("until [ -e /runs ]; do sleep 0.1; done")
            stack.kill("node")
            stack.kill("scheduler")
            sandbox.sh("touch /go")
            assert (await team.ended(once.command_id)).operation.exec_result.stdout == b"x\n"
            cut = await team.ask(exec=script(sandbox.id, "sleep 999"))
            await team.succeed(stop={"sandbox_id": sandbox.id})
            assert "stopped" in (await team.ended(cut.command_id)).operation.error.message
            sandbox.patch(auto_wake=False).expect(200)
            assert "is stopped" in (await team.ask(exec=script(sandbox.id, "true"))).refusal.message

    asyncio.run(scenario())


@pytest.mark.full
def test_200_rollouts_pass_through_room_for_20_and_a_restart_of_their_collector(scratch):
    count, results, most = 200, {}, 0

    async def collect(team, until):
        """It keeps nothing but the results: each next command follows from an event, and has an id that does."""
        nonlocal most
        async for event in team.events():
            kind, number = event.operation.id[3:7], event.operation.id[7:]
            assert event.type != "refused" and not event.operation.HasField("error"), event
            if not event.operation.completed_at:
                continue
            if kind == "make":
                run = script(event.sandbox_id, f"echo $(cat /dev/shm/seed) {int(number)} $BERTH_SANDBOX_ID")
                await team.publish(team.command(id=f"op_exec{number}", exec=run).SerializeToString())
                most = max(most, int(stack.sql("SELECT count(*) FROM sandboxes WHERE reserved")))
            elif kind == "exec":
                results[int(number)] = event.operation.exec_result.stdout.decode().split()
                # The last one before the restart is not acknowledged, and is not followed up.
                if len(results) == until:
                    return
                await team.publish(
                    team.command(id=f"op_drop{number}", delete={"sandbox_id": event.sandbox_id}).SerializeToString()
                )
            elif kind == "drop":
                dropped.add(number)
                if len(dropped) == count:
                    return

    async def scenario():
        async with Team(*access) as team:
            box = (await team.succeed(create={})).sandbox_id
            await team.succeed(exec=script(box, "echo seed > /dev/shm/seed"))
            snapshot = json.loads((await team.succeed(snapshot={"sandbox_id": box})).result_json)["snapshot_id"]
            await team.succeed(delete={"sandbox_id": box})
            for number in range(count):
                create = {"snapshot_id": snapshot, "queue_timeout_ms": 1_200_000}
                await team.publish(team.command(id=f"op_make{number:016}", create=create).SerializeToString())
        async with Team(*access) as team:
            await collect(team, count // 2)
        await asyncio.sleep(5)
        async with Team(*access) as team:
            await collect(team, None)

    dropped = set()
    with Stack(scratch / "stack", "node.max_sandboxes=20") as stack:
        access = stack.env["BERTH_NATS_URL"], stack.env["BERTH_NATS_CREDS"]
        stack.signal("edge", signal.SIGSTOP)
        began = time.monotonic()
        try:
            asyncio.run(scenario())
        finally:
            stack.signal("edge", signal.SIGCONT)
        print(f"{count} rollouts took {time.monotonic() - began:.0f} s")
        assert [words[:2] for _, words in sorted(results.items())] == [["seed", str(number)] for number in range(count)]
        assert len({words[2] for words in results.values()}) == count
        assert (most, stack.api.ids(), Sandbox(stack.api, results[0][2]).state) == (20, [], "deleted")
