"""Runs in a guest. Makes the connections that stdin describes, and prints what came back on each."""

import json
import socket
import ssl
import sys

context = ssl.create_default_context()
context.check_hostname = False


def talk(to, port, send="", tls=False, sni=None, finish=False):
    received = b""
    try:
        sock = socket.create_connection((to, port), timeout=60)
        sock = context.wrap_socket(sock, server_hostname=sni) if tls or sni else sock
        sock.sendall(send.encode("latin-1"))
        if finish:
            sock.shutdown(socket.SHUT_WR)
        while data := sock.recv(65536):
            received += data
    except TimeoutError:
        return "timed out"
    except OSError:
        pass
    return received.decode("latin-1")


print(json.dumps([talk(**case) for case in json.load(sys.stdin)]))
