"""An HTTP client for the tests. It checks every JSON answer against the server's own OpenAPI document."""

import base64
import copy
import functools
import http.client
import itertools
import json
import os
import re
import ssl
import time
import uuid
from dataclasses import dataclass
from urllib.parse import urlencode

import jsonschema

# `tests/run --kvm` sets it. Every limit on a wait is then this many times as long.
EMULATED = bool(os.environ.get("TEST_EMULATED_HOST"))
PATIENCE = 4 if EMULATED else 1
WAIT = {"Prefer": f"wait={150 * PATIENCE}"}


def wait_until(probe, what, seconds=60):
    """The first true value that `probe` gives."""
    deadline = time.monotonic() + seconds * PATIENCE
    while not (value := probe()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.05)
    return value


@dataclass
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    def expect(self, status):
        assert self.status == status, self.body[:1000]
        return self.json

    def refused(self, status, code, mentioning=""):
        error = self.expect(status)
        assert error["code"] == code, error
        assert mentioning in error["message"], error
        return error


class Events:
    """Server-sent events, as dictionaries with the event's id under "_id"."""

    def __init__(self, connection, response):
        self.connection, self.response = connection, response

    def __iter__(self):
        fields = {}
        # readline() would take a broken connection for the end of the body.
        pending = b""
        while chunk := self.response.read1(1 << 18):
            *lines, pending = (pending + chunk).split(b"\n")
            for line in lines:
                if line and not line.startswith(b":"):
                    name, _, value = line.decode().partition(": ")
                    fields[name] = value
                elif not line and "data" in fields:
                    event = json.loads(fields["data"])
                    assert event["type"] == fields["event"]
                    yield {**event, "_id": fields.get("id")}
                    fields = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.response.close()
        self.connection.close()


def output_of(events, stream="stdout"):
    return b"".join(base64.b64decode(e["data_base64"], validate=True) for e in events if e["type"] == stream)


class Api:
    def __init__(self, url, key, roots=None):
        self.address, self.key = url.partition("://")[2], key
        self.connect = http.client.HTTPConnection
        if roots:
            self.connect = functools.partial(
                http.client.HTTPSConnection, context=ssl.create_default_context(cafile=roots)
            )
        self.document = None
        self.document = self.request("GET", "/openapi.json").json

    def with_key(self, key):
        other = copy.copy(self)
        other.key = key
        return other

    def tenant(self, role="admin", **quotas):
        """A key of a new organization, whose ids it has as `organization` and `project`."""
        made = self.request("POST", "/v1/organizations", {"name": uuid.uuid4().hex, "quotas": quotas}).expect(201)
        key = self.request("POST", "/v1/keys", {"organization_id": made["id"], "role": role}).expect(201)
        other = self.with_key(key["key"])
        other.organization, other.project = made["id"], key["project_id"]
        return other

    def open(self, method, path, body=None, headers=None):
        if isinstance(body, dict | list):
            body = json.dumps(body).encode()
        headers = {"Authorization": f"Bearer {self.key}", **(headers or {})}
        connection = self.connect(self.address, timeout=180 * PATIENCE, blocksize=1 << 18)
        try:
            connection.request(
                method, path, body, {name: value for name, value in headers.items() if value is not None}
            )
            return connection, connection.getresponse()
        except BaseException:
            connection.close()
            raise

    def request(self, method, path, body=None, headers=None):
        connection, raw = self.open(method, path, body, headers)
        with Events(connection, raw):
            response = Response(raw.status, raw.headers, raw.read())
        proxied = "Host" in (headers or {}) or re.search(r"/ports/\d+(/|$)", path)
        if self.document and not proxied and response.body and raw.headers["Content-Type"] == "application/json":
            self.check(method, path.partition("?")[0], response)
        return response

    def check(self, method, path, response):
        if response.status >= 400:
            schema = {"$ref": "#/components/schemas/Error"}
        else:
            paths = self.document["paths"]
            patterns = {t: re.sub(r"\{\w+\}", "[^/:]+", t.replace("{template}", "[^/]+")) for t in paths}
            (template,) = [t for t in paths if re.fullmatch(patterns[t], path)]
            described = paths[template][method.lower()]["responses"][str(response.status)]
            if "$ref" in described:
                described = self.document["components"]["responses"][described["$ref"].rpartition("/")[2]]
            schema = described["content"]["application/json"]["schema"]
        jsonschema.Draft202012Validator({**schema, "components": self.document["components"]}).validate(response.json)

    def get(self, path):
        return self.request("GET", path).expect(200)

    def events(self, path, headers=None):
        connection, response = self.open("GET", path, headers=headers)
        assert response.status == 200, response.read()
        assert response.headers["Content-Type"] == "text/event-stream"
        return Events(connection, response)

    def operate(self, method, path, body=None):
        answer = self.request(method, path, body, WAIT).expect(202)
        assert answer["operation"]["state"] == "succeeded", answer
        return answer

    def create(self, **body):
        return Sandbox(self, self.operate("POST", "/v1/sandboxes", body)["sandbox_id"])

    def ids(self, query=""):
        return [sandbox["id"] for sandbox in self.get(f"/v1/sandboxes?limit=1000&{query}")["data"]]

    def delete_all(self):
        for sandbox_id in self.ids():
            Sandbox(self, sandbox_id).delete()
        for snapshot in self.get("/v1/snapshots?limit=1000")["data"]:
            self.operate("DELETE", f"/v1/snapshots/{snapshot['id']}")


