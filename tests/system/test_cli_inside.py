"""berth cp, shell, ps and stats."""

import contextlib
import fcntl
import http.server
import json
import os
import select
import struct
import tarfile
import termios
import threading

import pytest
from stack import berth
from test_files import archive_of, entry


def tree_of(root):
    def describe(path):
        return os.readlink(path) if path.is_symlink() else path.is_file() and (path.read_bytes(), path.stat().st_mode)

    return {path.relative_to(root): describe(path) for path in root.rglob("*")}


def test_cp_copies_files_and_directories_both_ways(stack, sandbox, scratch):
    def cp(*arguments, **options):
        result = stack.berth("cp", *arguments, cwd=scratch, umask=0o022, **options)
        assert (result.returncode, result.err) == (0, "")
        return result.stdout

    (scratch / "src/sub/empty").mkdir(parents=True)
    (scratch / "src/sub" / os.fsdecode(b"odd \xff\nname")).write_bytes(os.urandom(2 << 20))
    (scratch / "src/run").write_text("echo ran")
    (scratch / "src/run").chmod(0o755)
    (scratch / "src/link").symlink_to("sub/empty")
    box = sandbox.id

    cp("src", f"{box}:/tmp")
    cp("src", f"{box}:/tmp/renamed")
    cp("src/run", f"{box}:", "--user=user")
    cp("-", f"{box}:/tmp/piped", input=b"from stdin")
    assert sandbox.sh("/tmp/src/run; /tmp/renamed/run; stat -c %U /home/user/run") == "ran\nran\nuser\n"

    cp(f"{box}:/tmp/src", "back")
    cp(f"{box}:/tmp/renamed", "back2/")
    cp(f"{box}:/tmp/src/run", ".")
    assert tree_of(scratch / "back") == tree_of(scratch / "back2/renamed") == tree_of(scratch / "src")
    assert (scratch / "run").stat().st_mode & 0o777 == 0o755
    assert cp(f"{box}:/tmp/piped", "-") == b"from stdin"
    for arguments, cause in [
        ([f"{box}:/missing", "x"], "/missing"),
        (["missing", f"{box}:"], "missing"),
        (["a", "b"], "SANDBOX:PATH"),
    ]:
        result = stack.berth("cp", *arguments, cwd=scratch)
        assert (result.returncode, cause in result.err, (scratch / "x").exists()) == (1, True, False)


ESCAPES = {
    "parent": lambda outside: [entry("../outside/file", data=b"evil")],
    "deep parent": lambda outside: [entry("a/b/../../../outside/file", data=b"evil")],
    "absolute": lambda outside: [entry(f"{outside}/file", data=b"evil")],
    "absolute link": lambda outside: [
        entry("l", tarfile.SYMTYPE, linkname=str(outside)),
        entry("l/file", data=b"evil"),
    ],
    "relative link": lambda outside: [
        entry("l", tarfile.SYMTYPE, linkname=".."),
        entry("l/outside/new/x", data=b"evil"),
    ],
    "link as file": lambda outside: [entry("l", tarfile.SYMTYPE, linkname=f"{outside}/file"), entry("l", data=b"evil")],
    "link as directory": lambda outside: [
        entry("l", tarfile.SYMTYPE, linkname=str(outside)),
        entry("l", tarfile.DIRTYPE, mode=0),
    ],
    "hard link": lambda outside: [entry("l", tarfile.LNKTYPE, linkname="../outside/file"), entry("l", data=b"evil")],
    "device": lambda outside: [entry("null", tarfile.CHRTYPE, devmajor=1, devminor=3)],
}


@pytest.mark.parametrize("escape", ESCAPES)
def test_cp_writes_nothing_outside_its_target(scratch, escape):
    """A stand-in server gives the archive that a hostile guest could."""
    outside = scratch / "outside"
    outside.mkdir()
    (outside / "file").write_text("precious")
    before = (tree_of(outside), outside.stat().st_mode)
    archive = archive_of(entry("setuid", data=b"x", mode=0o6755), *ESCAPES[escape](outside))

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers["Content-Length"] or 0))
            body = archive if self.command == "GET" else json.dumps({"file_type": "directory"}).encode()
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))

        do_POST = do_GET

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        env = {"BERTH_URL": f"http://127.0.0.1:{server.server_port}", "BERTH_API_KEY": "any"}
        result = berth("cp", f"sbx_{'0' * 20}:/dir", scratch / "target", env=env)
        server.shutdown()
    assert result.returncode == (0 if escape == "link as file" else 1), result.err
    assert (tree_of(outside), outside.stat().st_mode) == before
    assert sorted(os.listdir(scratch)) == ["outside", "target"]
    assert (scratch / "target/setuid").stat().st_mode & 0o7000 == 0


class Terminal:
    def __init__(self):
        self.master, self.slave = os.openpty()
        self.resize(100, 30)

    def resize(self, cols, rows):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("HHHH", rows, cols, 0, 0))

    def expect(self, text, typing=b""):
        os.write(self.master, typing)
        seen = b""
        while text not in seen:
            assert select.select([self.master], [], [], 60)[0], seen
            seen += os.read(self.master, 4096)

    @contextlib.contextmanager
    def running(self, stack, *arguments):
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], self.slave)
        control = {"start_new_session": True, "preexec_fn": lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)}
        with stack.spawn(*arguments, **streams, **control) as client:
            try:
                yield client
            finally:
                client.kill()
                os.close(self.master)
                os.close(self.slave)


def test_shell_is_a_raw_terminal_that_resizes_and_is_restored(stack, sandbox):
    terminal = Terminal()
    modes = termios.tcgetattr(terminal.master)
    with terminal.running(stack, "shell", sandbox.id, "-u", "user") as client:
        terminal.expect(b"user@sbx-")
        terminal.expect(b"30 100", b"stty size\r")
        terminal.expect(b"armed", b"sh -c \"trap 'stty size' WINCH; echo arm''ed; while :; do sleep 0.1; done\"\r")
        terminal.resize(132, 50)
        terminal.expect(b"50 132")
        terminal.expect(b"user@sbx-", b"\x03")
        os.write(terminal.master, b"exit 6\r")
        assert (client.wait(60), termios.tcgetattr(terminal.master)) == (6, modes)
    assert stack.berth("shell", sandbox.id, input=b"echo $((6 * 7))\n").out == "42\n"


def test_ctrl_c_at_a_terminal_interrupts_the_command(stack, sandbox):
    terminal = Terminal()
    with terminal.running(stack, "exec", sandbox.id, "sed", "-u", "s/^/hello /") as client:
        terminal.expect(b"hello you", b"you\r")
        os.write(terminal.master, b"\x03")
        assert client.wait(60) == 130
    assert sandbox.exec("pgrep", "-x", "sed")["stdout"] == ""


def test_cp_shows_progress_on_a_terminal(stack, sandbox, scratch):
    (scratch / "file").write_bytes(bytes(5 << 20))
    terminal = Terminal()
    with terminal.running(stack, "cp", scratch / "file", f"{sandbox.id}:/tmp") as client:
        terminal.expect(b"5.0 MiB  100%")
        assert client.wait(60) == 0


def test_ps_and_stats(stack, sandbox):
    process = sandbox.start("sleep 100")
    assert stack.berth("ps", sandbox.id).out.split()[4::2] == [process.id, "root", "-c", "100"]
    assert "commands     1\n" in stack.berth("stats", sandbox.id).out
    assert json.loads(stack.berth("stats", sandbox.id, "--json").out)["cpu"]["vcpu"] == 1
