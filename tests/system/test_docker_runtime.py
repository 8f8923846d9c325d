"""A sandbox beside a container of the same image. docs/containers.md lists what is allowed to differ."""

import tarfile

import pytest
from e2b import Sandbox
from e2b_clients import point_at
from engine import Engine
from layouts import rhel_layout
from templates import IMAGES, Layout, build, link, remove_templates, skopeo_copy, tar

PATH = "/opt/tool/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
CONFIG = {"Env": [f"PATH={PATH}", "GREETING=a b"], "WorkingDir": "/not/in/the/image", "User": "1001"}
MANY_GROUPS = "".join(f"many{gid}:x:{gid}:joiner\n" for gid in range(2000, 2100))
# What every image gets on top. It has what a builder's own machine may leave behind.
TOP = tar(
    ("etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:1000:1000::/home/app:/bin/sh\njoiner:x:1002:1000::/:/bin/sh\n"),
    ("etc/group", f"root:x:0:root\nwheel:x:10:root,app\napp:x:1000:app\n{MANY_GROUPS}"),
    ("etc/resolv.conf", "nameserver 127.0.0.53\n"),
    ("etc/hostname", "builder\n"),
    ("etc/mtab", "stale / ext4 rw 0 0\n"),
    ("home/app", None, {"uid": 1000, "gid": 1000}),
    ("shared", None, {"mode": 0o775}),
    ("private", None, {"mode": 0o700}),
    ("private/project/file", "inside\n"),
    ("run/service", None, {"uid": 1000, "mode": 0o750}),
    ("run/note", "kept\n", {"mode": 0o604}),
    ("run/server.pid", "7\n"),
    link("run/link", "note"),
    ("opt/tool/bin/tool", "#!/busybox sh\necho found\n", {"mode": 0o755}),
    ("opt/crlf", "#!/bin/sh\r\necho\r\n", {"mode": 0o755}),
)

