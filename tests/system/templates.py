"""What the tests of templates share: builds, tar files, images and registries."""

import base64
import contextlib
import gzip
import hashlib
import io
import json
import subprocess
import tarfile
import time

from api import wait_until
from internet import run
from stack import ROOT, read_if_there

IMAGES = ROOT / "build/images"
OCI = "application/vnd.oci.image"


def tar(*entries):
    """An entry is a name, its content or None, and any attributes of a TarInfo."""
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as archive:
        for name, content, *more in entries:
            info = tarfile.TarInfo(name)
            info.type, info.mode = (tarfile.DIRTYPE, 0o755) if content is None else (tarfile.REGTYPE, 0o644)
            data = content.encode() if isinstance(content, str) else content or b""
            for key, value in {"size": len(data), **(more[0] if more else {})}.items():
                setattr(info, key, value)
            archive.addfile(info, io.BytesIO(data))
    return out.getvalue()


def link(name, target, kind=tarfile.SYMTYPE):
    return name, "", {"type": kind, "linkname": target}


def submit(api, body=None, headers=None, **options):
    if body is None:
        return api.request("POST", "/v1/templates:build", options, headers)
    return api.request("POST", "/v1/templates:build", body, {"X-Build-Options": json.dumps(options)})


def follow(api, build):
    """The ended build, with its `log`."""
    with api.events(f"/v1/builds/{build['id']}/logs") as stream:
        *events, ended = stream
    assert ended["type"] == "ended"
    return {**api.get(f"/v1/builds/{build['id']}"), "log": "".join(event["text"] for event in events)}


def attempt(api, body=None, **options):
    return follow(api, submit(api, body, **options).expect(202))


def build(api, body=None, **options):
    ended = attempt(api, body, **options)
    assert ended["state"] == "succeeded", ended
    return ended


def own_templates(api):
    return [template["name"] for template in api.get("/v1/templates")["data"] if not template["built_in"]]


def remove_templates(api):
    for name in own_templates(api):
        api.request("DELETE", f"/v1/templates/{name}").expect(200)


def digest(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


class Layout:
    """An OCI image layout on the disk, for skopeo to copy from."""

    def __init__(self, directory):
        self.dir = directory
        (directory / "blobs/sha256").mkdir(parents=True)
        (directory / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')

    def blob(self, kind, content):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        (self.dir / "blobs" / digest(data).replace(":", "/")).write_bytes(data)
        return {"mediaType": f"{OCI}.{kind}", "digest": digest(data), "size": len(data)}

    def image(self, layers, architecture="amd64", plain=False, **config):
        platform = {"os": "linux", "architecture": architecture}
        rootfs = {"type": "layers", "diff_ids": [digest(layer) for layer in layers]}
        manifest = {
            "schemaVersion": 2,
            "mediaType": f"{OCI}.manifest.v1+json",
            "config": self.blob("config.v1+json", {**platform, "config": config, "rootfs": rootfs}),
            "layers": [
                self.blob("layer.v1.tar", layer)
                if plain
                else self.blob("layer.v1.tar+gzip", gzip.compress(layer, 1, mtime=0))
                for layer in layers
            ],
        }
        return {**self.blob("manifest.v1+json", manifest), "platform": platform}

    def finish(self, *images):
        index = {"schemaVersion": 2, "mediaType": f"{OCI}.index.v1+json", "manifests": images}
        top = images[0] if len(images) == 1 else self.blob("index.v1+json", index)
        (self.dir / "index.json").write_text(json.dumps({**index, "manifests": [top]}))
        return f"oci:{self.dir}"


def skopeo_copy(source, target, *options):
    run("skopeo", "--insecure-policy", "copy", "--dest-tls-verify=false", *options, source, target)


@contextlib.contextmanager
def registry(directory, name, address, auth, http=None, prefix=()):
    """Debian's docker-registry. Those of one directory share their images."""
    config = {"version": "0.1", "storage": {"filesystem": {"rootdirectory": str(directory / "storage")}}, "auth": auth}
    (directory / f"{name}.yml").write_text(json.dumps({**config, "http": {"addr": address, **(http or {})}}))
    command = [*prefix, ROOT / "build/registry/usr/bin/docker-registry", "serve", directory / f"{name}.yml"]
    with (directory / f"{name}.log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as server:
        try:
            wait_until(lambda: "listening on" in read_if_there(log.name), "the registry listens")
            yield
        finally:
            server.kill()


class TokenIssuer:
    """Signs the tokens of a registry's `auth.token`."""

    def __init__(self, directory):
        self.key, self.certificate = directory / "token.key", directory / "token.pem"
        files = ["-keyout", self.key, "-out", self.certificate]
        run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-noenc", "-subj", "/CN=tokens", *files)

    def token(self, service, scope):
        def encode(data):
            return base64.urlsafe_b64encode(data if isinstance(data, bytes) else json.dumps(data).encode()).strip(b"=")

        kind, name, actions = scope.split(":")
        head = {"typ": "JWT", "alg": "RS256", "x5c": ["".join(self.certificate.read_text().splitlines()[1:-1])]}
        claims = {"iss": "tests", "aud": service, "exp": int(time.time()) + 300, "nbf": 0}
        signed = (
            encode(head) + b"." + encode({**claims, "access": [{"type": kind, "name": name, "actions": [actions]}]})
        )
        signature = subprocess.check_output(["openssl", "dgst", "-sha256", "-sign", self.key], input=signed)
        return (signed + b"." + encode(signature)).decode()
