"""Large DNS answers, and SRV and TXT records."""

import json
import socket
import struct

import pytest
from egress import domain, fetch, policy
from internet import ORIGIN, RAW_PORT, SECOND

A, MX, TXT, SRV = 1, 15, 16, 33
# Prints each query's records. The C library turns to TCP by itself when an answer is truncated.
QUERY = """
import ctypes, json, sys
def query(name, kind):
    buffer = ctypes.create_string_buffer(65536)
    size = ctypes.CDLL("libc.so.6").res_query(name.encode(), 1, kind, buffer, len(buffer))
    rest, records = buffer.raw[12 + len(name) + 6 : max(size, 0)], []
    while rest:
        end = 12 + int.from_bytes(rest[10:12], "big")
        records, rest = [*records, rest[12:end].hex()], rest[end:]
    return records
print(json.dumps([query(*case) for case in json.load(sys.stdin)]))
"""


@pytest.fixture
def stack(wired_stack):
    return wired_stack


def counted(*texts):
    return b"".join(bytes([len(text)]) + text for text in texts)


def srv(target):
    return struct.pack("!HHH", 1, 2, RAW_PORT) + counted(*target.encode().split(b"."), b"")


def query(sandbox, *cases):
    answers = json.loads(sandbox.sh('python3 -c "$QUERY"', env={"QUERY": QUERY}, input=json.dumps(cases)))
    return [[bytes.fromhex(record) for record in records] for records in answers]


def test_an_allowed_name_has_its_large_answers_and_its_srv_and_txt_records(api, internet):
    cluster, service = "cluster.example.com", "_mongodb._tcp.cluster.example.com"
    shards = [srv(f"shard-{index}.db.example.org") for index in range(50)]
    texts = [counted(b"authSource=admin"), counted(b"a" * 255, b"", b"\0\xff\\." * 50), *[counted(b"b" * 255)] * 8]
    internet.records |= {
        ("many.example.com", A): [socket.inet_aton(ORIGIN)] * 100,
        (cluster, A): [],
        (cluster, TXT): texts,
        (cluster, MX): [b"\0\0" + counted(b"mail", b"")],
        (service, SRV): [*shards, srv("elsewhere.example.net"), srv("second.example.com")],
        ("second.example.com", TXT): [counted(b"of a denied address")],
        ("many.example.com", TXT): [counted(b"c" * 255)] * 70,
    }
    rules = [domain("many"), domain("cluster"), domain("second"), {"wildcard_domain": "*.db.example.org"}]
    sandbox = api.create(network_policy={"version": "v1", **policy(*rules, deny=[{"ip": SECOND}])})
    assert json.loads(fetch(sandbox, "https://many.example.com"))["at"] == ORIGIN
    assert query(sandbox, (service, SRV), (cluster, TXT)) == [[*shards, srv("elsewhere.example.net")], texts]
    assert "elsewhere.example.net" not in internet.lookups
    assert query(sandbox, ("second.example.com", TXT), ("many.example.com", TXT), (cluster, SRV)) == [[]] * 3
    reasons = {(entry["host"], entry["reason"].rpartition(": ")[2]) for entry in sandbox.decisions("")}
    assert ("many.example.com", "the name has more than 128 records, or 16384 bytes of them") in reasons

    # No label of the guest's own choice gets out, and no other type.
    internet.lookups.clear()
    cases = [(f"_secret._tcp.{cluster}", SRV), (f"secret.{service}", SRV), (f"_mongodb._tcp.secret.{cluster}", SRV)]
    cases += [(f"_mongodb._tcp.{service}", SRV), (service, TXT), (service, A), (f"secret.{cluster}", TXT)]
    cases += [("_mongodb._tcp.elsewhere.example.net", SRV), ("elsewhere.example.net", A), (cluster, MX), (cluster, 255)]
    assert query(sandbox, *cases) == [[]] * len(cases)
    sandbox.set_policy(*rules, deny=[{"wildcard_domain": f"*.{cluster}"}])
    assert query(sandbox, (service, SRV)) == [[]]
    sandbox.set_policy({"wildcard_domain": "*.example.org"}, deny=[domain("cluster")], default_action="allow")
    assert query(sandbox, (service, SRV), (cluster, TXT)) == [[]] * 2
    assert internet.lookups == []

    # With no address the name may be an internal one, which only a rule of its own opens.
    sandbox.set_policy(deny=[{"wildcard_domain": "*.example.org"}, domain("second")], default_action="allow")
    assert query(sandbox, (cluster, TXT), (service, SRV)) == [texts[:1], [srv("elsewhere.example.net")]]


def test_a_policy_may_name_its_version(stack, api, scratch):
    sandbox, file = api.create(), scratch / "policy.json"
    file.write_text(json.dumps({"version": "v1", **policy(domain("api"))}))
    assert stack.berth("network", "set", sandbox.id, "--network-policy", file).returncode == 0
    path = f"/v1/sandboxes/{sandbox.id}/network-policy"
    assert api.get(path)["egress"]["allow"] == [domain("api")]
    assert api.request("PUT", path, {"version": "v2"}).expect(400)["message"] == "version must be one of: v1"
