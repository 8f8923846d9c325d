"""Compressed answers to requests with a credential, and clients that have a token of their own."""

import base64
import ctypes
import gzip
import hashlib
import json
import random
import shutil
import subprocess
import zlib
from pathlib import Path

import pytest
from egress import add_credential, fetch, policy, sent, workers
from stack import proc_status

API, H2 = "api.example.com", "h2.example.com"
OPEN = policy({"wildcard_domain": "*.example.com"})
VALUE = "token-0123456789"


@pytest.fixture
def stack(wired_stack):
    yield wired_stack
    for credential in wired_stack.api.get("/v1/credentials")["data"]:
        wired_stack.api.request("DELETE", f"/v1/credentials/{credential['id']}")


def brotli(data):
    room = ctypes.c_size_t(len(data) + 1024)
    out, compress = ctypes.create_string_buffer(room.value), ctypes.CDLL("libbrotlienc.so.1").BrotliEncoderCompress
    assert compress(2, 22, 0, ctypes.c_size_t(len(data)), data, ctypes.byref(room), out)
    return out.raw[: room.value]


def zstd(data):
    return subprocess.check_output(["zstd", "-c"], input=data)


def test_a_compressed_answer_is_decompressed_and_masked(stack, api, internet):
    def serve(name, coding, body, status=200):
        internet.canned[f"/{name}"] = status, {"content-encoding": coding, "content-length": str(len(body))}, body

    # Packed, it is larger than the window of an HTTP/2 stream.
    noise = random.Random(1)
    text = "".join(noise.randbytes(1500).hex() + VALUE for _ in range(400)).encode()
    masked = hashlib.sha256(text.replace(VALUE.encode(), b"*" * 16)).hexdigest()
    packers = {"gzip": gzip.compress, "deflate": zlib.compress, "br": brotli, "zstd": zstd}
    for coding, pack in packers.items():
        serve(coding, coding, pack(text))
    short = gzip.compress(f"a line\n{VALUE}".encode(), 0)
    serve("short", "identity, GZIP", short)
    serve("empty", "gzip", b"")
    serve("cut", "gzip", short[:-9])
    serve("plain", "gzip", VALUE.encode())
    serve("twice", "gzip, gzip", gzip.compress(short))
    serve("unknown", "compress", short)
    serve("range", "gzip", short, 206)
    serve("bomb", "gzip", gzip.compress(bytes(1 << 24)) * 64)
    add_credential(api, "tracker", VALUE, hosts=[API, H2])
    sandbox = api.create(network_policy=OPEN, credentials=["tracker"])
    whole = f"a line\n{'*' * 16}"

    for host in API, H2:
        each = " ".join(f"-o {coding} https://{host}/{coding}" for coding in packers)
        report = "%{num_connects}%header{content-encoding}%header{content-length} "
        printed = sandbox.sh(f"curl -sS -w '{report}' {each}; sha256sum {' '.join(packers)}").split()
        assert (printed[:4], printed[4::2]) == (["1", "0", "0", "0"], [masked] * 4)
        assert fetch(sandbox, f"https://{host}/empty", f"https://{host}/short") == whole
        refused = [f"-o /dev/null https://{host}/{name}" for name in ("twice", "unknown", "range")]
        assert sandbox.sh(f"curl -s -w '%{{http_code}} ' {' '.join(refused)}") == "502 " * 3
        damaged = sandbox.sh(f"for name in cut plain; do curl -s https://{host}/$name || echo failed; done")
        assert damaged.replace("a line\n", "") == "failed\n" * 2

    head = fetch(sandbox, "-I", f"https://{API}/short").lower()
    assert ("content-encoding" in head, "content-length" in head) == (False, False)
    assert fetch(sandbox, "--http1.0", "--no-alpn", f"https://{API}/short") == whole

    def unsized(origin):
        chunked = "chunked" in origin.path
        framed = b"".join(b"1\r\n%c\r\n" % byte for byte in short) + f"0\r\nX-Late: {VALUE}\r\n\r\n".encode()
        origin.wfile.write(
            b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n" + b"Transfer-Encoding: chunked\r\n" * chunked
        )
        origin.wfile.write(b"\r\n" + (framed if chunked else short[:-9] if "cut" in origin.path else short))
        origin.close_connection = True

    internet.routes["unsized"] = unsized
    assert fetch(sandbox, "-D", "/head", f"https://{API}/unsized/chunked", f"https://{API}/unsized") == whole * 2
    assert f"X-Late: {'*' * 16}" in sandbox.sh("cat /head")
    assert sandbox.sh(f"curl -s https://{API}/unsized/cut || echo failed").replace("a line\n", "") == "failed\n"

    # A gigabyte is unpacked only as fast as it is read.
    (worker,) = workers(stack)
    before = int(proc_status(worker)["VmHWM"].split()[0])
    for host in API, H2:
        assert sandbox.sh(f"curl -s https://{host}/bomb | (sleep 1; head -c 1000000 | wc -c)") == "1000000\n"
    assert int(proc_status(worker)["VmHWM"].split()[0]) - before < 64 * 1024


