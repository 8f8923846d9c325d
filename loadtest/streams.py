"""Bulk data. The baseline is the same request to guestd, straight down the channel of a bare VMM."""

import base64
import hashlib
import http.client
import json
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import Stack, running
from results import at_most, report, report_rate, timed

MIB = 1 << 20
SAMPLE_MIB = 128
SAMPLES = 11


def _upload(stack: Stack, sandbox: str, mib: int) -> None:
    block = b"x" * MIB
    headers = {**stack.headers, "Content-Length": str(mib * MIB)}
    stack.connection.request("PUT", f"{sandbox}/files?path=/data", (block for _ in range(mib)), headers)
    if json.load(stack.connection.getresponse())["size_bytes"] != mib * MIB:
        raise RuntimeError("the upload is not whole")


def _pieces(connection: http.client.HTTPConnection, stack: Stack, path: str) -> Iterator[bytes]:
    connection.request("GET", path, headers=stack.headers)
    response = connection.getresponse()
    while piece := response.read(MIB):
        yield piece


def _download(stack: Stack, sandbox: str, mib: int) -> None:
    if sum(map(len, _pieces(stack.connection, stack, f"{sandbox}/files?path=/data"))) != mib * MIB:
        raise RuntimeError("the download is not whole")


def _start(connection: http.client.HTTPConnection, stack: Stack, sandbox: str, *command: str) -> str:
    connection.request("POST", f"{sandbox}/commands", json.dumps({"command": command}).encode(), stack.headers)
    return str(json.load(connection.getresponse())["attach"]["events_url"])


def _follow(stack: Stack, sandbox: str, mib: int) -> None:
    """Drops the events undecoded, as the baseline drops its messages; the last id says that all came."""
    url = _start(stack.connection, stack, sandbox, "head", "-c", f"{mib}M", "/dev/zero")
    tail = b""
    for piece in _pieces(stack.connection, stack, url):
        tail = tail[-200000:] + piece
    if b"id: %d\n" % (mib * MIB) not in tail or b'"output_truncated":false' not in tail:
        raise RuntimeError("the output is not whole")


def throughput() -> None:
    cases: list[tuple[str, Callable[[Stack, str, int], None], str]] = [
        ("File upload", _upload, f"write /data {SAMPLE_MIB}"),
        ("File download", _download, "read /data"),
        ("Command output over SSE", _follow, f"exec head -c {SAMPLE_MIB}M /dev/zero"),
    ]
    with running() as (stack, floor):
        sandbox, _ = stack.create()
        floor.order("restore")
        for name, action, order in cases:
            ours, bare = [], []
            for _ in range(SAMPLES):
                stack.wait_until_quiet()
                bare.append(SAMPLE_MIB * 1000 / floor.order(order))
                stack.wait_until_quiet()
                ours.append(SAMPLE_MIB * 1000 / timed(action, stack, sandbox, SAMPLE_MIB)[0])
            report_rate(name, ours, bare, "MiB/s", 0.8)


def memory() -> None:
    with running() as (stack, _):
        sandbox = stack.create()[0]
        stack.wait_until_quiet()
        for pid in stack.pids().values():
            Path(f"/proc/{pid}/clear_refs").write_text("5")  # resets the peak
        before = stack.memory_mib("VmRSS")
        _upload(stack, sandbox, 1024)
        _download(stack, sandbox, 1024)
        for name, peak in stack.memory_mib("VmHWM").items():
            grown = peak - before[name]
            report(f"Peak growth, 1 GiB up and down: {name}", f"{grown:.1f} MiB", target=at_most(16, grown, " MiB"))


def concurrency() -> None:
    lines = 150000
    expected = hashlib.sha256(b"".join(b"%d\n" % number for number in range(1, lines + 1))).digest()

    def attach(sandbox: str) -> http.client.HTTPResponse:
        connection = stack.connect()
        script = f"until [ -e /go ]; do sleep 2; done; exec seq {lines}"
        connection.request("GET", _start(connection, stack, sandbox, "sh", "-c", script), headers=stack.headers)
        return connection.getresponse()

    def is_whole(stream: http.client.HTTPResponse) -> bool:
        events = [json.loads(line[6:]) for line in stream.read().splitlines() if line.startswith(b"data: ")]
        output = b"".join(base64.b64decode(event.get("data_base64", "")) for event in events)
        return hashlib.sha256(output).digest() == expected and events[-2].get("exit_code") == 0

    with running() as (stack, _), ThreadPoolExecutor(200) as pool:
        sandboxes = [stack.create()[0] for _ in range(10)]
        # All are attached before any has output.
        results = pool.map(is_whole, list(pool.map(attach, sandboxes * 20)))
        stack.connection = stack.connect()
        for sandbox in sandboxes:
            stack.exec(sandbox, "touch", "/go")
        whole = sum(results)
        report("Streams of 1 MB at once, over 10 sandboxes", f"{whole} of 200 whole", target="all")
