"""The same Dockerfiles, built by buildah and by Berth, give the same files."""

import functools
import hashlib
import io
import os
import socket
import struct
import subprocess
import tarfile
import time

import pytest
from templates import IMAGES, Layout, link, remove_templates, tar

OLD = 1_500_000_000
PAX_XATTR = "SCHILY.xattr."
NET_RAW = struct.pack("<5I", 0x02000001, 1 << 13, 0, 0, 0)
ACCOUNTS = [
    ("etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:1001:50::/home/app:/bin/sh\n"),
    ("etc/group", "root:x:0:\nstaff:x:50:\nwheel:x:10:app\n"),
]
EXPECTED_DIFFERENCES = {
    "run/lock": "every guest is given it",
    "etc/profile.d/00-berth.sh": "a guest that has that directory is given it",
    "etc/profile.d": "the same, which changes its time",
    "run/secrets": "buildah leaves its mount point behind, and BuildKit does not",
    "built/context/logs": "buildah makes an ignored directory anew for an exception in it, and BuildKit copies it",
    "built/context/logs/keep": "the same",
}


def busybox_entries(directory):
    with tarfile.open(IMAGES / "busybox.tar") as archive:
        found = next(info for info in archive if info.name.endswith("bin/busybox") and info.isfile())
        program = archive.extractfile(found).read()
    tools = "sh cat chmod chown cp env id ln ls mkdir mkfifo mknod mv pwd rm sort touch"
    links = [link(f"{directory}/{tool}", "busybox") for tool in tools.split()]
    return [(f"{directory}/busybox", program, {"mode": 0o755}), *links]


def busybox():
    return tar(
        ("bin", None), *busybox_entries("bin"), ("etc", None), *ACCOUNTS, ("tmp", None, {"mode": 0o1777}), ("opt", None)
    )


def rhel_like():
    """Links at the top, directories that nobody may write, and files that group 0 may."""
    return tar(
        ("usr", None),
        ("usr/bin", None, {"mode": 0o555}),
        *busybox_entries("usr/bin"),
        ("usr/lib", None, {"mode": 0o555}),
        ("usr/lib64", None, {"mode": 0o555}),
        *[link(name, f"usr/{name}") for name in ("bin", "lib", "lib64")],
        ("etc", None),
        *ACCOUNTS,
        ("etc/shadow", "", {"mode": 0}),
        ("opt", None, {"mode": 0o2775}),
        ("root", None, {"mode": 0o550}),
        ("tmp", None, {"mode": 0o1777}),
        ("usr/bin/ping", "", {"mode": 0o755, "pax_headers": {PAX_XATTR + "user.kept": "yes"}}),
    )


def debian():
    return (IMAGES / "minbase.tar").read_bytes()


def describe(archive, since):
    """Each path with all that a layer says of it. A time during the test is only "new"."""
    found, names = {}, {}
    for info in archive:
        path = os.path.normpath(info.name).lstrip("/")
        if info.islnk():
            found[path] = found[os.path.normpath(info.linkname).lstrip("/")]
        else:
            found[path] = {
                "type": info.type,
                "mode": "" if info.issym() else f"{info.mode & 0o7777:o}",
                "owner": (info.uid, info.gid),
                "time": "new" if info.mtime >= since else int(info.mtime),
                "content": hashlib.sha256(archive.extractfile(info).read()).hexdigest()[:12] if info.isfile() else "",
                "target": info.linkname,
                "device": (info.devmajor, info.devminor),
                "attributes": {key: value for key, value in info.pax_headers.items() if key.startswith(PAX_XATTR)},
                "names": names.setdefault(path, set()),
            }
        found[path]["names"].add(path)
    return found


