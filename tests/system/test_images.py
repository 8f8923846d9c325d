"""Templates from container images: registries, archives and what is in their layers."""

import base64
import json
import tarfile
from urllib.parse import parse_qs, urlsplit

import pytest
from api import wait_until
from internet import ORIGIN, run
from templates import (
    IMAGES,
    Layout,
    TokenIssuer,
    attempt,
    build,
    digest,
    link,
    own_templates,
    registry,
    remove_templates,
    skopeo_copy,
    submit,
    tar,
)

SETTINGS = ["gateway.allow_private=127.0.0.1/32", "build.max_input_mib=600", "node.pool_size=0"]
LOCAL, REMOTE = "127.0.0.1:5000", "registry.example.com:5443"
PASSWORD, PASSWORD_HASH = "pass:wörd", "$2b$04$abcdefghijklmnopqrstuuWXKr2BvN6MFBGmbO8G1GNLW0JIJkxnC"
LOGINS = [{"host": host, "username": "ci", "password": PASSWORD} for host in [LOCAL, REMOTE]]
BASIC = base64.b64encode(f"ci:{PASSWORD}".encode()).decode()

# It serves its greeting, and the extended attribute of the file that it is given.
SERVER = r"""
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/xattr.h>
#include <unistd.h>
int main(int argc, char **argv) {
    char text[4096] = "";
    if (argc > 2)
        return getxattr(argv[1], argv[2], text, sizeof text) < 0 || puts(text) < 0;
    int fd = socket(AF_INET, SOCK_STREAM, 0), client;
    sleep(1);
    if (bind(fd, (void *)&(struct sockaddr_in){AF_INET, htons(8000)}, sizeof(struct sockaddr_in)) || listen(fd, 8))
        return 1;
    for (; (client = accept(fd, 0, 0)) >= 0; close(client))
        if (read(client, text, sizeof text) > 0)
            dprintf(client, "HTTP/1.0 200 OK\r\n\r\n%s as %d:%d in %s", getenv("GREETING"), getuid(), getgid(),
                    getcwd(text, sizeof text));
}
"""


@pytest.fixture
def stack(wired_stack):
    yield wired_stack
    remove_templates(wired_stack.api)


@pytest.fixture(scope="module")
def home(shared_scratch, shared_internet):
    """Two registries of the same images: Basic on loopback, and tokens over TLS by name."""
    directory = shared_scratch / "registry"
    directory.mkdir()
    (directory / "htpasswd").write_text(f"ci:{PASSWORD_HASH}\n")
    issuer = TokenIssuer(directory)

    def serve_token(origin):
        query = parse_qs(urlsplit(origin.path).query)
        if origin.headers["Authorization"] != f"Basic {BASIC}":
            return origin.answer(b"", 401)
        origin.answer(json.dumps({"token": issuer.token(query["service"][0], query["scope"][0])}).encode())

    shared_internet.routes["token"] = serve_token
    token = {"realm": "https://auth.example.com/token", "service": "a b", "issuer": "tests"}
    tls = {"certificate": f"{shared_internet.dir}/origin.pem", "key": f"{shared_internet.dir}/origin.key"}
    with (
        registry(directory, "basic", LOCAL, {"htpasswd": {"realm": "tests", "path": f"{directory}/htpasswd"}}),
        registry(
            directory,
            "token",
            f"{ORIGIN}:5443",
            {"token": {**token, "rootcertbundle": str(issuer.certificate)}},
            {"tls": tls},
            ["nsenter", f"--net=/proc/{shared_internet.holder.pid}/ns/net"],
        ),
    ):
        yield directory


def push(source, name, *options):
    skopeo_copy(source, f"docker://{LOCAL}/{name}", f"--dest-creds=ci:{PASSWORD}", *options)


@pytest.fixture(scope="module")
def musl(home):
    """A layer with a program, its C library and nothing else."""
    run("musl-gcc", "-x", "c", "-", "-o", home / "server", input=SERVER)
    with open("/lib/ld-musl-x86_64.so.1", "rb") as library:
        files = [("lib/ld-musl-x86_64.so.1", library.read()), ("server", (home / "server").read_bytes())]
    return tar(*((name, content, {"mode": 0o755}) for name, content in files))