def basic(pair):
    return "Basic " + base64.b64encode(pair.encode()).decode()


def test_git_lfs_keeps_the_token_that_its_server_has_issued(stack, api, internet):
    expected = basic(f"x-access-token:{VALUE}")
    files = {"issued": b"with a token of its own\n", "echoed": b"with the header of the batch request\n"}
    names = {hashlib.sha256(content).hexdigest(): name for name, content in files.items()}
    tokens = {"batch": expected, "issued": "RemoteAuth for-one-object", "echoed": expected}

    def serve_lfs(origin):
        name = origin.path.rpartition("/")[2]
        if origin.headers["Authorization"] != tokens.get(name):
            return origin.answer(b"", 403)
        if name in files:
            return origin.answer(files[name])
        objects = json.loads(origin.body)["objects"]
        for item in objects:
            name = names[item["oid"]]
            download = {"href": f"https://{API}/lfs/{name}", "header": {"Authorization": tokens[name]}}
            item["actions"] = {"download": download}
        origin.answer(json.dumps({"objects": objects}).encode(), Content_Type="application/vnd.git-lfs+json")

    internet.routes["lfs.git"] = internet.routes["lfs"] = serve_lfs
    made = stack.berth(
        "credential", "create", "git", "--git", "--host", API, "--host", H2, "--json", input=VALUE.encode()
    )
    assert json.loads(made.out)["inject"] == {"basic_user": "x-access-token", "keep_existing": True}
    sandbox = api.create(network_policy=OPEN, credentials=["git"])
    sandbox.file("PUT", "/usr/local/bin/git-lfs", Path(shutil.which("git-lfs")).read_bytes()).expect(200)
    script = "set -e; chmod +x /usr/local/bin/git-lfs; git init -q work; cd work"
    for oid, name in names.items():
        pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {len(files[name])}"
        script += f"; echo '{pointer}' > {name}; echo '{name} filter=lfs' >> .gitattributes"
    script += "; git add .; git -c user.name=test -c user.email=test@example.com commit -qm pointers"
    script += (
        f"; git remote add origin https://{API}/lfs; git lfs install --local >&2; git lfs pull >&2; cat issued echoed"
    )
    assert sandbox.sh(script).encode() == b"".join(files.values())

    internet.forget()
    own = ["Bearer own", basic("me:own"), "Basic !"]
    placeholders = ["Bearer berth-placeholder-git", basic("me:berth-placeholder-git"), ""]
    for host in API, H2:
        turns = [["--next", "-H", f"Authorization: {header}", f"https://{host}"] for header in own + placeholders]
        fetch(sandbox, *[word for turn in turns for word in turn][1:])
        assert sent(internet) == own + [expected] * 3

    internet.routes["last-header"] = lambda origin: origin.answer(VALUE.encode())
    assert fetch(sandbox, "-H", "Authorization: own", f"https://{API}/last-header") == "*" * len(VALUE)

    body = {"name": "other", "value": VALUE, "hosts": [API], "inject": {"query": "key", "keep_existing": True}}
    assert "only with header or basic_user" in api.request("POST", "/v1/credentials", body).expect(400)["message"]
    made = stack.berth("credential", "create", "other", "--keep-existing", "--host", API, "--json", input=b"value")
    assert json.loads(made.out)["inject"] == {
        "header": "Authorization",
        "format": "Bearer {value}",
        "keep_existing": True,
    }
