"""Snapshots, fork, rollback, suspend and wake. An operation ends once the guest has answered its first request."""

import os
import shutil
import subprocess
from pathlib import Path

from harness import BUILD, Floor, Stack, running
from results import at_most, median, report, report_latency, timed

SAMPLES = 20
LARGE_SAMPLES = 7
NEW_BYTES = 256 << 20


def _restore(stack: Stack, floor: Floor) -> float:
    stack.wait_until_quiet()
    took = floor.restore_once()
    stack.wait_until_quiet()
    return took


def _dirty(stack: Stack, sandbox: str) -> None:
    stack.exec(sandbox, "dd", "if=/dev/urandom", "of=/dev/shm/dirt", "bs=1M", "count=8", "conv=notrunc")


def freeze() -> None:
    with running() as (stack, floor):
        sandboxes = {mib: stack.create(memory_mib=mib)[0] for mib in [512, 4096]}
        frozen: dict[int, list[float]] = {mib: [] for mib in sandboxes}
        restores = []
        for _ in range(SAMPLES):
            for mib, sandbox in sandboxes.items():
                _dirty(stack, sandbox)
                restores.append(_restore(stack, floor))
                result = stack.operate(sandbox, "snapshot", durable=False)
                frozen[mib].append(result["frozen_us"] / 1000)
                stack.call("DELETE", f"/v1/snapshots/{result['snapshot_id']}")
        report_latency("Frozen for a full snapshot, 8 MiB dirty", frozen[512], restores, {50: 1, 90: 1})
        report_latency("The same in a 4 GiB guest, against the 512 MiB one", frozen[4096], frozen[512], {50: 1.5})


def fork_and_rollback() -> None:
    with running() as (stack, floor):
        parent, _ = stack.create()
        _dirty(stack, parent)
        for count, samples, target in [(1, SAMPLES, 2), (20, LARGE_SAMPLES, 20)]:
            forks, restores = [], []
            for _ in range(samples):
                restores.append(_restore(stack, floor))
                took, result = stack.timed_from_pool(lambda count=count: stack.operate(parent, "fork", count=count))
                forks.append(took)
                if len(result["sandbox_ids"]) != count:
                    raise RuntimeError(f"a child failed: {result}")
                for child in result["sandbox_ids"]:
                    stack.call("DELETE", f"/v1/sandboxes/{child}")
            report_latency(f"Fork {count}", forks, restores, {50: target})

        rollbacks, restores = [], []
        for _ in range(SAMPLES):
            snapshot = stack.operate(parent, "snapshot", durable=False)["snapshot_id"]
            _dirty(stack, parent)
            restores.append(_restore(stack, floor))
            rollbacks.append(
                stack.timed_from_pool(lambda to=snapshot: stack.operate(parent, "rollback", snapshot_id=to))[0]
            )
            stack.call("DELETE", f"/v1/snapshots/{snapshot}")
        report_latency("Roll back", rollbacks, restores, {50: 3})


def _pipe(arguments: list[str], source: Path, target: Path, durable: bool) -> None:
    with source.open("rb") as stdin, target.open("wb") as stdout:
        subprocess.run(["zstd", "--quiet", *arguments], stdin=stdin, stdout=stdout, check=True)
        if durable:
            os.fsync(stdout.fileno())


def _evict(path: Path) -> None:
    """Out of the host's page cache."""
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _fill(stack: Stack, sandbox: str, data: bytes) -> None:
    stack.connection.request("PUT", f"{sandbox}/files?path=/dev/shm/data", data, stack.headers)
    if b'"size_bytes":%d' % len(data) not in (answer := stack.connection.getresponse().read()):
        raise RuntimeError(answer)


def _suspend_mib(stack: Stack, sandbox: str) -> float:
    """What its suspend adds to the store."""
    snapshot = stack.operate(sandbox, "suspend")["snapshot_id"]
    return sum(path.stat().st_size for path in stack.directory.glob(f"objects/snapshots/{snapshot}/*")) / (1 << 20)


def _suspend_and_wake(stack: Stack, kind: str, data: bytes) -> None:
    plain, packed = stack.directory.parent / "plain", stack.directory / "objects/piped"
    unpacked = stack.directory / "pool/piped"
    plain.write_bytes(data)
    times: dict[str, list[float]] = {name: [] for name in ["suspend", "wake", "to", "from"]}

    def sample(name: str, action: object, *arguments: object) -> None:
        assert callable(action)
        os.sync()
        stack.wait_until_quiet()
        times[name].append(timed(action, *arguments)[0])

    for _ in range(LARGE_SAMPLES):
        sandbox, _ = stack.create(memory_mib=1024)
        _fill(stack, sandbox, data)
        sample("to", _pipe, [], plain, packed, True)
        sample("suspend", stack.operate, sandbox, "suspend")
        for copy in stack.directory.glob("pool/images/snap_*"):
            shutil.rmtree(copy, ignore_errors=True)
        for stored in [packed, *stack.directory.glob("objects/snapshots/*/data")]:
            _evict(stored)
        sample("from", _pipe, ["--decompress"], packed, unpacked, False)
        unpacked.unlink()
        packed.unlink()
        sample("wake", stack.operate, sandbox, "wake")
        stack.call("DELETE", sandbox)
    report_latency(f"Suspend, 256 MiB of {kind}, against zstd", times["suspend"], times["to"], {50: 2})
    report_latency(f"Cold wake, 256 MiB of {kind}, against zstd", times["wake"], times["from"], {50: 2})


def suspend_and_wake() -> None:
    with running() as (stack, _):
        # Each size's base is uploaded once, with its first snapshot.
        stack.operate(stack.create(memory_mib=1024)[0], "suspend")
        sizes: list[float] = []
        for _ in range(LARGE_SAMPLES):
            sandbox, _ = stack.create()
            stack.exec(sandbox, "echo", "hello")
            sizes.append(_suspend_mib(stack, sandbox))
        most = max(sizes)
        report("Stored for a sandbox that ran one `echo`, most", f"{most:.1f} MiB", target=at_most(8, most, " MiB"))

        with (BUILD / "guest/base.ext4").open("rb") as disk:
            blocks = [block for block in iter(lambda: disk.read(4096), b"") if any(block[:64])]
        _suspend_and_wake(stack, "programs", b"".join(blocks).ljust(NEW_BYTES, b"x")[:NEW_BYTES])
        _suspend_and_wake(stack, "random bytes", os.urandom(NEW_BYTES))


def suspend_again() -> None:
    with running() as (stack, _):
        firsts, seconds = [], []
        for sample in range(LARGE_SAMPLES):
            sandbox, _pooled = stack.create(memory_mib=1024)
            _fill(stack, sandbox, os.urandom(NEW_BYTES))
            firsts.append(_suspend_mib(stack, sandbox))
            change = ["if=/dev/urandom", "of=/dev/shm/data", "bs=1M", "count=1", f"seek={sample * 37}", "conv=notrunc"]
            stack.exec(sandbox, "dd", *change)
            seconds.append(_suspend_mib(stack, sandbox))
            stack.call("DELETE", sandbox)
        most, first = max(seconds), median(firsts)
        measure = "Uploaded by a second suspend, 1 of 256 MiB changed, against the first, most"
        report(measure, f"{most:.1f} MiB", f"{first:.1f} MiB", f"{most / first:.2f}", at_most(0.1, most / first))