def test_layers_unpack_as_a_container_engine_has_them(api, home, musl, scratch):
    owned = {"uid": 1234, "gid": 567}
    marked = {**owned, "mode": 0o6750, "mtime": 1e9, "pax_headers": {"SCHILY.xattr.user.note": "kept"}}
    first = tar(
        *(
            (f"t/{name}", "old")
            for name in ["gone", "gone-tree/a/b", "opaque/old", "opaque/sub/old", "to-dir", "to-file/a"]
        ),
        ("t/real", None),
        link("t/alias", "/t/real"),
        link("t/was-link", "real"),
        ("t/owned é", "x", marked),
        ("t/shared", "old"),
        link("t/twin", "t/shared", tarfile.LNKTYPE),
        ("run/service", None, owned),
        ("etc/hosts", ""),
        ("etc/ssl/certs/ca-certificates.crt", "the image's own\n"),
    )
    second = tar(
        ("t/.wh.gone", ""),
        ("t/.wh.gone-tree", ""),
        ("t/opaque/sub/deep/new", "new"),
        ("t/opaque/.wh..wh..opq", ""),
        ("t/opaque/later", "new"),
        ("t/to-dir", None, {"mode": 0o1777}),
        ("t/to-file", "new"),
        ("t/alias/through", "new"),
        ("t/was-link", None),
        ("t/shared", "new"),
        link("t/hard", "./t/owned é", tarfile.LNKTYPE),
        ("t/null", "", {"type": tarfile.CHRTYPE, "devmajor": 1, "devminor": 3}),
        ("../../t/outside", "new"),
    )
    layers = [(IMAGES / "busybox.tar").read_bytes(), musl, first, tar(), second]
    layout = Layout(scratch / "layout")
    push(layout.finish(layout.image(layers[:1], "arm64"), layout.image(layers)), "team/layers:1", "--all")
    ended = build(api, name="layers", registries=LOGINS, **{"from": f"{LOCAL}/team/layers:1"})
    assert "layer 5 of 5" in ended["log"]

    sandbox = api.create(template="layers")

    def sh(script):
        result = sandbox.exec("busybox", "sh", "-c", script)
        assert result["exit_code"] == 0, result
        return result["stdout"].splitlines()

    files = "alias hard null opaque opaque/later opaque/sub opaque/sub/deep opaque/sub/deep/new outside owned_é real"
    files += " real/through shared to-dir to-file twin was-link"
    assert sh("cd /t; find * | sort | tr ' ' _") == files.split()
    assert sh("cd /t; stat -c '%A %u:%g %h %Y' owned*; stat -c '%A %t,%T' null to-dir was-link; cat twin shared") == [
        "-rwsr-s--- 1234:567 2 1000000000",
        "crw-r--r-- 1,3",
        "drwxrwxrwt 0,0",
        "drwxr-xr-x 0,0",
        "oldnew",
    ]
    assert sh("/server /t/hard user.note; stat -c %u /run/service; grep -c localhost /etc/hosts") == [
        "kept",
        "1234",
        "2",
    ]
    assert sh("head -2 /etc/ssl/certs/ca-certificates.crt") == ["the image's own", "-----BEGIN CERTIFICATE-----"]
    # The kernel asks for the module, and the image has no modprobe.
    assert (
        sh("ip link add one type dummy; grep -o ^dummy /proc/modules; ls /lib/modules/$(uname -r)/modules.dep")[0]
        == "dummy"
    )


def test_an_image_with_no_shell_and_no_accounts_comes_by_token_in_zstd_and_serves(stack, home, musl, scratch):
    layout = Layout(scratch / "layout")
    config = {"Entrypoint": ["/server"], "Env": ["GREETING=a=b"], "User": "65532:7", "WorkingDir": "/lib"}
    # With padding of its own, since skopeo would reuse the gzip of a layer that it has seen.
    push(
        layout.finish(layout.image([musl + bytes(512)], plain=True, **config)),
        "bare",
        "--dest-compress-format=zstd",
        "--dest-compress",
    )
    manifest = run(
        "skopeo", "inspect", "--raw", "--tls-verify=false", f"--creds=ci:{PASSWORD}", f"docker://{LOCAL}/bare"
    )
    (scratch / "auth.json").write_text(json.dumps({"auths": {REMOTE: {"auth": BASIC}}}), encoding="utf-8-sig")
    source = f"{REMOTE}/bare@{digest(manifest.encode())}"
    assert "zstd" in manifest
    assert "it may need a login" in stack.berth("template", "import", "bare", source).err
    result = stack.berth(
        "template", "import", "bare", source, "--auth-file", scratch / "auth.json", "--ready-port=8000"
    )
    sandbox = stack.api.create(template="bare")
    assert (result.returncode, result.out) == (0, sandbox.get()["template_digest"] + "\n")
    assert stack.api.request("GET", f"{sandbox.path}/ports/8000/").body == b"a=b as 65532:7 in /lib"
    assert sandbox.exec("sh")["exit_code"] == 127
    assert PASSWORD not in stack.logs() + stack.sql("SELECT builds::text FROM builds")