# A name, a script for busybox, and what it prints in a container for every user.
PROBES = [
    ("path", "echo $PATH; tool", f"{PATH} found"),
    ("variables", 'echo "$GREETING"; [ "$HOSTNAME" = $(hostname) ] && echo named', "a b named"),
    ("directory", "pwd; stat -c '%a %u' .", "/not/in/the/image 755 0"),
    ("umask", "umask", "0022"),
    ("stdin", "readlink /proc/self/fd/0; cat", "/dev/null"),
    ("descriptors", "ls /proc/self/fd", "0 1 2 3"),
    ("stdout by name", "echo out > /dev/stdout", "out"),
    ("no terminal", "tty; echo x$TERM", "not a tty x"),
    ("blocked signals", "grep SigBlk /proc/self/status", "SigBlk: 0000000000000000"),
    ("priority", "cut -d' ' -f19 /proc/self/stat", "0"),
    ("stack", "ulimit -s; ulimit -f; ulimit -v; ulimit -t", "8192 unlimited unlimited unlimited"),
    ("ping", "cat /proc/sys/net/ipv4/ping_group_range", "0 2147483647"),
    ("low ports", "cat /proc/sys/net/ipv4/ip_unprivileged_port_start", "0"),
    ("ports", "cd /proc/sys/net; cat ipv4/ip_local_port_range core/somaxconn", "32768 60999 4096"),
    ("devices", "cd /dev; stat -Lc %a null zero full random urandom tty ptmx", " ".join(["666"] * 7)),
    ("links", "for f in fd stdin stderr; do readlink /dev/$f; done", "/proc/self/fd /proc/self/fd/0 /proc/self/fd/2"),
    (
        "mounts",
        "for d in /proc /sys /dev/pts /dev/shm /dev/mqueue; do grep \" $d \" /proc/mounts | cut -d' ' -f3; done",
        "proc sysfs devpts tmpfs mqueue",
    ),
    ("shared memory", "stat -c %a /dev/shm /dev/mqueue", "1777 1777"),
    ("run", "cat /run/link; stat -c '%a %u' /run/note /run/service", "kept 604 0 750 1000"),
    ("mtab", "readlink /etc/mtab", "/proc/mounts"),
    ("hostname", "[ $(cat /etc/hostname) = $(hostname) ] && echo same", "same"),
    (
        "hosts",
        "grep -w localhost /etc/hosts | head -2",
        "127.0.0.1 localhost ::1 localhost ip6-localhost ip6-loopback",
    ),
    ("resolver", "grep -c '^nameserver 127.0.0.53' /etc/resolv.conf", "0"),
    ("interfaces", "ip -o -4 address | cut -d' ' -f2; ip route | grep -c default", "lo eth0 1"),
    ("multicast", "ip link show eth0 | grep -o BROADCAST,MULTICAST", "BROADCAST,MULTICAST"),
    ("own address", 'ip -o -4 address show eth0 | grep -c " $(grep -w $(hostname) /etc/hosts | cut -f1)/"', "1"),
    (
        "itself on port 80",
        "httpd -f -p 80 -h /run & own=$(grep -w $(hostname) /etc/hosts | cut -f1);"
        "for try in $(seq 100); do netstat -ltn | grep -q :80 && break; sleep 0.1; done;"
        "wget -qO- http://127.0.0.1/note http://$own/note; kill $!",
        "kept kept",
    ),
]
IDENTITY = "id -u; id -g; grep Groups /proc/self/status; echo $HOME; touch /shared/$$ 2>/dev/null && echo writes"
USERS = {
    "": "1001 0 Groups: 0 / writes",
    "root": "0 0 Groups: 0 10 /root writes",
    "app": "1000 1000 Groups: 10 1000 /home/app",
    "1000": "1000 1000 Groups: 10 1000 /home/app",
    "app:wheel": "1000 10 Groups: 10 /home/app",
    "1001:1001": "1001 1001 Groups: 1001 /",
    "joiner": f"1002 1000 Groups: 1000 {' '.join(map(str, range(2000, 2100)))} /",
}
# A command, its options, and its exit code; or None if it is refused before it starts.
STARTS = [
    (["no-such-program"], {}, 127),
    (["/etc/passwd"], {}, 126),
    (["/etc"], {}, 126),
    (["/busybox", "true"], {"user": "nobody-at-all"}, None),
    (["/busybox", "true"], {"user": "app:no-group"}, None),
    (["/busybox", "sh", "-c", "exit 7"], {}, 7),
    (["/busybox", "cat", "file"], {"user": "app", "cwd": "/private/project"}, 0),
]
EXPECTED = {
    **{(user, name): value for user in ["root", "app"] for name, _, value in PROBES},
    **{(user, "identity"): value for user, value in USERS.items()},
    **{(*command, *options.values()): code for command, options, code in STARTS},
}


def observe(run):
    """`run` gives a command's exit code and output."""
    seen = {}
    for user in "root", "app":
        script = "; ".join(f"({script}) 2>&1; echo @@" for _, script, _ in PROBES)
        outputs = run(["/busybox", "sh", "-c", script], user=user)[1].split("@@")[:-1]
        seen |= {(user, name): " ".join(output.split()) for (name, *_), output in zip(PROBES, outputs, strict=True)}
    for user in USERS:
        seen[user, "identity"] = " ".join(run(["/busybox", "sh", "-c", IDENTITY], user=user)[1].split())
    return seen | {(*command, *options.values()): run(command, **options)[0] for command, options, _ in STARTS}


def in_sandbox(sandbox):
    def run(command, **options):
        answer = sandbox.post(":exec", {"command": command, **{key: value for key, value in options.items() if value}})
        return (None, "") if answer.status == 400 else (answer.expect(200)["exit_code"], answer.json["stdout"])

    return run


def in_container(engine, image):
    def run(command, user="", cwd=""):
        result = engine.run("docker", "run", "--rm", f"--user={user}", f"--workdir={cwd}", image, *command, check=False)
        return None if result.returncode == 125 else result.returncode, result.stdout

    return run


