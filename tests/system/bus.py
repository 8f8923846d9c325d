"""A team's client of the bus: nats-py, with classes that protoc makes from schemas/."""

import asyncio
import contextlib
import functools
import importlib
import os
import subprocess
import sys
import tempfile
import time
import uuid

import nats
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from stack import ROOT


@functools.cache
def schemas():
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            ["protoc", f"--python_out={folder}", f"-I{ROOT}/schemas", *ROOT.glob("schemas/*.proto")], check=True
        )
        sys.path.append(folder)
        modules = {name[:-7]: importlib.import_module(name[:-3]) for name in os.listdir(folder)}
        sys.path.remove(folder)
    return modules


pb, common = schemas()["bus"], schemas()["common"]


def new_id():
    return f"op_{uuid.uuid4().hex}"


def seal(public_key, command_id, **variables):
    """As docs/bus.md has it."""
    own = X25519PrivateKey.generate()
    own_public = own.public_key().public_bytes_raw()
    key = HKDF(SHA256(), 32, None, own_public + public_key).derive(
        own.exchange(X25519PublicKey.from_public_bytes(public_key))
    )
    plain = common.Environment(variables=[{"key": name, "value": value} for name, value in variables.items()])
    return b"\x01" + own_public + AESGCM(key).encrypt(bytes(12), plain.SerializeToString(), command_id.encode())


class Team:
    def __init__(self, url, creds, organization="org_default", project="prj_default", name="default", **options):
        self.url, self.creds, self.options = url, str(creds), options
        self.organization, self.project, self.name = organization, project, name
        self.errors, self.replies, self.ends = [], {}, {}

    @classmethod
    def of(cls, stack, tenant, name="team", *options):
        creds = stack.dir.parent / f"{tenant.organization}-{name}.creds"
        creds.write_text(stack.admin("cluster", "team", *options, tenant.organization, name).out)
        return cls(stack.env["BERTH_NATS_URL"], creds, tenant.organization, tenant.project, name)

    async def __aenter__(self):
        async def on_error(error):
            self.errors.append(str(error))

        async def on_reply(message):
            reply = pb.Reply.FromString(message.data)
            if (waiter := self.replies.pop(reply.command_id, None)) and not waiter.done():
                waiter.set_result(reply)

        self.bus = await nats.connect(
            self.url,
            user_credentials=self.creds,
            error_cb=on_error,
            allow_reconnect=False,
            inbox_prefix=f"_INBOX.{self.organization}",
            **self.options,
        )
        self.stream, self.token = self.bus.jetstream(prefix="berth.v1.api", timeout=30), uuid.uuid4().hex
        await self.bus.subscribe(f"berth.v1.reply.{self.organization}.{self.token}", cb=on_reply)
        return self

    async def __aexit__(self, *_):
        await self.bus.close()

    async def publish(self, payload):
        await self.stream.publish(f"berth.v1.command.{self.organization}", payload)

    def command(self, **fields):
        defaults = {
            "id": new_id(),
            "project_id": self.project,
            "accept_by": int((time.time() + 600) * 1e6),
            "reply_token": self.token,
        }
        return pb.Command(**defaults | fields)

    async def ask(self, **fields):
        command = self.command(**fields)
        waiter = self.replies[command.id] = asyncio.get_running_loop().create_future()
        await self.publish(command.SerializeToString())
        return await asyncio.wait_for(waiter, 120)

    async def events(self):
        """From the team's durable consumer. Each is acknowledged once the next is asked for."""
        subscription = await self.stream.pull_subscribe(
            f"berth.v1.event.{self.organization}.*", f"{self.organization}-{self.name}", "BERTH_EVENTS"
        )
        while True:
            with contextlib.suppress(TimeoutError):
                for message in await subscription.fetch(1, timeout=5):
                    yield pb.Event.FromString(message.data)
                    await message.ack()

    async def ended(self, operation_id):
        """The event that ends the operation, or refuses its command."""
        self.feed = getattr(self, "feed", None) or self.events()
        while operation_id not in self.ends:
            event = await anext(self.feed)
            if event.type == "refused" or event.operation.completed_at:
                self.ends[event.command_id or event.operation.id] = event
        return self.ends.pop(operation_id)

    async def perform(self, **fields):
        reply = await self.ask(**fields)
        assert reply.HasField("operation"), reply
        return (await self.ended(reply.command_id)).operation

    async def succeed(self, **fields):
        operation = await self.perform(**fields)
        assert operation.state == "succeeded", operation
        return operation


def script(sandbox_id, text, **fields):
    return {"sandbox_id": sandbox_id, "command": [b"bash", b"-c", text.encode()], **fields}
