"""What a Dockerfile can do beyond RUN and COPY: mounts, secrets, ADD from the network, and BuildKit's own flags."""

import base64
import contextlib
import gzip
import hashlib
import os
import subprocess
import tarfile

import pytest
from egress import domain, policy
from internet import run
from templates import IMAGES, Layout, attempt, build, link, remove_templates, tar

SECRET, VARIABLE = "key-of-the-first-secret", "value-of-the-second-secret"
FILES = "https://api.example.com/files"


@pytest.fixture
def stack(wired_stack):
    yield wired_stack
    remove_templates(wired_stack.api)
    wired_stack.sql("UPDATE snapshots SET created_at = now() - interval '1 year' WHERE origin = 'build'")


def write(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def data_of(path):
    """The parts of a file that are not holes. It may go while it is read."""
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
        end = 0
        while True:
            start = os.lseek(file.fileno(), end, os.SEEK_DATA)
            end = os.lseek(file.fileno(), start, os.SEEK_HOLE)
            yield os.pread(file.fileno(), end - start, start)


def found_in(directories, *texts):
    paths = [path for directory in directories for path in directory.rglob("*") if path.is_file()]
    return {text for path in paths for data in data_of(path) for text in texts if text.encode() in data}


MOUNTS = r"""
FROM --platform=linux/x86_64 base
ARG NOTE
RUN --mount=target=/src --mount=type=cache,target=/src/.cache,uid=1000,mode=0700 \
    --mount=type=tmpfs,target=/made/memory,size=1m --mount=type=ssh --mount=type=secret,id=absent \
    --mount=type=secret,id=key --mount=type=secret,id=token,env=TOKEN << EOF
set -e
echo "seen: $(ls /src /run/secrets | xargs) $(stat -c %a:%u /src/.cache /run/secrets/key | xargs) $no_proxy"
echo "cache: $(ls /src/.cache)"
touch /src/no 2>/dev/null || head -c 2M /dev/zero > /made/memory/big 2>/dev/null || echo both refused
printf 'in-the-%s' cache-mount > /src/.cache/$NOTE
printf 'in-the-%s' template > /kept
# A copy that has been on the disk, and output that is too long to stay in memory.
cp /run/secrets/key /copy; sync; rm /copy
for n in $(seq 99); do echo "$(cat /run/secrets/key) $TOKEN"; done
EOF
"""


def test_mounts_and_secrets_serve_a_step_and_stay_out_of_all_that_is_kept(stack, api, scratch):
    ignore_files = {".dockerignore": "shown", "docker/app.dockerignore": "hidden\ndocker\n.d*"}
    write(scratch, {"key": SECRET + "\n"})
    write(scratch / "context", {"docker/app": MOUNTS, "shown": "", "hidden": "", **ignore_files})
    before = set(stack.images())

    def run_build(note, token, *more):
        options = [f"--secret=id=key,src={scratch}/key", "--secret=id=token,env=GIVEN", f"--build-arg=NOTE={note}"]
        options += ["-f", scratch / "context/docker/app", *more]
        result = stack.berth("template", "build", "app", scratch / "context", *options, env={"GIVEN": token})
        assert result.returncode == 0, result.err
        return result.err

    log = run_build("first", VARIABLE, "--build-arg=NO_PROXY=a.example.com")
    assert "seen: /run/secrets: key /src: shown 700:1000 400:0 a.example.com\ncache: \nboth refused\n" in log
    assert log.count(f"{'*' * len(SECRET)} {'*' * len(VARIABLE)}\n") == 99
    assert "    cached\n" in run_build("first", "another value")
    assert api.create(template="app").sh("ls -d /src /made /run/secrets /kept 2>/dev/null; true") == "/kept\n"

    wanted = SECRET, VARIABLE, "in-the-cache-mount", "in-the-template"
    held = [found_in([image], *wanted) for image in set(stack.images()) - before]
    assert sorted(map(sorted, held)) == [["in-the-cache-mount"], ["in-the-template"]]
    records = [stack.dir / name for name in ("log", "postgres", "nats")]
    assert found_in(records, SECRET, VARIABLE, base64.b64encode(SECRET[:21].encode()).decode(), "line 4: RUN") == {
        "line 4: RUN"
    }
    assert "cache: first\n" in run_build("second", VARIABLE)


@pytest.mark.full
def test_a_secret_is_wiped_from_a_disk_that_has_no_discard(stack, api):
    """As Firecracker's has none."""
    before = set(stack.images())
    script = "echo 0 > /sys/block/vda/queue/discard_max_bytes; cp /run/secrets/key /copy; sync; rm /copy"
    script += "; for n in $(seq 999); do cat /run/secrets/key; done; printf 'in-the-%s' template > /kept"
    secrets = [{"id": "key", "value": SECRET}]
    build(api, name="app", dockerfile=f"FROM base\nRUN --mount=type=secret,id=key set -e; {script}", secrets=secrets)
    assert found_in(set(stack.images()) - before, SECRET, "in-the-template") == {"in-the-template"}
    assert (
        api.create(template="app").sh("cat /kept; dpkg --verify coreutils git | grep -v ^missing; true")
        == "in-the-template"
    )


def commit(repository, files):
    write(repository, files)
    for words in ["init", "-q", "-b", "main"], ["add", "."], ["commit", "-qm", "change"], ["update-server-info"]:
        run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", *words, cwd=repository)
    return run("git", "rev-parse", "HEAD", cwd=repository).strip()


def test_add_fetches_under_the_build_s_network_policy(api, internet):
    packed = gzip.compress(tar(("top/unpacked", "inside")))
    (internet.files / "pack.tgz").write_bytes(packed)
    commit(internet.files / "source", {"docs/page": "cloned", "other": ""})
    dockerfile = f"""FROM base
        ADD --checksum=sha256:{hashlib.sha256(packed).hexdigest()} --unpack=true {FILES}/pack.tgz /got/
        ADD --chown=user {FILES}/source/.git#main:docs /got/docs"""
    ended = attempt(api, name="app", dockerfile=dockerfile)
    assert (ended["state"], "refused api.example.com" in ended["log"], internet.requests) == ("failed", True, [])
    build(api, name="app", dockerfile=dockerfile, network_policy=policy(domain("api")))
    listed = api.create(template="app").sh("cd /got; grep -r . | sort; stat -c %U */*")
    assert listed == "docs/page:cloned\ntop/unpacked:inside\nuser\nroot\n"


@pytest.mark.full
def test_add_sees_changes_checks_what_it_gets_and_logs_in(api, internet, scratch):
    def serve_git(origin):
        path, _, query = origin.path.removeprefix("/private").partition("?")
        if origin.headers["Authorization"] != "Basic " + base64.b64encode(b"x-access-token:git-token").decode():
            return origin.answer(b"", 403)
        env = {"GIT_PROJECT_ROOT": str(scratch), "GIT_HTTP_EXPORT_ALL": "1", "PATH_INFO": path, "QUERY_STRING": query}
        env |= {"REQUEST_METHOD": origin.command, "CONTENT_TYPE": origin.headers["Content-Type"] or ""}
        output = subprocess.check_output(["git", "http-backend"], input=origin.body, env=os.environ | env)
        head, _, body = output.partition(b"\r\n\r\n")
        origin.answer(body, **dict(line.split(": ") for line in head.decode().splitlines()))

    content = [b"one"]
    internet.routes["private"] = serve_git
    internet.routes["dated"] = lambda origin: origin.answer(
        content[0] + origin.headers["Authorization"].encode(), Last_Modified="Fri, 14 Jul 2017 02:40:00 GMT"
    )
    inner = commit(scratch / "inner", {"inside": ""})
    first = commit(scratch / "outer", {"file": "first"})
    run("git", "tag", "v1", cwd=scratch / "outer")
    (scratch / "outer/sub").mkdir()
    run("git", "update-index", "--add", "--cacheinfo", f"160000,{inner},sub", cwd=scratch / "outer")
    commit(scratch / "outer", {"file": "second", ".gitmodules": '[submodule "sub"]\npath=sub\nurl=../../inner/.git\n'})
    outer = "https://api.example.com/private/outer/.git"
    secrets = {"GIT_AUTH_TOKEN": "git-token\n", "HTTP_AUTH_TOKEN_api.example.com": "web"}
    options = {"name": "app", "network_policy": policy(domain("api"))}
    options["secrets"] = [{"id": key, "value": value} for key, value in secrets.items()]
    dockerfile = f"""FROM base
        ADD --keep-git-dir=true --checksum={first[:8]} {outer}#v1 /got/tag
        ADD {outer}#{first} /got/commit
        ADD {outer} /got/head
        ADD https://api.example.com/dated/file.tar /got/"""
    build(api, dockerfile=dockerfile, **options)
    content[0] = b"two"
    assert build(api, dockerfile=dockerfile, **options)["log"].count("    cached\n") == 3
    assert api.create(template="app").sh(
        "cd /got; echo $(cat */file file.tar; stat -c ' %a %Y' file.tar; ls -A head/sub commit; git -C tag tag)"
        "; ! grep -i authorization tag/.git/config"
    ) == ("firstsecondfirsttwoBearer web 600 1500000000 commit: file head/sub: inside v1\n")
    offline = "RUN curl -fsS https://api.example.com/\nRUN --network=none curl https://api.example.com/"
    for line, expected in [
        (f"ADD --checksum=sha256:{'0' * 64} https://api.example.com/dated/a /", "its checksum is sha256:"),
        (f"ADD --checksum={first} {outer}#main /", "its commit is"),
        (f"ADD {outer}#main:file /", "has no directory file"),
        (f"ADD {FILES}/missing /", "404"),
        (offline, "Could not resolve"),
    ]:
        ended = attempt(api, dockerfile=f"FROM base\n{line}", **options)
        assert (ended["state"], ended["step"][8:]) == ("failed", line.splitlines()[-1])
        assert expected in ended["log"]


PARENT = r"""
FROM base
ENV FILE=dir/name.tar.gz VERSION=image
SHELL ["/bin/bash", "-c"]
ONBUILD ARG TARGETSTAGE TARGETVARIANT
ONBUILD COPY --chmod=u=rw,go= <<EOF /out/triggered
${FILE##*/} ${FILE%%.*} ${FILE//a/A} $TARGETSTAGE ${TARGETVARIANT-unset}.
EOF
"""
CHILD = r"""
FROM parent AS child
ARG VERSION=argument COPY=$VERSION
COPY --parents --exclude=**/skip src/./**/*.c /top.txt /out/
COPY --link top.txt /out/link
RUN --network=none --mount=from=base,source=/etc/debian_version,target=/version \
    echo {a,b} $VERSION $COPY $(wc -l < /version) > /out/ran; curl -s https://default.example.com; echo $? >> /out/ran
"""


def test_a_template_passes_on_its_shell_and_triggers_and_copies_choose_their_paths(api):
    build(api, name="parent", dockerfile=PARENT)
    files = ["src/a.c", "src/x/y/b.c", "src/x/b.h", "src/skip/c.c", "src/other/d", "top.txt"]
    context = tar(("Dockerfile", CHILD), ("src/x", None, {"mode": 0o2700}), *[(name, "") for name in files])
    assert "line 2: ONBUILD COPY" in build(api, context, name="child")["log"]
    config = api.get("/v1/templates/child")["config"]
    assert (config["shell"], config["on_build"], config["env"]["VERSION"]) == (["/bin/bash", "-c"], [], "image")
    assert api.create(template="child").sh("cd /out; cat triggered ran; echo $(find * -printf '%p:%m\n' | sort)") == (
        "name.tar.gz dir/name dir/nAme.tAr.gz child .\na b argument argument 1\n6\n"
        "a.c:644 link:644 ran:644 top.txt:644 triggered:600 x/y/b.c:644 x/y:755 x:2700\n"
    )
    for line, expected in [
        ("RUN --mount=type=secret,id=key,required true", 'requires the secret "key"'),
        ("RUN --mount=type=ssh,required=true true", "requires an SSH agent"),
        ("COPY --from=later a b\nFROM base AS later\nFROM first", "later does not come before"),
        ("FROM --platform=linux/arm64 base", 'not "linux/arm64"'),
    ]:
        assert expected in attempt(api, name="bad", dockerfile=f"FROM base AS first\n{line}")["error"]


def build_for_e2b(api, internet, scratch, layers, **options):
    """From an image of those layers, in a registry that is no more than its files."""
    layout = Layout(scratch / f"layout-{len(list(scratch.iterdir()))}")
    manifest = layout.image(layers, plain=True, Shell=["/bin/sh", "-ec"], OnBuild=["USER 1"])

    def serve(origin):
        digest = origin.path.rpartition("/")[2].replace("latest", manifest["digest"])
        origin.answer(
            (layout.dir / "blobs" / digest.replace(":", "/")).read_bytes(), Content_Type=manifest["mediaType"]
        )

    internet.routes["v2"] = serve
    return build(api, name="app", e2b={"fromImage": "api.example.com/image"}, **options)["log"]


def test_an_e2b_build_goes_on_without_the_tools_that_it_cannot_install(api, internet, scratch):
    offline = ("bin/apk", '#!/bin/sh\necho "apk $*" | tee /half-done; exit 1', {"mode": 0o755})
    tools = [link(f"bin/{tool}", "busybox") for tool in ["sh", "tee", "id", "mkdir", "chmod", "ls"]]
    with tarfile.open(IMAGES / "busybox.tar") as archive:
        program = next(info for info in archive if info.name.endswith("bin/busybox") and info.isfile())
        busybox = ("bin/busybox", archive.extractfile(program).read(), {"mode": 0o755})
    accounts = [("etc/passwd", "root:x:0:0::/root:/bin/sh\nuser:x:1000:1000::/:/bin/sh\n")]
    log = build_for_e2b(
        api, internet, scratch, [tar(busybox, *tools, *accounts, offline, ("bin/git", "", {"mode": 0o755}))]
    )
    assert "apk add --no-cache sudo curl ca-certificates\n" in log
    assert "sudo, curl and git could not all be installed; the build goes on" in log
    config = api.get("/v1/templates/app")["config"]
    assert (config["shell"], config["on_build"]) == (["/bin/sh", "-ec"], ["USER 1"])
    script = "id -un; mkdir -p /usr/local/lib/node_modules && ! ls /half-done"
    result = api.create(template="app").exec("sh", "-c", script)
    assert (result["stdout"], result["exit_code"]) == ("user\n", 0)


@pytest.mark.full
def test_an_e2b_build_installs_its_tools_once_it_has_a_network(api, internet, scratch):
    mirror, index = internet.files / "mirror", ""
    mirror.mkdir()
    for name in "sudo", "curl", "git", "ca-certificates":
        control = f"Package: {name}\nVersion: 1\nArchitecture: all\nMaintainer: test@example.com\nDescription: test\n"
        write(scratch / name, {"DEBIAN/control": control, f"usr/bin/{name}": f"#!/bin/sh\necho {name}"})
        (scratch / name / "usr/bin" / name).chmod(0o755)
        run("dpkg-deb", "--build", scratch / name, mirror / f"{name}.deb")
        package = (mirror / f"{name}.deb").read_bytes()
        index += (
            f"{control}Filename: ./{name}.deb\nSize: {len(package)}\nSHA256: {hashlib.sha256(package).hexdigest()}\n\n"
        )
    (mirror / "Packages").write_text(index)
    sources = ("etc/apt/sources.list", "deb [trusted=yes] http://api.example.com/files/mirror ./\n")
    layers = [(IMAGES / "minbase.tar").read_bytes(), tar(("etc/apt/.wh..wh..opq", ""), sources)]
    assert "refused api.example.com" in build_for_e2b(api, internet, scratch, layers)
    assert "goes on" not in build_for_e2b(api, internet, scratch, layers, network_policy=policy(domain("api")))
    assert api.create(template="app").sh("id -un; sudo; curl; git") == "user\nsudo\ncurl\ngit\n"
