"""A real stack, made with `berth up` from the sanitized build."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

from api import EMULATED, PATIENCE, Api, wait_until

ROOT = Path(__file__).resolve().parents[2]
SANITIZED = ROOT / "build/sanitize"
# On an emulated host the sanitizers would be too slow.
BUILD = ROOT / "build" if EMULATED else SANITIZED
FIRECRACKER = os.environ.get("TEST_FIRECRACKER", "")
VMM = "firecracker" if FIRECRACKER else "qemu"
SERVICES = ["edge", "scheduler", "credential", "node", "volume", "gateway", "priv", "nats", "postgres"]
SANITIZER_REPORT = re.compile(r"Sanitizer|runtime error:|Assertion .* failed|Permissions Violation")
CLEAN_ENV = {name: value for name, value in os.environ.items() if not name.startswith(("BERTH_", "SUDO_"))}
# ASan holds on to freed memory, by default 256 MiB of it, which would hide whether a service's own use is flat.
CLEAN_ENV["ASAN_OPTIONS"] = "quarantine_size_mb=8"
# Most tests count VMs, and would be surprised by pools that follow demand.
CLEAN_ENV["BERTH_NODE_DEMAND_WINDOW_S"] = "0"
CLEAN_ENV |= {"BERTH_PRIV_VMM": "auto" if FIRECRACKER else "qemu", "BERTH_PRIV_FIRECRACKER": FIRECRACKER}


def berth(*arguments, env=None, build=BUILD, **options):
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    command = [build / "bin/berth", *arguments]
    result = subprocess.run(
        command, env={**CLEAN_ENV, **(env or {})}, capture_output=True, timeout=400 * PATIENCE, **options
    )
    result.out, result.err = result.stdout.decode(errors="replace"), result.stderr.decode(errors="replace")
    assert not SANITIZER_REPORT.search(result.err), result.err
    return result


def protoc(action, message, data):
    command = [
        "protoc",
        f"--{action}=berth.{message}",
        f"-I{ROOT}/schemas",
        "bus.proto",
        "credential.proto",
        "priv.proto",
    ]
    return subprocess.run(command, input=data, capture_output=True, check=True).stdout


def proc_status(pid):
    return dict(line.partition(":\t")[::2] for line in Path(f"/proc/{pid}/status").read_text().splitlines())


def all_pids():
    return [int(entry.name) for entry in Path("/proc").iterdir() if entry.name.isdigit()]


def read_if_there(path):
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""


class Stack:
    # What to trust, if its API has TLS.
    roots = None

    def __init__(self, directory, *settings, build=BUILD):
        self.dir, self.settings, self.build, self.env = Path(directory), settings, build, {}

    def berth(self, *arguments, **options):
        return berth(*arguments, env={**self.env, **options.pop("env", {})}, build=self.build, **options)

    def admin(self, verb, *arguments):
        return self.berth(verb, "--dir", self.dir, *arguments)

    def setting_options(self):
        """The options of `berth up` that leave it with `settings`, whatever else it remembers."""
        remembered = json.loads(read_if_there(self.dir / "settings.json") or "{}").get("options", {})
        stale = set(remembered) - {setting.partition("=")[0] for setting in self.settings} - {"edge.listen", "join"}
        return [*(f"--unset={key}" for key in sorted(stale)), *(f"--set={setting}" for setting in self.settings)]

    def up(self):
        return self.start("--listen=127.0.0.1:0", *self.setting_options())

    def start(self, *options, **how):
        """With only these options, and what it remembers."""
        result = self.berth("up", "--dir", self.dir, "--detach", *options, **how)
        assert result.returncode == 0, result.err + self.logs()
        self.progress = result.err
        self.env = dict(shlex.split(line)[1].split("=", 1) for line in self.admin("env").out.splitlines())
        self.api = Api(self.env["BERTH_URL"], self.env["BERTH_API_KEY"], self.roots)
        self.id = json.loads((self.dir / "stack.json").read_text())["id"]
        return self

    def __enter__(self):
        try:
            return self.up()
        except BaseException as failure:
            failure.add_note(self.logs())
            self.admin("down", "--purge")
            raise

    def __exit__(self, *_):
        """Stops the services first, so that what the sanitizers say at exit is read too."""
        self.stop_services()
        logs = self.logs()
        purge = self.admin("down", "--purge")
        assert purge.returncode == 0, purge.err
        found = SANITIZER_REPORT.search(logs)
        assert not found, logs[max(found.start() - 500, 0) : found.start() + 6000]

    def stop_services(self):
        """Its VMs run on."""
        if pid := self.status().get("pid"):
            os.kill(pid, signal.SIGTERM)
            wait_until(lambda: self.status()["state"] == "stopped", "the supervisor has stopped", 120)

    def logs(self):
        return "".join(f"\n== {path.name}\n{read_if_there(path)}" for path in self.dir.glob("log/*.log"))

    def status(self):
        return json.loads(self.admin("status", "--json").out)

    def service(self, name):
        return next(service for service in self.status()["services"] if service["name"] == name)

    def kill(self, name):
        """Sends SIGKILL, and returns once the supervisor has it running again."""
        pid = self.service(name)["pid"]
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: (s := self.service(name))["pid"] != pid and s["state"] == "running", f"{name} is back", 120)

    def signal(self, name, number):
        os.kill(self.service(name)["pid"], number)

    def memory_mib(self):
        """What the services that carry streams have allocated, with the sanitizer's share."""
        pids = {name: self.service(name)["pid"] for name in ["edge", "node", "nats"]}
        return {name: int(proc_status(pid)["RssAnon"].split()[0]) / 1024 for name, pid in pids.items()}

    def assert_memory_flat(self, before):
        grown = {name: round(mib - before[name]) for name, mib in self.memory_mib().items()}
        assert max(grown.values()) < 48, grown

    def spawn(self, *arguments, **options):
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        return subprocess.Popen([self.build / "bin/berth", *arguments], env={**CLEAN_ENV, **self.env}, **options)

    def cgroups(self):
        return [*Path("/sys/fs/cgroup").glob(self.id), *Path("/sys/fs/cgroup").glob(f"*/{self.id}")]

    def vmms(self):
        """Each jail's pid by VM id; None while it has no process."""
        jails = {path.name: read_if_there(path / "cgroup.procs").split() for path in self.cgroups()[0].glob("vm_*")}
        return {name: int(pids[0]) if pids else None for name, pids in jails.items()}

    def vm_of(self, sandbox):
        def holders():
            records = self.dir.glob("pool/vms/*/record")
            found = [record.parent.name for record in records if sandbox.id in read_if_there(record)]
            return len(found) == 1 and found[0]

        return wait_until(holders, "the sandbox has one VM")

    def crash(self, sandbox):
        os.kill(self.vmms()[self.vm_of(sandbox)], signal.SIGKILL)

    def images(self, prefix="snap_"):
        return sorted(path.parent for path in self.dir.glob(f"pool/images/{prefix}*/record"))

    def wipe(self, *patterns):
        """Removes from the pool its copies of snapshots, or whatever the patterns match."""
        for pattern in patterns or ["images/snap_*"]:
            for folder in self.dir.glob(f"pool/{pattern}"):
                shutil.rmtree(folder, ignore_errors=True)

    def sql(self, statement):
        psql = max(Path("/usr/lib/postgresql").glob("*/bin/psql"))
        command = [psql, "-XAt", "-v", "ON_ERROR_STOP=1", "-h", "/proc/self/cwd", "berth", "-c", statement]
        return subprocess.check_output(command, user="postgres", cwd=self.dir / "run/postgres", text=True).strip()
