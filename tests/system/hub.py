"""Registries on the test internet that answer as Docker Hub does, from OCI layouts."""

import base64
import json
import threading
import uuid
from urllib.parse import parse_qs, urlsplit

from templates import Layout

HUB = "registry-1.docker.io"


def error(code, message):
    return json.dumps({"errors": [{"code": code, "message": message}]}).encode()


class Hub:
    """
    Every request needs a token, which anyone gets. A repository that is private or missing is a 401 even with one.
    Blobs are redirected to another host. Only the GET of a manifest counts as a pull.
    """

    def __init__(self, directory, internet):
        self.layout, self.tags, self.private, self.tokens, self.logins = Layout(directory), {}, {}, {}, []
        self.pulls, self.retry_after, self.open = [], [], threading.Event()
        self.open.set()
        internet.routes |= {"v2": self.serve_api, "token": self.serve_token, "cdn": self.serve_blob}

    def push(self, name, layers, host=HUB, login=None, **config):
        """`name` is REPOSITORY:TAG. Returns the digest of its index, which also lists an attestation."""
        other = {**self.layout.image([], "unknown"), "platform": {"os": "unknown", "architecture": "unknown"}}
        index = {"schemaVersion": 2, "manifests": [other, self.layout.image(layers, **config)]}
        repository, tag = name.split(":")
        self.tags[host, repository, tag] = self.layout.blob("index.v1+json", index)["digest"]
        self.private[host, repository] = login
        return self.tags[host, repository, tag]

    def read(self, digest):
        return (self.layout.dir / "blobs" / digest.replace(":", "/")).read_bytes()

    def serve_token(self, origin):
        query = parse_qs(origin.body.decode() or urlsplit(origin.path).query)
        basic = base64.b64decode((origin.headers["Authorization"] or "").removeprefix("Basic ")).decode()
        login = query["refresh_token"][0] if query.get("grant_type") == ["refresh_token"] else basic
        self.logins.append((query["service"][0], login))
        token = uuid.uuid4().hex
        self.tokens[token] = query["scope"][0], login
        origin.answer(json.dumps({"access_token": token} if origin.body else {"token": token}).encode())

    def serve_api(self, origin):
        host = origin.headers["Host"]
        repository, kind, version = origin.path.removeprefix("/v2/").rsplit("/", 2)
        scope, login = self.tokens.get((origin.headers["Authorization"] or "").removeprefix("Bearer "), ("", ""))
        if scope != f"repository:{repository}:pull" or self.private.get((host, repository), 0) not in (None, login):
            challenge = f'Bearer realm="https://auth.docker.io/token",service="{host}"'
            return origin.answer(error("UNAUTHORIZED", "authentication required"), 401, WWW_Authenticate=challenge)
        if kind == "blobs":
            return origin.answer(b"", 307, Location=f"https://cdn.example.com/cdn/{version}")
        digest = version if version.startswith("sha256:") else self.tags.get((host, repository, version))
        if not digest:
            return origin.answer(error("MANIFEST_UNKNOWN", "manifest unknown"), 404)
        if origin.command == "GET" and self.retry_after:
            limited = error("TOOMANYREQUESTS", "You have reached your pull rate limit")
            return origin.answer(limited, 429, Retry_After=self.retry_after.pop())
        if origin.command == "GET" and digest != version:
            self.pulls.append(f"{host}/{repository}:{version}")
        return origin.answer(self.read(digest), Docker_Content_Digest=digest)

    def serve_blob(self, origin):
        if origin.headers["Authorization"]:
            return origin.answer(b"the URL is signed already", 400)
        content = self.read(origin.path.rpartition("/")[2])
        if not content.startswith(b"{"):
            self.open.wait(120)
        return origin.answer(content)