class Builders:
    """Buildah with chroot isolation and vfs storage, which need no daemon; and Berth."""

    def __init__(self, stack, directory):
        self.stack, self.dir, self.since = stack, directory, int(time.time()) - 5

    def buildah(self, *arguments):
        storage = ["--storage-driver=vfs", f"--root={self.dir}/storage", f"--runroot={self.dir}/run"]
        env = {
            "PATH": os.environ["PATH"],
            "BUILDAH_ISOLATION": "chroot",
            "TMPDIR": str(self.dir),
            "HOME": str(self.dir),
        }
        command = ["unshare", "--mount", "--net", "buildah", *storage, *map(str, arguments)]
        result = subprocess.run(
            command, env=env, cwd=self.dir, capture_output=True, text=True, stdin=subprocess.DEVNULL
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout.strip()

    def berth(self, *arguments):
        result = self.stack.berth("template", *arguments)
        assert result.returncode == 0, result.err

    def add_base(self, name, layer):
        layout = Layout(self.dir / name)
        with tarfile.open(fileobj=io.BytesIO(layer)) as archive:
            self.base_paths = set(map(os.path.normpath, archive.getnames()))
        layout.finish(layout.image([layer], plain=True))
        # Buildah makes a name of the path, which a temporary directory's may not be fit for.
        self.buildah("tag", self.buildah("pull", "-q", f"oci:{name}"), name)
        self.berth("import", name, layout.dir)

    def build(self, name, context, dockerfile, *options):
        (context / "Dockerfile").write_text(dockerfile)
        os.utime(context / "Dockerfile", (OLD, OLD))
        self.buildah("bud", "--format=docker", "--omit-history", "--pull-never", "-t", name, *options, context)
        self.berth("build", name, context, *options)

    def files_of_buildah(self, name):
        def add_attributes(info):
            path = f"{root}/{info.name}"
            for key in os.listxattr(path, follow_symlinks=False):
                info.pax_headers[PAX_XATTR + key] = os.getxattr(path, key).decode(errors="surrogateescape")
            return info

        root, packed = self.buildah("mount", self.buildah("from", "--pull-never", name)), io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w") as archive:
            for top in os.listdir(root):
                archive.add(f"{root}/{top}", top, filter=add_attributes)
        return describe(tarfile.open(fileobj=io.BytesIO(packed.getvalue())), self.since)

    def files_of_berth(self, name):
        sandbox = self.stack.api.create(template=name)
        packed = self.stack.api.request("GET", f"/v1/sandboxes/{sandbox.id}/layer?path=/")
        sandbox.delete()
        assert packed.status == 200
        return describe(tarfile.open(fileobj=io.BytesIO(packed.body)), self.since)

    @functools.cached_property
    def furnished(self):
        """What every guest is given. A container has some of that too, to mount on."""
        paths = self.files_of_berth("scratch").keys()
        return {*paths, *(f"usr/{path}" for path in paths if path.startswith("lib"))}

    def differences(self, name):
        theirs, ours = self.files_of_buildah(name), self.files_of_berth(name)
        assert "bin" in theirs
        found = {}
        for path in sorted(theirs.keys() | ours.keys()):
            a, b = theirs.get(path, {}), ours.get(path, {})
            keys = {key for key in a.keys() | b.keys() if a.get(key) != b.get(key)}
            if path in self.furnished:
                keys = keys - {"time", "content"} if path in self.base_paths else set()
            if keys and path not in EXPECTED_DIFFERENCES:
                found[path] = {key: (a.get(key), b.get(key)) for key in keys}
        return found


@pytest.fixture
def builders(stack, scratch):
    yield Builders(stack, scratch)
    stack.api.delete_all()
    remove_templates(stack.api)
    # Their cached steps expire too, since other tests count what this stack has stored.
    stack.sql("UPDATE snapshots SET created_at = now() - interval '1 year' WHERE origin = 'build'")


@pytest.fixture
def context(scratch):
    top = scratch / "context"
    files = ["tree/a", "tree/deep/b", "tree/deep/é c", "tree/private/key", "tree/skip.log", "one.txt", "two.txt"]
    for name in [*files, "over/deep/new", "logs/keep/this", "logs/keep/not"]:
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(name)
    (top / ".dockerignore").write_text("**/*.log\nlogs\n!logs/keep/this\n")
    (top / "tree/empty").mkdir()
    (top / "tree/same-as-a").hardlink_to(top / "tree/a")
    (top / "tree/link").symlink_to("deep/b")
    (top / "tree/dangling").symlink_to("/nowhere")
    (top / "to-one").symlink_to("one.txt")
    (top / os.fsdecode(b"tree/latin-\xe9")).touch()
    os.chown(top / "tree/deep/b", 7, 8)
    # Set-id bits are only in the archives: buildah takes them from a context's files, and BuildKit does not.
    for name, mode in {"tree/a": 0o755, "tree/private": 0o700, "tree/empty": 0o1777, "over/deep": 0o750}.items():
        (top / name).chmod(mode)
    os.setxattr(top / "tree/deep/b", "user.note", b"kept")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(top / "tree/socket.log"))

    capable = {PAX_XATTR + "security.capability": NET_RAW.decode(errors="surrogateescape")}
    dated = {"mtime": OLD - 1000, "uid": 5, "gid": 6}
    packed = tar(
        ("d", None, {**dated, "mode": 0o2750}),
        ("d/tool", "tool", {**dated, "mode": 0o755, "pax_headers": capable}),
        ("d/suid", "suid", {**dated, "mode": 0o6711}),
        ("d/again", "", {**dated, "mode": 0o6711, "type": tarfile.LNKTYPE, "linkname": "d/suid"}),
        ("d/pipe", "", {**dated, "type": tarfile.FIFOTYPE}),
        ("d/null", "", {**dated, "type": tarfile.CHRTYPE, "devmajor": 1, "devminor": 3}),
        ("d/link", "", {**dated, "type": tarfile.SYMTYPE, "linkname": "tool"}),
    )
    for suffix, program in {"": "cat", ".gz": "gzip", ".bz2": "bzip2", ".xz": "xz"}.items():
        (top / f"pack.tar{suffix}").write_bytes(subprocess.check_output([program], input=packed))
    (top / "plain.gz").write_bytes(subprocess.check_output(["gzip"], input=b"no archive"))
    for path in top.rglob("*"):
        os.utime(path, (OLD, OLD), follow_symlinks=False)
    return top