@pytest.mark.full
def test_archives_of_both_kinds_import(stack, musl, scratch):
    layout = Layout(scratch / "layout")
    source = layout.finish(layout.image([musl, tar(("note", "archived"))]))
    for kind in "docker-archive", "oci-archive":
        skopeo_copy(source, f"{kind}:{scratch}/{kind}.tar")
    run("gzip", scratch / "oci-archive.tar")
    imports = [stack.berth("template", "import", "saved", "-", input=(scratch / "docker-archive.tar").read_bytes())]
    imports += [stack.berth("template", "import", "oci", scratch / name) for name in ["oci-archive.tar.gz", "layout"]]
    assert [result.returncode for result in imports] == [0, 0, 0], [result.err for result in imports]
    assert imports[1].out == imports[2].out
    assert [stack.api.create(template=name).file("GET", "/note").body for name in ["saved", "oci"]] == [b"archived"] * 2


def test_damaged_images_are_refused_and_leave_nothing(stack, api, home, scratch):
    def refusal(body=None, **options):
        ended = attempt(api, body, name="bad", registries=LOGINS, **options)
        assert ended["state"] == "failed"
        return ended["error"]

    whole = tar(("file", bytes(range(256)) * 1000))
    layout = Layout(scratch / "layout")
    image = layout.image([whole])
    push(layout.finish(image), "damaged")
    layer = json.loads((layout.dir / "blobs" / image["digest"].replace(":", "/")).read_text())["layers"][0]["digest"][
        7:
    ]
    stored = home / f"storage/docker/registry/v2/blobs/sha256/{layer[:2]}/{layer}/data"
    content = stored.read_bytes()
    for damaged, expected in (content[:-9], "is truncated"), (content[:-1] + b"x", "has the wrong digest"):
        stored.write_bytes(damaged)
        assert f"layer 1: sha256:{layer} {expected}" in refusal(**{"from": f"{LOCAL}/damaged"})
    assert "answered 404" in refusal(**{"from": f"{LOCAL}/damaged:missing"})

    def archive(**options):
        layout.finish(layout.image(**options))
        return tar(*((str(p.relative_to(layout.dir)), p.read_bytes()) for p in layout.dir.rglob("*") if p.is_file()))

    assert "layer 1: the archive is damaged" in refusal(archive(layers=[whole[:100000]]), archive=True)
    assert "linux/amd64" in refusal(archive(layers=[whole], architecture="arm64"), archive=True)
    assert "index.json" in refusal(whole, archive=True)
    submit(api, whole[:100000], name="bad", archive=True).refused(400, "invalid_request", "damaged")
    bomb = tarfile.TarInfo("bomb")
    bomb.size = 601 << 20
    submit(api, bomb.tobuf(), name="bad", archive=True).refused(400, "invalid_request", "larger than 600 MiB")
    with (scratch / "huge.tar").open("w") as huge:
        huge.truncate(bomb.size)
    assert "larger than 600 MiB" in stack.berth("template", "import", "bad", scratch / "huge.tar").err
    assert (api.ids(), own_templates(api)) == ([], [])


def test_a_registry_is_held_to_the_gateway_s_rules(api, internet):
    internet.routes["v2"] = lambda origin: origin.answer(b"", 307, Location="http://127.0.0.2:5000/v2/")
    for host, expected in [
        ("banned.example.com", "the operator denies it"),
        ("host.example.com", "the host's own"),
        ("127.0.0.2:5000", "gateway.allow_private"),
        (api.address, "the host's own"),
        ("untrusted.example.com", "certificate"),
        ("redirects.example.com", "127.0.0.2: its address is private"),
    ]:
        assert expected in attempt(api, name="bad", **{"from": f"{host}/app"})["error"]
    assert (internet.hosts(), "banned.example.com" in internet.lookups) == (["redirects.example.com"], False)


@pytest.mark.full
def test_dockerd_runs_a_container_inside_a_sandbox(api, scratch):
    layout = Layout(scratch / "layout")
    skopeo_copy(layout.finish(layout.image([(IMAGES / "docker.tar").read_bytes()])), f"oci-archive:{scratch}/a.tar")
    config = {"command": ["dockerd"], "ready_command": ["docker", "info"], "ready_timeout": "5m"}
    build(
        api,
        (scratch / "a.tar").read_bytes(),
        name="docker",
        archive=True,
        config=config,
        resources={"memory_mib": 1024},
    )
    sandbox = api.create(template="docker")
    sandbox.file("PUT", "/busybox.tar", (IMAGES / "busybox.tar").read_bytes()).expect(200)
    assert sandbox.sh("docker import /busybox.tar busybox >&2 && docker info -f '{{.Driver}}'") == "overlay2\n"
    sandbox.sh("docker run -d -p 8000:80 busybox busybox sh -c 'echo inside > index.html; httpd -f'")
    wait_until(lambda: api.request("GET", f"{sandbox.path}/ports/8000/").body == b"inside\n", "the container serves")