def make_archive(directory, name):
    with tarfile.open(IMAGES / "busybox.tar") as image:
        program = next(member for member in image if member.name.endswith("bin/busybox"))
        busybox = tar(("busybox", image.extractfile(program).read(), {"mode": 0o755}))
    below = [] if name == "busybox" else [(IMAGES / "debian.tar").read_bytes()]
    layout = Layout(directory / name)
    layers = [*below, *([rhel_layout("")] if name == "rhel" else []), busybox, TOP]
    skopeo_copy(
        layout.finish(layout.image(layers, plain=True, **CONFIG)), f"docker-archive:{directory}/{name}.tar:{name}"
    )
    return directory / f"{name}.tar"


@pytest.fixture
def stack(stack):
    yield stack
    stack.api.delete_all()
    remove_templates(stack.api)


def test_an_image_runs_as_it_does_in_a_container(api, scratch):
    build(api, make_archive(scratch, "busybox").read_bytes(), name="busybox", archive=True)
    sandbox = api.create(template="busybox")
    assert observe(in_sandbox(sandbox)) == EXPECTED
    assert "CRLF" in sandbox.exec("/opt/crlf")["stderr"]

    assert sandbox.file("GET", "/run/server.pid").status == 404

    # What a container lacks, and a machine has.
    script = """set -e
        head -c 2097152 /dev/zero > /disk; mke2fs -F /disk > /dev/null; mkdir -p /mnt
        mount -o loop /disk /mnt; ls /mnt
        : < /dev/fuse; tunctl -t tap7 > /dev/null; ls /sys/class/net | grep tap; stat -c %a /dev/fuse /dev/net/tun
        modprobe bridge; grep -o -e ^bridge -e ^stp -e ^fuse /proc/modules | sort; ulimit -u"""
    result = sandbox.exec("/busybox", "sh", "-c", script, user="root")
    assert " ".join(result["stdout"].split()) == "lost+found tap7 666 666 bridge fuse stp unlimited", result


def test_a_login_shell_keeps_the_path(stack, monkeypatch):
    sandbox = stack.api.create(env={"PATH": PATH})
    assert sandbox.exec("bash", "-lc", "echo $PATH")["stdout"] == f"{PATH}\n"
    assert sandbox.exec("sh", "-lc", "echo $PATH", user="user")["stdout"] == f"{PATH}:/usr/local/games:/usr/games\n"
    assert stack.berth("shell", sandbox.id, input=b"echo $PATH\n").out == f"{PATH}\n"
    sandbox.sh("echo 'PATH=/first:$PATH' > /etc/profile.d/image.sh")
    point_at(stack, monkeypatch)
    commands = Sandbox.connect(sandbox.id.removeprefix("sbx_")).commands
    assert commands.run("echo $PATH").stdout.startswith(f"/first:{PATH}:")
    assert commands.run("echo $PATH", envs={"PATH": "/a b/*:/usr/bin"}).stdout.startswith("/first:/a b/*:/usr/bin:")

    # `base` as agents expect it. The directories are those of `npm install -g`.
    script = """set -e; mkdir -p /usr/local/lib/node_modules/a /usr/local/share/man/man1; ln -s a /usr/local/bin/a
        echo '{"a": 1}' > one; echo '{"a": 2}' > two; diff -u one two | patch -s one
        jq .a one; rg -l '"a": 2' | sort"""
    assert commands.run(script).stdout == "2\none\ntwo\n"


@pytest.mark.full
def test_docker_agrees(api, scratch):
    with Engine(scratch) as engine:
        for name in "busybox", "debian", "rhel":
            archive = make_archive(scratch, name)
            engine.run("docker", "load", "--input", archive)
            build(api, archive.read_bytes(), name=name, archive=True)
            contained = observe(in_container(engine, name))
            assert contained == EXPECTED, name
            assert observe(in_sandbox(api.create(template=name))) == contained, name
