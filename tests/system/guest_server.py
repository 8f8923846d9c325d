"""Runs inside a sandbox for test_ports.py: HTTP on IPv4's loopback, and a TCP echo on IPv6's."""

import base64
import hashlib
import json
import socket
import socketserver
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

release = threading.Event()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        pieces = []
        while size := int(self.rfile.readline(), 16):
            pieces.append(self.rfile.read(size + 2)[:-2])
        return b"".join(pieces)

    def websocket(self):
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        accept = base64.b64encode(hashlib.sha1(key.encode()).digest())
        head = b"HTTP/1.1 101 Go\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: %s\r\n\r\n"
        self.wfile.write(head % accept + b"\x81\x05hello")
        while header := self.rfile.read(6):
            text = bytes(byte ^ header[2 + i % 4] for i, byte in enumerate(self.rfile.read(header[1] & 127)))
            self.wfile.write(bytes([header[0], len(text)]) + text)
            if header[0] == 0x88:
                break

    def serve(self):
        self.close_connection = True
        body = self.body()
        if self.path == "/raw":
            self.wfile.write(body)
        elif self.path == "/ws":
            self.websocket()
        elif self.path == "/events":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
            self.wfile.write(b'event: first\ndata: {"type": "first"}\n\n')
            release.wait()
            self.wfile.write(b'event: second\ndata: {"type": "second"}\n\n')
        else:
            release.set()
            seen = {"method": self.command, "path": self.path, "headers": dict(self.headers)}
            text = json.dumps({**seen, "sha256": hashlib.sha256(body).hexdigest()}).encode()
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(text), text))

    do_GET = do_HEAD = do_POST = do_PATCH = do_PROPFIND = serve


class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        while data := self.request.recv(65536):
            self.request.sendall(data)
        self.request.sendall(b"bye")


class EchoServer(socketserver.ThreadingTCPServer):
    address_family = socket.AF_INET6


if __name__ == "__main__":
    servers = [ThreadingHTTPServer(("127.0.0.1", 8000), Handler), EchoServer(("::1", 7000), Echo)]
    for server in servers:
        threading.Thread(target=server.serve_forever).start()
    print("listening", flush=True)