class Sandbox:
    def __init__(self, api, sandbox_id):
        self.api, self.id, self.path = api, sandbox_id, f"/v1/sandboxes/{sandbox_id}"

    def get(self):
        return self.api.get(self.path)

    def delete(self):
        return self.api.operate("DELETE", self.path)

    def post(self, suffix, body=None, headers=None):
        return self.api.request("POST", self.path + suffix, body, headers)

    def attempt(self, verb, **body):
        """The operation, however it ends."""
        return self.post(f":{verb}", body, WAIT).expect(202)["operation"]

    def do(self, verb, **body):
        """The result of an operation that must succeed."""
        return self.api.operate("POST", f"{self.path}:{verb}", body)["operation"]["result"]

    def patch(self, **body):
        return self.api.request("PATCH", self.path, body)

    def set_policy(self, *allow, exempt=(), **egress):
        policy = {"egress": {"allow": allow, **egress}, "tls_interception_exemptions": exempt}
        return self.api.request("PUT", f"{self.path}/network-policy", policy).expect(200)

    def decisions(self, query=""):
        return self.api.get(f"{self.path}/egress-log?limit=1000&{query}")["data"]

    def snapshot(self, **body):
        return self.do("snapshot", **body)["snapshot_id"]

    def snapshots(self, query=""):
        return self.api.get(f"{self.path}/snapshots?{query}")["data"]

    def fork(self, **body):
        result = self.do("fork", **body)
        assert result["errors"] == []
        return [Sandbox(self.api, sandbox_id) for sandbox_id in result["sandbox_ids"]]

    @property
    def state(self):
        return self.get()["state"]

    def becomes(self, state, seconds=60):
        wait_until(lambda: self.state == state, f"the sandbox is {state}", seconds)

    def event(self, kind, number=1):
        """Waits for the sandbox's nth event of that type."""
        with self.api.events(f"{self.path}/events") as events:
            return next(itertools.islice((event for event in events if event["type"] == kind), number - 1, None))

    def start_counter(self):
        """A process that has a number in its memory, and nowhere else."""
        self.sh("mkfifo /run/add /run/sum")
        self.start("n=0; while read d < /run/add; do echo $((n += d)) > /run/sum; done")

    def count(self, add=0):
        """The counter's number; None if the sandbox has booted since it was started."""
        text = self.sh(f"if [ -p /run/add ]; then echo {add} > /run/add; cat /run/sum; fi", timeout="60s")
        return int(text) if text else None

    def clock_error(self):
        """In seconds: how far its `date` lies outside the time that the call took."""
        before = time.time()
        seen = float(self.exec("date", "+%s.%N")["stdout"])
        return max(before - seen, seen - time.time(), 0)

    def exec(self, *command, **options):
        return self.post(":exec", {"command": command, **options}).expect(200)

    def sh(self, script, **options):
        """The output of a script that must succeed."""
        result = self.exec("bash", "-c", script, **options)
        assert (result["exit_code"], result["status"]) == (0, "exited"), result
        return result["stdout"]

    def file(self, method, path, body=None, headers=None, route="files", **query):
        return self.api.request(method, f"{self.path}/{route}?{urlencode({'path': path, **query})}", body, headers)

    def files(self, verb, **body):
        return self.post(f"/files:{verb}", body)

    def start(self, script, **options):
        return Process(self, self.post("/commands", {"command": ["bash", "-c", script], **options}).expect(201))


class Process:
    def __init__(self, sandbox, started):
        self.api, self.started, self.id = sandbox.api, started, started["process_id"]
        self.path = f"{sandbox.path}/processes/{self.id}"

    def events(self, after=None):
        return self.api.events(self.started["attach"]["events_url"], {"Last-Event-ID": after})

    def all_events(self, after=None):
        with self.events(after) as events:
            return list(events)

    def get(self):
        return self.api.get(self.path)

    def ended(self):
        return wait_until(lambda: (process := self.get())["state"] == "exited" and process, "the command ends", 150)

    def steer(self, verb, **body):
        return self.api.request("POST", f"{self.path}:{verb}", body)

    def write(self, data, **options):
        return self.steer("input", data_base64=base64.b64encode(data).decode(), **options)
