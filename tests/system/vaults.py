"""A real Vault, and moto in the place of AWS. Each gives a stack's settings, and a key that a test can take away."""

import contextlib
import json
import socket
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer

import boto3
import botocore.auth
import botocore.awsrequest
import botocore.credentials
import botocore.validate
import pytest
from api import wait_until
from stack import ROOT

VAULT = ROOT / "build/vault/bin/vault"
ACCESS_KEY, SECRET_KEY, REGION = "AKIDTESTS", "a secret/with+signs", "eu-west-1"
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def send(url, method, body=None, headers=None):
    try:
        with DIRECT.open(urllib.request.Request(url, body, headers or {}, method=method), timeout=60) as answer:
            return answer.status, answer.read()
    except urllib.error.HTTPError as refusal:
        with refusal:
            return refusal.code, refusal.read()
    except OSError:
        return 0, b""


class Server(contextlib.ExitStack):
    def start(self, command, env):
        process = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        self.callback(process.wait)
        self.callback(process.kill)


class Vault(Server):
    provider, key = "vault_transit", "tenant"
    # What docs/credentials.md asks for.
    VALUES = """path "secret/data/berth/*" { capabilities = ["create", "read"] }
                path "secret/metadata/berth/*" { capabilities = ["delete"] }"""
    KEYS = """path "transit/encrypt/*" { capabilities = ["update"] }
              path "transit/decrypt/*" { capabilities = ["update"] }"""

    def __init__(self, directory):
        super().__init__()
        if not VAULT.exists():
            pytest.skip("needs micromamba, to install Vault from conda-forge")
        address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{address}"
        command = [VAULT, "server", "-dev", "-dev-no-store-token", "-dev-root-token-id=root"]
        self.start([*command, f"-dev-listen-address={address}"], {"HOME": str(directory), "PATH": "/usr/bin"})
        wait_until(
            lambda: send(f"{self.url}/v1/secret/config", "GET", None, {"X-Vault-Token": "root"})[0] == 200,
            "Vault is up",
        )
        self.call("POST", "sys/mounts/transit", type="transit")
        self.call("POST", f"transit/keys/{self.key}")
        self.grant()
        token = self.call("POST", "auth/token/create", policies=["berth"])["auth"]["client_token"]
        self.settings = [f"credential.vault_url={self.url}", f"credential.vault_token={token}"]

    def call(self, method, path, **body):
        status, answer = send(f"{self.url}/v1/{path}", method, json.dumps(body).encode(), {"X-Vault-Token": "root"})
        assert status in (200, 204, 404), answer
        return json.loads(answer or "{}")

    def values(self):
        names = self.call("GET", "secret/metadata/berth/org_default?list=true").get("data", {}).get("keys", [])
        found = [self.call("GET", f"secret/data/berth/org_default/{name}").get("data") for name in names]
        return sorted(secret["data"]["value"] for secret in found if secret)

    def revoke(self):
        self.call("PUT", "sys/policies/acl/berth", policy=self.VALUES)

    def grant(self):
        self.call("PUT", "sys/policies/acl/berth", policy=f"{self.VALUES}\n{self.KEYS}")

    def rotate(self):
        self.call("POST", f"transit/keys/{self.key}/rotate")

    def retire_old_versions(self):
        self.call("POST", f"transit/keys/{self.key}/config", min_decryption_version=2)


class Checker(BaseHTTPRequestHandler):
    """Holds each request to AWS's own model of the API and to its signer, which moto does not, and passes it on."""

    def log_message(self, *_):
        pass

    def check(self, body):
        aws, authorization = self.server.aws, self.headers["Authorization"]
        prefix, action = self.headers["X-Amz-Target"].split(".")
        (model,) = [
            c.meta.service_model for c in aws.clients if c.meta.service_model.metadata["targetPrefix"] == prefix
        ]
        assert self.headers["Content-Type"] == f"application/x-amz-json-{model.metadata['jsonVersion']}"
        botocore.validate.validate_parameters(json.loads(body), model.operation_model(action).input_shape)
        signed = authorization.partition("SignedHeaders=")[2].partition(",")[0].split(";")
        request = botocore.awsrequest.AWSRequest(
            "POST", aws.url + self.path, {n: self.headers[n] for n in signed}, body
        )
        request.context["timestamp"] = self.headers["X-Amz-Date"]
        signer = botocore.auth.SigV4Auth(
            botocore.credentials.Credentials(ACCESS_KEY, SECRET_KEY), model.signing_name, REGION
        )
        signature = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
        assert "x-amz-target" in signed
        assert authorization.endswith(f"Signature={signature}")
        aws.actions.add(action)

    def do_POST(self):
        aws, body = self.server.aws, self.rfile.read(int(self.headers["Content-Length"]))
        try:
            self.check(body)
        except Exception as fault:
            aws.faults.append(repr(fault))
        status, answer = (400, json.dumps({"__type": aws.refusal}).encode())
        if not aws.refusal:
            status, answer = send(aws.moto, "POST", body, dict(self.headers))
        self.send_response(status)
        self.send_header("Content-Length", len(answer))
        self.end_headers()
        self.wfile.write(answer)


class Aws(Server):
    provider = "aws_kms"

    def __init__(self, directory):
        super().__init__()
        port = free_port()
        self.moto, self.refusal, self.faults, self.actions = f"http://127.0.0.1:{port}", None, [], set()
        self.start([sys.executable, "-m", "moto.server", "-p", str(port)], {"HOME": str(directory)})
        wait_until(lambda: send(f"{self.moto}/moto-api/", "GET")[0], "moto is up")
        session = boto3.Session(ACCESS_KEY, SECRET_KEY, region_name=REGION)
        direct = {"endpoint_url": self.moto, "config": boto3.session.Config(proxies={})}
        self.kms, self.secrets = self.clients = [session.client(name, **direct) for name in ["kms", "secretsmanager"]]
        self.key = self.kms.create_key()["KeyMetadata"]["Arn"]
        front = self.enter_context(HTTPServer(("127.0.0.1", 0), Checker))
        front.aws, self.url = self, f"http://127.0.0.1:{front.server_port}"
        threading.Thread(target=front.serve_forever, daemon=True).start()
        self.callback(front.shutdown)
        given = {"endpoint": self.url, "region": REGION, "access_key": ACCESS_KEY, "secret_key": SECRET_KEY}
        self.settings = [f"credential.aws_{key}={value}" for key, value in given.items()]

    def values(self):
        with contextlib.suppress(self.secrets.exceptions.ResourceNotFoundException):
            listed = self.secrets.list_secrets()["SecretList"]
            return sorted(self.secrets.get_secret_value(SecretId=secret["Name"])["SecretString"] for secret in listed)

    def revoke(self):
        self.kms.disable_key(KeyId=self.key)

    def grant(self):
        self.refusal = None
        self.kms.enable_key(KeyId=self.key)
