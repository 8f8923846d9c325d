"""A real S3 server, behind a proxy through which a test can watch and break each request."""

import contextlib
import http.client
import re
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from api import wait_until
from stack import ROOT

MINIO = ROOT / "build/minio/bin/minio"
BUCKET, ACCESS_KEY, SECRET_KEY = "berth", "tests", "a secret/with+signs"


def stage_of(method, path):
    """Which step of a transfer a request is."""
    kind = "manifest" if "/manifest" in path else "data"
    if "uploads=" in path:
        return "list" if method == "GET" else "begin"
    if "uploadId=" in path:
        return {"PUT": "part", "POST": "complete", "DELETE": "abort"}[method]
    return f"{method.lower()} {kind if '/snapshots/' in path else 'template'}"


class Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def relay(self):
        s3, stage = self.server.s3, stage_of(self.command, self.path)
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        s3.seen.append(stage)
        status, headers, answer = s3.before(stage), [("Content-Length", "0")], b""
        if not status:
            with contextlib.closing(http.client.HTTPConnection(s3.address, timeout=60)) as upstream:
                wanted = {name: value for name, value in self.headers.items() if name != "Expect"}
                upstream.request(self.command, self.path, body, wanted)
                response = upstream.getresponse()
                status, answer = response.status, response.read()
                length = response.headers["Content-Length"] if self.command == "HEAD" else len(answer)
                headers = [("Content-Length", length or 0), ("ETag", response.headers["ETag"] or "")]
            if s3.after(stage):
                self.close_connection = True
                return
        self.send_response(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay


class Proxy(ThreadingHTTPServer):
    def handle_error(self, *_):
        """Clients are killed in the middle of their requests."""


class S3:
    """`before` may return a status to answer with instead; `after` may return true to lose the answer."""

    def __init__(self, directory):
        self.data, self.seen = directory / "data", []
        self.mend()

    def mend(self):
        self.before = self.after = lambda _: None

    def __enter__(self):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.address = f"127.0.0.1:{probe.getsockname()[1]}"
        env = {"MINIO_ROOT_USER": ACCESS_KEY, "MINIO_ROOT_PASSWORD": SECRET_KEY, "HOME": str(self.data.parent)}
        env |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
        self.process = subprocess.Popen([MINIO, "server", "--quiet", f"--address={self.address}", self.data], env=env)
        try:
            wait_until(lambda: self.curl("PUT", "").returncode == 0, "MinIO has made the bucket")
        except BaseException:
            self.process.kill()
            raise
        self.proxy = Proxy(("127.0.0.1", 0), Relay)
        self.proxy.s3 = self
        threading.Thread(target=self.proxy.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.proxy.shutdown()
        self.proxy.server_close()
        self.process.kill()
        self.process.wait()

    def settings(self):
        return [
            f"volume.store=s3://{BUCKET}/a/prefix",
            f"volume.s3_endpoint=http://127.0.0.1:{self.proxy.server_port}",
            f"volume.s3_access_key={ACCESS_KEY}",
            f"volume.s3_secret_key={SECRET_KEY}",
        ]

    def curl(self, method, rest):
        signed = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{ACCESS_KEY}:{SECRET_KEY}"]
        signed += ["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD", "--noproxy", "*"]
        command = ["curl", "--silent", "--fail", "--request", method, *signed, f"http://{self.address}/{BUCKET}{rest}"]
        return subprocess.run(command, capture_output=True, text=True)

    def assume_role(self):
        """Temporary keys, which work only with their token."""
        signed = ["--aws-sigv4", "aws:amz:us-east-1:sts", "--user", f"{ACCESS_KEY}:{SECRET_KEY}", "--noproxy", "*"]
        command = [
            "curl",
            "--silent",
            *signed,
            "--data",
            "Action=AssumeRole&Version=2011-06-15",
            f"http://{self.address}/",
        ]
        keys = dict(
            re.findall(
                r"<(AccessKeyId|SecretAccessKey|SessionToken)>([^<]+)", subprocess.check_output(command, text=True)
            )
        )
        return {"Token": keys.pop("SessionToken"), **keys}

    def snapshot_ids(self):
        listing = self.curl("GET", "?list-type=2&prefix=a%2Fprefix%2Fsnapshots%2F")
        assert listing.returncode == 0
        return set(re.findall(r"/snapshots/(snap_\w+)/", listing.stdout))

    def unfinished_uploads(self):
        return list(self.data.glob(".minio.sys/multipart/*/*"))
