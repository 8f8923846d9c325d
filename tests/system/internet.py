"""A small internet for the gateway: a name server, origins and a proxy, in a network namespace of their own."""

import contextlib
import ctypes
import hashlib
import json
import os
import socket
import socketserver
import ssl
import struct
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import h2.config
import h2.connection
import h2.events
import h2.exceptions
from api import wait_until

# All from the ranges that are set aside for documentation.
HOST, RESOLVER, ORIGIN, SECOND = "198.51.100.1", "198.51.100.53", "203.0.113.10", "203.0.113.20"
ONLY_IPV6 = "2001:db8::10"
NAMES = {"host.example.com": HOST, "second.example.com": SECOND, "six.example.com": ONLY_IPV6}
CERTIFIED = f"DNS:*.example.com,DNS:*.example.org,DNS:*.a.example.org,DNS:badexample.org,DNS:*.docker.io,IP:{ORIGIN}"
RAW_PORT, PROXY_PORT, H2C_PORT, OTHER_PORT = 2222, 3128, 50051, 8080


def pattern(size):
    return (hashlib.sha256(b"pattern").digest() * 31 + b"\r\n0\r\n\r\n" * 3) * (size // 1013 + 1)


def run(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


class Server(socketserver.ThreadingTCPServer):
    daemon_threads, block_on_close, allow_reuse_address, request_queue_size = True, False, True, 256
    address_family = socket.AF_INET6

    def handle_error(self, *_):
        """Tests break connections on purpose."""


class NameServer(socketserver.BaseRequestHandler):
    def answer(self, query, size_max):
        end = query.index(b"\0", 12)
        labels, at = [], 12
        while at < end:
            labels.append(query[at + 1 : at + 1 + query[at]].decode())
            at += query[at] + 1
        name, kind = ".".join(labels), struct.unpack_from("!H", query, end + 1)[0]
        self.server.internet.lookups.append(name)
        address = None if name.startswith("missing.") else NAMES.get(name, ORIGIN)
        records = []
        if address and kind == (28 if ":" in address else 1):
            records = [socket.inet_pton(socket.AF_INET6 if ":" in address else socket.AF_INET, address)]
        records = self.server.internet.records.get((name, kind), records)
        body = b"".join(struct.pack("!HHHIH", 0xC00C, kind, 1, 0, len(record)) + record for record in records)
        fits = end + 5 + len(body) <= size_max
        flags = 0x8183 if not address else 0x8180 if fits else 0x8380
        return (
            query[:2] + struct.pack("!HHHHH", flags, 1, len(records) * fits, 0, 0) + query[12 : end + 5] + body * fits
        )

    def handle(self):
        if isinstance(self.request, tuple):
            query, sock = self.request
            sock.sendto(self.answer(query, 512), self.client_address)
            return
        while size := int.from_bytes(self.request.recv(2, socket.MSG_WAITALL)):
            answer = self.answer(self.request.recv(size, socket.MSG_WAITALL), 65535)
            self.request.sendall(len(answer).to_bytes(2) + answer)


class Origin(BaseHTTPRequestHandler):
    """Describes each request back to its sender, apart from a few paths."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def read_body(self):
        if not self.headers["Transfer-Encoding"]:
            return self.rfile.read(int(self.headers["Content-Length"] or 0)), []
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        return body, [line.decode().strip() for line in iter(self.rfile.readline, b"\r\n")]

    def answer(self, body, status=200, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def serve(self):
        internet = self.server.internet
        self.body, trailers = self.read_body()
        seen = {"method": self.command, "path": self.path, "headers": self.headers.items(), "trailers": trailers}
        seen |= {"at": self.connection.getsockname()[0].removeprefix("::ffff:"), "size": len(self.body)}
        seen |= {"sha256": hashlib.sha256(self.body).hexdigest(), "host": self.headers["Host"]}
        seen |= {"body": self.body[:4096].decode(errors="replace")}
        internet.requests.append(seen)
        _, first, rest = (self.path.partition("?")[0] + "/").split("/", 2)
        if self.path in internet.canned:
            status, headers, body = internet.canned[self.path]
            self.answer(body, status, **{name.title(): value for name, value in headers.items()})
        elif first in internet.routes:
            internet.routes[first](self)
        elif first == "bytes":
            self.answer(pattern(int(rest[:-1]))[: int(rest[:-1])])
        elif first == "files":
            path = internet.files / rest
            found = path / "index.html" if path.is_dir() else path
            self.answer(found.read_bytes(), Content_Type="text/html") if found.exists() else self.answer(b"", 404)
        elif first == "events":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nb\r\ndata: one\n\n\r\n")
            internet.go.wait(120)
            self.wfile.write(b"b\r\ndata: two\n\n\r\n0\r\nX-Sum: 3\r\n\r\n")
        elif first == "unframed":
            self.wfile.write(b"HTTP/1.1 103 Hint\r\nLink: </a>\r\n\r\nHTTP/1.1 200 Fine\r\n\r\nuntil the end")
            self.close_connection = True
        elif first == "switch":
            self.wfile.write(b"HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n\x81\x02hi")
            while data := self.rfile.read1(65536):
                self.wfile.write(data)
        else:
            self.answer(json.dumps(seen).encode())

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = do_TRACE = serve


def serve_http2(sock, internet):
    """Echoes a request's body as it arrives, as a gRPC stream would, and ends with trailers."""
    session = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False, header_encoding="utf-8"))
    session.initiate_connection()
    owed, ended = {}, set()
    while True:
        sock.sendall(session.data_to_send())
        if not (data := sock.recv(65536)):
            return
        for event in session.receive_data(data):
            if isinstance(event, h2.events.RequestReceived):
                headers = dict(event.headers)
                internet.requests.append(
                    {"host": headers[":authority"], "path": headers[":path"], "headers": event.headers}
                )
                size = int(headers[":path"].split("/")[2]) if headers[":path"].startswith("/bytes/") else 0
                owed[event.stream_id] = bytearray(pattern(size)[:size])
                if headers[":path"] == "/mirror":
                    owed[event.stream_id] += json.dumps(headers).encode()
                seen = [("x-seen", headers.get("authorization", "")), ("content-type", "text/plain")]
                status, more, body = internet.canned.get(headers[":path"], (200, {}, b""))
                owed[event.stream_id] += body
                with contextlib.suppress(h2.exceptions.StreamClosedError):
                    session.send_headers(event.stream_id, [(":status", str(status)), *seen, *more.items()])
            elif isinstance(event, h2.events.DataReceived):
                owed[event.stream_id] += event.data
                session.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
            elif isinstance(event, h2.events.StreamEnded):
                ended.add(event.stream_id)
            elif isinstance(event, h2.events.StreamReset):
                internet.resets.append(event.error_code)
                owed.pop(event.stream_id, None)
        for stream, rest in list(owed.items()):
            while size := min(len(rest), session.local_flow_control_window(stream), session.max_outbound_frame_size):
                session.send_data(stream, bytes(rest[:size]))
                del rest[:size]
            if stream in ended and not rest:
                session.send_headers(stream, [("grpc-status", "0")], end_stream=True)
                del owed[stream]


