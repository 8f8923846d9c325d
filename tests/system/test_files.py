"""Reading, writing, listing and watching files."""

import base64
import hashlib
import http.client
import io
import itertools
import os
import signal
import tarfile
import time

import pytest
from api import Events, wait_until
from e2b_clients import control, raw

MIB = 1 << 20


def entry(name, kind=tarfile.REGTYPE, data=b"", **fields):
    info = tarfile.TarInfo(name)
    info.type, info.size = kind, len(data)
    for field, value in fields.items():
        setattr(info, field, value)
    return info, data


def archive_of(*entries, mode="w"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for info, data in entries:
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


@pytest.mark.parametrize("size", [0, 20000, 65536, 3 * MIB + 1])
@pytest.mark.core
def test_a_file_goes_up_and_comes_down_the_same(sandbox, size):
    data = os.urandom(size)
    written = sandbox.file("PUT", "/new/deep/file", data).expect(200)
    assert (written["size_bytes"], written["mode"], written["name"], written["file_type"]) == (
        size,
        0o644,
        "file",
        "file",
    )
    assert sandbox.sh("sha256sum < /new/deep/file").split()[0] == hashlib.sha256(data).hexdigest()
    read = sandbox.file("GET", "/new/deep/file")
    assert (read.body == data, read.headers["Content-Length"]) == (True, str(size))


@pytest.mark.full
def test_a_file_larger_than_the_guest_s_memory_passes_in_flat_memory(stack, api):
    sandbox = api.create(resources={"memory_mib": 128, "disk_mib": 768})
    block, sent, received, before = os.urandom(MIB), hashlib.sha256(), hashlib.sha256(), stack.memory_mib()

    def pieces():
        for number in range(150):
            sent.update(piece := number.to_bytes(4) + block)
            yield piece

    sandbox.file("PUT", "/big", pieces()).expect(200)
    connection, response = api.open("GET", f"{sandbox.path}/files?path=/big")
    with Events(connection, response):
        time.sleep(3)
        stack.assert_memory_flat(before)
        while piece := response.read(MIB):
            received.update(piece)
    assert received.digest() == sent.digest()
    stack.assert_memory_flat(before)


@pytest.mark.core
def test_a_transfer_survives_a_restart_of_the_node_agent_and_the_bus(stack, api, sandbox):
    data = os.urandom(12 * MIB)

    def pieces():
        yield data[: 6 * MIB]
        stack.kill("node")
        yield data[6 * MIB :]

    sandbox.file("PUT", "/file", pieces()).expect(200)
    connection, response = api.open("GET", f"{sandbox.path}/files?path=/file")
    with Events(connection, response):
        first = response.read(MIB)
        stack.kill("node")
        stack.kill("nats")
        assert first + response.read() == data


def test_ranges(sandbox):
    sandbox.file("PUT", "/f", b"0123456789")
    for header, status, body, content_range in [
        ("bytes=2-4", 206, b"234", "bytes 2-4/10"),
        ("bytes=7-", 206, b"789", "bytes 7-9/10"),
        ("bytes=-2", 206, b"89", "bytes 8-9/10"),
        ("bytes=8-99", 206, b"89", "bytes 8-9/10"),
        ("bytes=-99", 206, b"0123456789", "bytes 0-9/10"),
        ("bytes=0-1,3-4", 200, b"0123456789", None),
        ("bytes=4-2", 200, b"0123456789", None),
    ]:
        answer = sandbox.file("GET", "/f", headers={"Range": header})
        assert (answer.status, answer.body, answer.headers["Content-Range"]) == (status, body, content_range)
    assert sandbox.file("GET", "/f", headers={"Range": "bytes=10-"}).status == 416
    assert sandbox.file("HEAD", "/f").headers["Content-Length"] == "10"


def test_a_broken_upload_leaves_the_old_file_and_nothing_else(api, sandbox):
    def used():
        return api.get(f"{sandbox.path}/stats")["disk"]["used_bytes"]

    sandbox.file("PUT", "/d/file", b"old")
    before = used()
    connection = http.client.HTTPConnection(api.address)
    headers = {"Authorization": f"Bearer {api.key}", "Content-Length": str(20 * MIB)}
    connection.request("PUT", f"{sandbox.path}/files?path=/d/file", b"n" * (10 * MIB), headers)
    wait_until(lambda: used() > before + 5 * MIB, "half has arrived")
    assert sandbox.sh("ls -A /d; cat /d/file") == "file\nold"
    connection.close()
    wait_until(lambda: used() < before + MIB, "its room is given back")
    assert sandbox.sh("ls -A /d; cat /d/file") == "file\nold"


def test_every_acknowledged_call_survives_a_crash(stack, api, sandbox):
    """Each comes last before a crash of its own, since a later call's sync would cover for it."""

    def e2b_upload(box, query, body, **headers):
        token = control(api, "POST", f"/sandboxes/{box.id[4:]}/connect", {"timeout": 900}).json["envdAccessToken"]
        return raw(api, "POST", f"/files{query}", body, X_Access_Token=token, **headers)

    part = '--b\r\nContent-Disposition: form-data; name="file"; filename="/d/parts/{0}"\r\n\r\n{0}\r\n'
    parts, multipart = f"{part.format('a')}{part.format('b')}--b--".encode(), "multipart/form-data; boundary=b"
    sandbox.sh("mkdir /d; echo old | tee /d/old /d/doomed; sync")
    archive = archive_of(*(entry(f"deep/{number}", data=b"x") for number in range(50)))
    cases = [
        (lambda box: box.file("PUT", "/d/new/deep/file", b"new"), "cat /d/new/deep/file", "new"),
        (lambda box: box.file("PUT", "/d/tar", archive, route="archive"), "cat /d/tar/deep/*", "x" * 50),
        (lambda box: box.files("mkdir", path="/d/a/b", mode="0700"), "stat -c %a /d/a/b", "700\n"),
        (lambda box: box.files("rename", old_path="/d/old", new_path="/d/to/name"), "cat /d/old /d/to/*", "old\n"),
        (lambda box: box.files("remove", path="/d/doomed"), "cat /d/doomed", ""),
        (lambda box: e2b_upload(box, "?path=/d/e2b/file", b"e2b"), "cat /d/e2b/*", "e2b"),
        (lambda box: e2b_upload(box, "", parts, Content_Type=multipart), "cat /d/parts/*", "ab"),
    ]
    # The fourth crash in a row would leave a sandbox failed.
    boxes = [sandbox, *sandbox.fork(count=2)]
    for index, (call, script, expected) in enumerate(cases):
        box = boxes[index // 3]
        vmm = stack.vmms()[stack.vm_of(box)]
        call(box).expect(200)
        os.kill(vmm, signal.SIGKILL)
        box.event("recovered", index % 3 + 1)
        assert box.exec("sh", "-c", script)["stdout"] == expected, script


def test_an_upload_to_a_full_disk_says_so(sandbox):
    sandbox.sh("echo old > /file; fallocate -l $(($(df --output=avail -B1 / | tail -1) - 5000000)) /fill")
    sandbox.file("PUT", "/file", b"x" * (60 * MIB)).refused(409, "failed_precondition", "disk is full")
    assert sandbox.file("GET", "/file").body == b"old\n"


def test_what_is_not_a_regular_file_gets_a_prompt_answer(sandbox):
    sandbox.sh("mkfifo /fifo; ln -s loop /loop")
    for path, cause in [("/fifo", "FIFO"), ("/dev/zero", "device"), ("/etc", "directory"), ("/loop", "symbolic links")]:
        sandbox.file("GET", path).refused(400, "invalid_request", cause)
        sandbox.file("PUT", path, b"x").refused(400, "invalid_request", cause)
    sandbox.file("GET", "/missing").refused(404, "not_found", "/missing")
    sandbox.file("GET", "").refused(400, "invalid_request", "path")
    sandbox.file("GET", "/f", mod="1").refused(400, "invalid_request", "mod")
    sandbox.file("PUT", "/f", b"", mode="999").refused(400, "invalid_request", "octal")
    sandbox.file("PUT", "/new/", b"").refused(400, "invalid_request", "slash")
    assert sandbox.file("GET", "/proc/version").body.startswith(b"Linux version")
    assert sandbox.file("GET", "/sys/class/net/lo/mtu").body == b"65536\n"


def test_a_write_respects_users_modes_and_links(sandbox):
    mine = sandbox.file("PUT", "project/run.sh", b"echo 1", user="user", mode="0750").expect(200)
    assert (mine["path"], mine["owner_uid"], mine["mode"]) == ("/home/user/project/run.sh", 1000, 0o750)
    assert sandbox.sh("stat -c %U /home/user/project; ln -s project/run.sh /home/user/link") == "user\n"
    replaced = sandbox.file("PUT", "/home/user/link", b"echo 2").expect(200)
    assert (replaced["owner_uid"], replaced["mode"]) == (1000, 0o750)
    assert sandbox.sh("readlink link; ./link", user="user") == "project/run.sh\n2\n"
    sandbox.file("PUT", "/etc/passwd", b"", user="user").refused(403, "forbidden")
    sandbox.file("GET", "/etc/shadow", user="user").refused(403, "forbidden")
    assert sandbox.file("GET", "/etc/shadow").status == 200
    sandbox.file("GET", "x", user="nobody-here").refused(400, "invalid_request", "nobody-here")


def test_a_write_has_its_own_group_whatever_came_before(sandbox):
    for index, (user, gid) in enumerate([("root:50", 50), ("root", 0), ("1000:60", 60), ("root:50", 50), ("root", 0)]):
        assert sandbox.file("PUT", f"/tmp/{index}", b"x", user=user).expect(200)["owner_gid"] == gid


@pytest.mark.parametrize(
    "name", [b" a+b&c=%41?#'\"\\ ", b"two\nlines", "e\u0301 \u00e9 😀".encode(), b"\xff\xfe", b"-" * 255]
)
def test_any_name_works(sandbox, name):
    path = b"/d/" + name
    raw = {"path_base64": base64.b64encode(path).decode()}
    sandbox.file("PUT", path, b"data").expect(200)
    assert sandbox.sh("cd /d; printf %s * | base64 -w0") == base64.b64encode(name).decode()
    (listed,) = sandbox.files("list", path="/d").expect(200)["data"]
    assert (base64.b64decode(listed["path_base64"]) if "path_base64" in listed else listed["path"].encode()) == path
    assert sandbox.files("stat", **raw).expect(200) == listed

    packed = sandbox.file("GET", "/d", route="archive").body
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        assert [os.fsencode(packed_name) for packed_name in archive.getnames()] == [name]
    sandbox.file("PUT", "/pax", archive_of(entry(os.fsdecode(name), data=b"pax")), route="archive").expect(200)
    assert sandbox.file("GET", b"/pax/" + name).body == b"pax"
    sandbox.files("remove", **raw).expect(200)
    assert sandbox.file("GET", path).status == 404


def test_stat_mkdir_rename_and_remove(sandbox):
    made = sandbox.files("mkdir", path="/a/b/c", mode="0700").expect(200)
    assert (made["file_type"], made["mode"]) == ("directory", 0o700)
    sandbox.files("mkdir", path="/a/b/c").expect(200)
    sandbox.files("mkdir", path="/a/b/c", recursive=False).refused(409, "conflict")
    sandbox.files("mkdir", path="/etc/passwd").refused(409, "conflict", "not a directory")
    sandbox.sh("touch -d 2020-01-02T03:04:05Z /a/b/file; mkdir /kept; touch /kept/file; ln -s /kept /a/link")
    link = sandbox.files("stat", path="/a/link").expect(200)
    assert (link["file_type"], link["symlink_target"]) == ("symlink", "/kept")

    moved = sandbox.files("rename", old_path="/a/b/file", new_path="/a/new/name").expect(200)
    assert (moved["path"], moved["modified_at"]) == ("/a/new/name", "2020-01-02T03:04:05.000000Z")
    sandbox.files("rename", old_path="/a/b/file", new_path="/x/y").refused(404, "not_found")
    sandbox.files("remove", path="/a").refused(409, "conflict", "recursive")
    for path in ["/", "//", "/a/..", ""]:
        sandbox.files("remove", path=path, recursive=True).refused(400, "invalid_request")
    sandbox.files("remove", path="/a/", recursive=True).expect(200)
    sandbox.files("remove", path="/a").refused(404, "not_found")
    assert sandbox.sh("ls /kept") == "file\n"


@pytest.mark.parametrize(("depth", "limit"), [(1, 100), (2, 7), (9, 2), (9, 1000)])
def test_a_list_pages_through_a_tree(sandbox, depth, limit):
    sandbox.sh("mkdir -p /t/{a,a.b,c}/{x,y}/deep; touch /t/f{1..25} /t/{a,c}/x/{1,deep/2}; ln -s /usr /t/link")
    paths, cursor = [], ""
    while cursor is not None:
        page = sandbox.files("list", path="/t", depth=depth, limit=limit, cursor=cursor).expect(200)
        paths, cursor = paths + [item["path"] for item in page["data"]], page["next_cursor"]
    assert paths == sorted(sandbox.sh(f"find /t -mindepth 1 -maxdepth {depth}").split(), key=lambda p: p.split("/"))
    sandbox.files("list", path="/t/f1").refused(400, "invalid_request", "Not a directory")
    sandbox.files("list", path="/t", cursor="2f78").refused(400, "invalid_request", "cursor")


@pytest.mark.core
def test_a_directory_goes_up_and_comes_down_as_tar(sandbox):
    data = os.urandom(MIB)
    upload = archive_of(
        entry("./", tarfile.DIRTYPE, mode=0o777),
        entry("closed", tarfile.DIRTYPE, mode=0o555),
        entry("closed/run", data=data, mode=0o4755, mtime=1600000000),
        entry("implied/parent/" + "n" * 200, data=b"long"),
        entry("soft", tarfile.SYMTYPE, linkname="/etc/passwd"),
        entry("hard", tarfile.LNKTYPE, linkname="closed/run"),
        entry("empty", tarfile.DIRTYPE, mode=0o700),
        mode="w:gz",
    )
    sandbox.file("PUT", "out", upload, route="archive", user="user").expect(200)
    listing = sandbox.sh("cd /home/user/out; stat -c '%n %a %U %h' . closed closed/run empty")
    assert listing == ". 755 user 5\nclosed 555 user 2\nclosed/run 755 user 2\nempty 700 user 2\n"
    with tarfile.open(fileobj=io.BytesIO(sandbox.file("GET", "/home/user/out", route="archive").body)) as archive:
        assert len(archive.getnames()) == 8
        assert (archive.extractfile("hard").read() == data, archive.getmember("closed/run").mtime) == (True, 1600000000)
        assert archive.getmember("soft").linkname == "/etc/passwd"
    sandbox.file("PUT", "/x", b"not an archive" * 100, route="archive").refused(400, "invalid_request", "not tar")
    cut = archive_of(entry("file", data=data))[:500000]
    sandbox.file("PUT", "/x", cut, route="archive").refused(400, "invalid_request", "damaged")
    assert sandbox.sh("ls -A /x") == ""
    sandbox.file("GET", "/etc/passwd", route="archive").refused(400, "invalid_request", "Not a directory")


def test_a_recursive_watch_follows_new_and_moved_directories(api, sandbox):
    def expect(script, *wanted):
        sandbox.sh(script)
        missing = set(wanted)
        while missing:
            event = next(events)
            assert "/old/after" not in event["path"]
            missing.discard((event["kind"], event["path"]))

    sandbox.sh("mkdir -p /w/old/deep")
    with api.events(f"{sandbox.path}/files:watch?path=/w&recursive=true") as stream:
        events = iter(stream)
        expect("echo x > /w/old/deep/f", ("created", "/w/old/deep/f"), ("modified", "/w/old/deep/f"))
        expect("mkdir -p /w/a/b/c; touch /w/a/b/c/f", ("created", "/w/a/b"), ("created", "/w/a/b/c/f"))
        expect("mv /w/old /w/new", ("renamed", "/w/old"), ("created", "/w/new"))
        expect("touch /w/new/after; rm /w/new/deep/f", ("created", "/w/new/after"), ("removed", "/w/new/deep/f"))
        sandbox.sh("rm -r /w")
        *_, gone, closed = events
        assert (gone["kind"], gone["path"], closed["reason"]) == ("removed", "/w", "path_gone")
    sandbox.file("GET", "/w", route="files:watch").refused(404, "not_found")


def test_a_watch_of_one_file_outlives_its_replacement(api, sandbox):
    sandbox.file("PUT", "/w/f", b"1")
    with api.events(f"{sandbox.path}/files:watch?path=/w/f") as stream:
        sandbox.file("PUT", "/w/other", b"")
        sandbox.file("PUT", "/w/f", b"2")
        sandbox.sh("echo 3 >> /w/f")
        events = iter(stream)
        assert [(e["kind"], e["path"]) for e in [next(events), next(events)]] == [
            ("created", "/w/f"),
            ("modified", "/w/f"),
        ]


def test_a_watch_tells_only_of_the_real_files(api, sandbox):
    sandbox.sh("mkdir /w; touch /w/old")
    with api.events(f"{sandbox.path}/files:watch?path=/w&recursive=true") as stream:
        for name in ["new", "old", "deep/file"]:
            sandbox.file("PUT", f"/w/{name}", b"text").expect(200)
        sandbox.file("PUT", "/w", archive_of(entry("old", data=b"1"), entry("tar")), route="archive").expect(200)
        sandbox.sh("cd /w; echo text > '#12'; mkdir .berth-mine end")
        seen = [(e["kind"], e["path"][3:]) for e in itertools.takewhile(lambda e: e["path"] != "/w/end", stream)]
    created = {("created", name) for name in ["new", "old", "deep", "deep/file", "tar", "#12", ".berth-mine"]}
    assert set(seen) == {*created, ("modified", "#12")}


def test_an_idempotency_key_compares_an_upload_s_content(sandbox):
    def put(data):
        return sandbox.file("PUT", "/f", iter([data]), {"Idempotency-Key": "upload"})

    data = os.urandom(MIB)
    assert put(data).expect(200) == put(data).expect(200)
    put(data[::-1]).refused(409, "idempotency_conflict")
    assert sandbox.file("GET", "/f").body == data