COPIES = """
FROM {base} AS first
ADD pack.tar.xz /made/
COPY tree /made/tree

FROM {base}
COPY --from=first /made /built/staged
COPY --chown=app over to-one *.txt /built/staged/tree/
ADD pack.tar.bz2 plain.gz /built/added/
"""
MORE_COPIES = """
FROM {base} AS first
ADD pack.tar /made
RUN ln -s d/suid /made/link && ln -s /made/d /via

FROM {base}
RUN mkdir -p /built/real && ln -s real /built/link && echo old > /built/real/file
ADD pack.tar.gz /built/link/
COPY one.txt /built/link
COPY two.txt /built/link/file
COPY --from=first /made/link /via/t* /built/followed/
COPY --from=first /made/d/suid /built/new/parents/renamed
COPY --chown=1234:wheel --chmod=640 one.txt /built/owned
COPY --chown=77 tree/deep /built/numbered
COPY ["tree/deep/é c", "/bin/"]
COPY . /built/context
WORKDIR /built/work
WORKDIR ../work/more
COPY one.txt .
ADD two.txt ../relative
"""
COMMANDS = """
ARG TAG=unused
FROM {base} AS parent
ENV A=1 B="two words"
ENV A=2 C=$A
SHELL ["/bin/sh", "-e", "-c"]
ONBUILD ENV TRIGGERED=${{B:+yes}}
ONBUILD COPY one.txt /built/triggered

FROM parent
ARG TAG
ARG OWN=${{MISSING:-default}}
RUN echo "$A|$B|$C|$TAG|$OWN|$TRIGGERED|$-|$(pwd)|$(umask)|$HOME" > /built/variables
RUN --mount=type=bind,source=tree,target=/in --mount=type=tmpfs,target=/built/memory \\
    --mount=type=cache,target=/built/cache --mount=type=secret,id=key \\
    cp -a /in/private /built/bound && cat /run/secrets/key > /built/from-secret && touch /built/memory/a /built/cache/a
RUN mkdir -m 777 /built/open && rm /bin/mkfifo && mv /built/variables /built/moved && ln /built/moved /built/linked
USER app
RUN id > /built/open/id
"""


def test_copies_and_archives_give_the_same_files(builders, context):
    builders.add_base("small", busybox())
    builders.build("copies", context, COPIES.format(base="small"))
    assert builders.differences("copies") == {}


@pytest.mark.full
@pytest.mark.parametrize("base", [busybox, rhel_like, debian])
def test_each_kind_of_image_and_instruction_gives_the_same_files(builders, context, base):
    name = base.__name__
    builders.add_base(name, base())
    (builders.dir / "key").write_text("a secret")
    found = {name: builders.differences(name)}
    accounts = (
        "\nRUN echo app:x:1001:50::/:/bin/sh >> /etc/passwd; echo wheel:x:10:app >> /etc/group; touch /bin/mkfifo"
    )
    builders.build(f"{name}-base", context, f"FROM {name}" + accounts * (base is debian))
    for kind, dockerfile in {"copies": COPIES, "more": MORE_COPIES, "commands": COMMANDS}.items():
        options = ["--build-arg=TAG=given", f"--secret=id=key,src={builders.dir}/key"]
        builders.build(kind, context, dockerfile.format(base=f"{name}-base"), *options)
        found[kind] = builders.differences(kind)
    assert found == dict.fromkeys(found, {})