def splice(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


class Internet:
    def __init__(self, directory):
        self.dir, self.files, self.routes = Path(directory), Path(directory) / "files", {}
        self.files.mkdir(parents=True)
        self.lookups, self.requests, self.resets, self.tunnels, self.raw_peers = [], [], [], [], []
        # Lists of RDATA by name and type; and status, headers and body by path, for HTTP/1 and HTTP/2.
        self.records, self.canned = {}, {}
        self.go, self.cleanup = threading.Event(), contextlib.ExitStack()
        self.ca = self.dir / "ca.pem"
        self.settings = [f"gateway.resolver={RESOLVER}:53", f"gateway.upstream_ca={self.ca}"]

    def forget(self):
        for seen in self.lookups, self.requests, self.resets, self.tunnels, self.raw_peers, self.records, self.canned:
            seen.clear()
        self.go.clear()

    def hosts(self):
        return [request["host"] for request in self.requests]

    def certify(self, name, *options):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc", "-keyout", f"{name}.key"]
        run("openssl", "req", "-x509", *key, "-subj", f"/CN=test {name}", "-out", f"{name}.pem", *options, cwd=self.dir)

    def context(self, name, protocols):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.dir / f"{name}.pem", self.dir / f"{name}.key")
        context.set_alpn_protocols(protocols)
        return context

    def inside(self, make):
        """Sockets stay in the namespace of the thread that made them."""

        def enter_and_make():
            with open(f"/proc/{self.holder.pid}/ns/net") as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
            return make()

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(enter_and_make).result()

    def serve(self, make):
        server = self.inside(make)
        server.internet = self
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        self.cleanup.callback(server.server_close)
        self.cleanup.callback(server.shutdown)

    def serve_tls(self, sock, client, server):
        with self.tls.wrap_socket(sock, server_side=True) as secure:
            serve_http2(secure, self) if secure.selected_alpn_protocol() == "h2" else Origin(secure, client, server)

    def serve_raw(self, sock, *_):
        """Speaks first, echoes, and has a last word after the client has finished."""
        self.raw_peers.append(sock.getsockname()[0].removeprefix("::ffff:"))
        sock.sendall(b"welcome\n")
        while data := sock.recv(65536):
            sock.sendall(data)
        sock.sendall(b"bye\n")

    def serve_proxy(self, sock, *_):
        head = b""
        while not head.endswith(b"\r\n\r\n") and (byte := sock.recv(1)):
            head += byte
        self.tunnels.append(head.decode())
        host, port = head.split()[1].decode().split(":")
        if host == "blocked.example.com":
            return sock.sendall(b"HTTP/1.1 403 Forbidden\r\n\r\n")
        with self.inside(lambda: socket.create_connection((ORIGIN, int(port)))) as upstream:
            # With the server's first words in the same segment.
            sock.sendall(b"HTTP/1.1 200 OK\r\n\r\n" + (upstream.recv(8) if int(port) == RAW_PORT else b""))
            threading.Thread(target=splice, args=[sock, upstream], daemon=True).start()
            splice(upstream, sock)

    def wire(self):
        self.holder = subprocess.Popen(["unshare", "--net", "sleep", "infinity"])
        self.cleanup.callback(self.holder.wait)
        self.cleanup.callback(self.holder.kill)
        there = f"/proc/{self.holder.pid}/ns/net"
        wait_until(lambda: os.readlink(there) != os.readlink("/proc/self/ns/net"), "the namespace exists")
        near = [f"link add near type veth peer name far netns {self.holder.pid}", f"addr add {HOST}/24 dev near"]
        near += ["addr add 2001:db8::1/64 dev near nodad", "link set near up", "route add 203.0.113.0/24 dev near"]
        far = [f"addr add {address}/24 dev far" for address in [RESOLVER, ORIGIN, SECOND]]
        far += [f"addr add {ONLY_IPV6}/64 dev far nodad", "link set far up", "link set lo up"]
        run("ip", "-batch", "-", input="\n".join(near))
        self.cleanup.callback(run, "ip", "link", "del", "near")
        run("nsenter", f"--net={there}", "ip", "-batch", "-", input="\n".join(far))

    def __enter__(self):
        self.wire()
        self.certify("ca")
        names = ["-addext", f"subjectAltName={CERTIFIED}", "-addext", "basicConstraints=CA:FALSE"]
        self.certify("origin", "-CA", "ca.pem", "-CAkey", "ca.key", *names)
        self.certify("stranger", *names)
        self.tls = self.context("origin", ["http/1.1"])
        chosen = {
            "h2.example.com": self.context("origin", ["h2"]),
            "untrusted.example.com": self.context("stranger", []),
        }
        self.tls.sni_callback = lambda sock, name, default: setattr(sock, "context", chosen.get(name, default))
        handlers = {80: Origin, OTHER_PORT: Origin, 443: self.serve_tls, RAW_PORT: self.serve_raw}
        handlers |= {H2C_PORT: lambda sock, *_: serve_http2(sock, self), PROXY_PORT: self.serve_proxy, 53: NameServer}
        for port, handler in handlers.items():
            self.serve(lambda port=port, handler=handler: Server(("::", port), handler))
        self.serve(lambda: socketserver.UDPServer((RESOLVER, 53), NameServer))
        return self

    def __exit__(self, *_):
        self.go.set()
        self.cleanup.close()
