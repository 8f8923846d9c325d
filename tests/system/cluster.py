"""A cluster as docs/cluster.md sets one up, with TLS everywhere. Each node has a network namespace of its own."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

from api import Api, wait_until
from certificates import make_certificate
from s3 import ACCESS_KEY, MINIO, SECRET_KEY
from stack import BUILD, CLEAN_ENV, SANITIZER_REPORT, Stack, berth, read_if_there

HOST, KEY = "192.0.2.1", "e2b_" + "c1" * 20
LOST_S = 15
POSTGRES = max(Path("/usr/lib/postgresql").glob("*/bin"))
NATS_PORTS, EDGE_PORTS = [4222, 4223, 4224], [7781, 7782]


def run(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


class Server:
    def __init__(self, log, *command, **options):
        self.log, self.command, self.options, self.process = log, command, options, None

    def start(self):
        with open(self.log, "ab") as log:
            self.process = subprocess.Popen(
                self.command,
                stdout=log,
                stderr=log,
                stdin=subprocess.DEVNULL,
                start_new_session=True,
                **{"env": CLEAN_ENV, **self.options},
            )

    def lives(self):
        assert self.process.poll() is None, read_if_there(self.log)[-3000:]
        return True

    def stop(self, number=signal.SIGKILL):
        if self.process and self.process.poll() is None:
            self.process.send_signal(number)
        return self.process and self.process.wait(120)


class Node(Stack):
    def __init__(self, cluster, number):
        self.name, self.link = f"n{number}", f"node{number}"
        settings = [*cluster.bus, *cluster.store, "node.pool_size=0", "node.max_sandboxes=4", "up.pool_gib=8"]
        super().__init__(cluster.dir / self.name, *settings)
        self.grant = berth("cluster", "node", "--dir", cluster.secrets, self.name).out.strip()
        self.holder = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", "echo; exec sleep infinity"], stdout=subprocess.PIPE
        )
        with self.holder.stdout:
            self.holder.stdout.readline()
        self.inside = ["nsenter", f"--net=/proc/{self.holder.pid}/ns/net"]
        run(
            "ip",
            "link",
            "add",
            self.link,
            "master",
            "cluster",
            "up",
            "type",
            "veth",
            "peer",
            "eth0",
            "netns",
            str(self.holder.pid),
        )
        run(*self.inside, "sh", "-c", f"ip address add 192.0.2.{10 + number}/24 dev eth0 && ip link set eth0 up")

    def up(self):
        settings = [f"--set={setting}" for setting in self.settings]
        command = [
            *self.inside,
            BUILD / "bin/berth",
            "up",
            "--detach",
            "--dir",
            self.dir,
            "--join",
            self.grant,
            *settings,
        ]
        result = subprocess.run(command, env=CLEAN_ENV, capture_output=True, text=True, timeout=400)
        assert result.returncode == 0, result.stderr + self.logs()
        self.id = json.loads((self.dir / "stack.json").read_text())["id"]

    def set_link(self, state):
        run("ip", "link", "set", self.link, state)

    def power_off(self):
        os.kill(self.status()["pid"], signal.SIGKILL)
        for pid in filter(None, self.vmms().values()):
            os.kill(pid, signal.SIGKILL)
        wait_until(lambda: self.status()["state"] == "stopped", "the node is off")


class Cluster:
    def __init__(self, directory):
        self.dir, self.secrets, self.servers, self.nodes = directory, directory / "secrets", {}, {}
        self.roots, self.tls_key = make_certificate(directory, f"IP:{HOST}", "IP:127.0.0.1")
        self.bus = ["bus.url=" + ",".join(f"tls://{HOST}:{port}" for port in NATS_PORTS), f"bus.ca={self.roots}"]
        self.store = [
            "volume.store=s3://berth/cluster",
            f"volume.s3_endpoint=https://{HOST}:9000",
            f"volume.s3_ca={self.roots}",
            f"volume.s3_access_key={ACCESS_KEY}",
            f"volume.s3_secret_key={SECRET_KEY}",
        ]

    def add(self, name, *command, **options):
        self.servers[name] = Server(self.dir / f"{name}.log", *command, **options)
        self.servers[name].start()

    def database(self, role):
        tls = f"sslmode=verify-full sslrootcert={self.roots}"
        return f"host={HOST} dbname=berth user=berth_{role} password={role}-password {tls}"

    def sql(self, statement):
        return run(POSTGRES / "psql", "-XAt", self.database("owner"), "-c", statement).strip()

    def start_postgres(self):
        data = self.dir / "postgres"
        data.mkdir()
        shutil.chown(data, "postgres")
        run(POSTGRES / "initdb", "--no-sync", "-E", "UTF8", data, user="postgres", cwd="/")
        for file in [self.roots, self.tls_key]:
            shutil.chown(shutil.copy(file, data), "postgres")
        (data / "pg_hba.conf").write_text("local all postgres peer\nhostssl berth all all scram-sha-256\n")
        self.add(
            "postgres",
            POSTGRES / "postgres",
            "-D",
            data,
            "-h",
            HOST,
            "-k",
            data,
            "--ssl=on",
            "--dynamic_shared_memory_type=mmap",
            user="postgres",
            cwd="/",
        )
        wait_until(lambda: subprocess.run([POSTGRES / "pg_isready", "-qh", HOST]).returncode == 0, "PostgreSQL is up")
        script = "".join(
            f"CREATE ROLE berth_{role} LOGIN PASSWORD '{role}-password';"
            for role in ["owner", "edge", "scheduler", "credential"]
        )
        run(
            POSTGRES / "psql",
            "-Xh",
            data,
            "-c",
            script,
            "-c",
            "CREATE DATABASE berth OWNER berth_owner",
            user="postgres",
            cwd="/",
        )

    def start_nats(self):
        tls = f'tls {{ cert_file: "{self.roots}", key_file: "{self.tls_key}", ca_file: "{self.roots}" }}'
        routes = ", ".join(f"nats://{HOST}:{port + 2000}" for port in NATS_PORTS)
        for number, port in enumerate(NATS_PORTS):
            conf = self.secrets / f"nats{number}.conf"
            conf.write_text(f"""server_name: nats{number}\nlisten: {HOST}:{port}\n{tls}\ninclude nats-auth.conf
                jetstream {{ store_dir: "{self.dir}/jetstream{number}" }}
                cluster {{ name: berth, listen: {HOST}:{port + 2000}, routes: [{routes}], {tls} }}""")
            self.add(
                f"nats{number}",
                shutil.which("nats-server", path="/usr/sbin:/usr/bin"),
                "--config",
                conf,
                env={"GOMAXPROCS": "1"},
            )

    def s3(self, method, rest):
        signed = [
            "--aws-sigv4",
            "aws:amz:us-east-1:s3",
            "--user",
            f"{ACCESS_KEY}:{SECRET_KEY}",
            "-H",
            "x-amz-content-sha256: UNSIGNED-PAYLOAD",
        ]
        command = [
            "curl",
            "-sf",
            "--noproxy",
            "*",
            "--cacert",
            self.roots,
            "-X",
            method,
            *signed,
            f"https://{HOST}:9000/berth{rest}",
        ]
        return subprocess.run(command, capture_output=True, text=True)

    def stored_ids(self):
        listing = self.s3("GET", "?list-type=2&prefix=cluster%2Fsnapshots%2F")
        assert listing.returncode == 0
        return set(re.findall(r"/snapshots/(snap_\w+)/", listing.stdout))

    def start_s3(self):
        certs = self.dir / "certs"
        certs.mkdir()
        shutil.copy(self.roots, certs / "public.crt")
        shutil.copy(self.tls_key, certs / "private.key")
        env = {
            "MINIO_ROOT_USER": ACCESS_KEY,
            "MINIO_ROOT_PASSWORD": SECRET_KEY,
            "HOME": str(self.dir),
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
        }
        self.add(
            "s3", MINIO, "server", "--quiet", f"--address={HOST}:9000", f"--certs-dir={certs}", self.dir / "s3", env=env
        )
        wait_until(lambda: self.s3("PUT", "").returncode == 0, "MinIO has made the bucket")

    def program(self, service, *settings, role=None):
        settings = [
            *self.bus,
            f"bus.creds={self.secrets}/{service}.creds",
            f"database.url={self.database(role or service)}",
            *settings,
        ]
        return [BUILD / f"bin/berth-{service}", *(f"--set={setting}" for setting in settings)]

    def start_control_plane(self):
        run(*self.program("scheduler", role="owner"), "migrate", env=CLEAN_ENV)
        for release in (BUILD / "share/berth/templates/releases").read_text().splitlines():
            run(*self.program("scheduler"), "add-template", *release.split(), env=CLEAN_ENV)
        for number, port in enumerate(EDGE_PORTS):
            self.add(
                f"scheduler{number}", *self.program("scheduler", "bus.replicas=3", f"scheduler.node_lost_s={LOST_S}")
            )
            self.add(
                f"credential{number}",
                *self.program("credential", f"credential.master_key_file={self.secrets}/master.key"),
            )
            self.add(
                f"edge{number}",
                *self.program(
                    "edge",
                    f"edge.listen=127.0.0.1:{port}",
                    f"edge.bootstrap_key={KEY}",
                    "edge.drain_s=100",
                    f"edge.tls_cert={self.roots}",
                    f"edge.tls_key={self.tls_key}",
                    f"build.dir={self.dir}",
                ),
            )
        self.await_ready(*(name for name in self.servers if name.startswith(("scheduler", "credential", "edge"))))
        self.apis = [Api(f"https://127.0.0.1:{port}", KEY, self.roots) for port in EDGE_PORTS]
        self.api = self.apis[0]

    def await_ready(self, *names):
        for name in names:
            server = self.servers[name]

            def is_ready(server=server):
                server.lives()
                return read_if_there(server.log).rstrip().rpartition("stopping")[2].count(": ready") > 0

            wait_until(is_ready, f"{name} is ready", 120)

    def restart(self, name, number=signal.SIGKILL):
        """Returns its exit status."""
        server = self.servers[name]
        status = server.stop(number)
        with open(server.log, "a") as log:
            log.write("stopping\n")
        server.start()
        if name[:-1] in ("scheduler", "credential", "edge"):
            self.await_ready(name)
        return status

    def berth(self, *arguments):
        env = {"BERTH_URL": f"https://{self.api.address}", "BERTH_API_KEY": KEY, "BERTH_CA_FILE": str(self.roots)}
        return berth(*arguments, env=env)

    def logs(self):
        logs = {
            path.relative_to(self.dir): read_if_there(path)
            for path in [*self.dir.glob("*.log"), *self.dir.glob("n?/log/*.log")]
        }
        return dict(sorted(logs.items()))

    def __enter__(self):
        with contextlib.ExitStack() as undo:
            undo.callback(self.close)
            run("ip", "link", "add", "cluster", "address", "02:00:00:00:00:01", "up", "type", "bridge")
            run("ip", "address", "add", f"{HOST}/24", "dev", "cluster")
            assert berth("cluster", "init", "--dir", self.secrets).returncode == 0
            self.start_nats()
            self.start_postgres()
            self.start_s3()
            self.start_control_plane()
            for number in range(3):
                node = self.nodes[f"n{number}"] = Node(self, number)
                node.up()
            undo.pop_all()
        return self

    def close(self):
        self.last_logs = "".join(self.logs().values())
        for node in self.nodes.values():
            node.admin("down", "--purge")
            node.holder.kill()
            node.holder.wait()
        for name, server in reversed(self.servers.items()):
            server.stop(signal.SIGINT if name == "postgres" else signal.SIGKILL)
        run("ip", "link", "delete", "cluster")

    def __exit__(self, *_):
        self.close()
        found = SANITIZER_REPORT.search(self.last_logs)
        assert not found, self.last_logs[max(found.start() - 500, 0) : found.start() + 6000]
