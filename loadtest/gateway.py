"""The gateway's worker beside one nginx worker, each ending TLS from wrk and making new TLS to the same origin."""

import re
import subprocess
import time
from pathlib import Path

from harness import BUILD, Stack, background, children, running
from results import at_most, report, report_rate

NAME, ORIGIN, NGINX, GATEWAY = "origin.example.com", "127.0.0.2", "127.0.0.3", "169.254.0.1"
SAMPLES, SECONDS, BULK_MIB = 7, 3, 64

# One A record for every name.
RESOLVER = f"""
import socket
server = socket.socket(type=socket.SOCK_DGRAM)
server.bind(("{ORIGIN}", 53))
while True:
    query, client = server.recvfrom(512)
    record = bytes.fromhex("c00c000100010000003c0004") + socket.inet_aton("{ORIGIN}")
    server.sendto(query[:2] + bytes.fromhex("81800001000100000000") + query[12:] + record, client)
"""


def _nginx(folder: Path, name: str, address: str, location: str, more: str = "") -> list[str | Path]:
    temporary = " ".join(f"{kind}_temp_path .;" for kind in ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"])
    (folder / f"{name}.conf").write_text(f"""
        daemon off; master_process off; pid {name}.pid; events {{}}
        http {{ access_log off; keepalive_requests 100000000; {temporary} {more}
          server {{ listen {address}:443 ssl; ssl_certificate origin.pem; ssl_certificate_key origin.key;
            ssl_protocols TLSv1.3; ssl_conf_command Ciphersuites TLS_AES_128_GCM_SHA256;
            location / {{ {location} }} }} }}""")
    return [folder.parent / "usr/sbin/nginx", "-e", "stderr", "-p", folder, "-c", f"{name}.conf"]


def _workers(stack: Stack) -> list[int]:
    return children(children(stack.pids()["gateway"])[0])


def _jail_namespace(stack: Stack) -> str:
    """Of the only VM. Its loopback leads to the gateway's socket, with no guest on the way."""
    namespace = f"--net=/proc/{stack.vmms()[0]}/ns/net"
    subprocess.run(["nsenter", namespace, "ip", "link", "set", "lo", "up"], check=True)
    return namespace


def _rate(folder: Path, namespace: str, address: str, path: str, connections: int) -> float:
    """Requests a second. wrk takes its SNI from the URL, so that name is pointed at the proxy."""
    (folder / "hosts").write_text(f"{address} {NAME}\n")
    load = f"wrk -t1 -c{connections} -d{SECONDS} --timeout 10 https://{NAME}{path}"
    command = ["nsenter", namespace, "unshare", "--mount", "sh", "-c", f"mount --bind hosts /etc/hosts && exec {load}"]
    output = subprocess.check_output(command, cwd=folder, text=True)
    found = re.search(r"Requests/sec: *([\d.]+)", output)
    if not found or "Non-2xx" in output or "errors" in output:
        raise RuntimeError(output)
    return float(found[1])


def _private_mib(pid: int) -> float:
    sizes = re.findall(r"Private_\w+: *(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())
    return sum(map(int, sizes)) / 1024


def _measure_injection(stack: Stack, sandbox: str, folder: Path, namespace: str) -> None:
    """The same worker and requests, with and without a credential for them."""
    inject = {"header": "Authorization", "format": "Bearer {value}"}
    stack.connection = stack.connect()
    stack.call("POST", "/v1/credentials", {"name": "token", "value": "t" + "0" * 39, "hosts": [NAME], "inject": inject})
    rates: dict[bool, list[float]] = {False: [], True: []}
    for sample in range(4 * SAMPLES):
        injects = sample % 2 == 1
        stack.call("PATCH", sandbox, {"credentials": ["token"] if injects else []})
        rates[injects].append(_rate(folder, namespace, GATEWAY, "/small", 16))
    if not any(record["action"] == "use" for record in stack.call("GET", "/v1/audit")["data"]):
        raise RuntimeError("the credential was not used")
    report_rate("Gateway, requests with a credential, against those without", rates[True], rates[False], "/s", 0.9)


def _measure(stack: Stack, folder: Path) -> None:
    policy = {"egress": {"allow": [{"domain": NAME}]}}
    sandbox = f"/v1/sandboxes/{stack.call('POST', '/v1/sandboxes', {'network_policy': policy})['sandbox_id']}"
    stack.exec(sandbox, "true")
    report("Workers of a sandbox that has not used the network", str(len(_workers(stack))), target="none")
    stack.exec(sandbox, "curl", "-sf", f"https://{NAME}/small")
    (worker,) = _workers(stack)
    namespace = _jail_namespace(stack)
    sizes = []
    for name, path, connections, unit, scale in [
        ("Gateway, bulk download", "/bulk", 2, "MiB/s", BULK_MIB),
        ("Gateway, keep-alive requests", "/small", 16, "/s", 1),
    ]:
        ours, theirs = [], []
        for _ in range(SAMPLES):
            theirs.append(scale * _rate(folder, "--net=/proc/self/ns/net", NGINX, path, connections))
            ours.append(scale * _rate(folder, namespace, GATEWAY, path, connections))
        report_rate(name, ours, theirs, unit, 1)
        time.sleep(7)
        sizes.append(_private_mib(worker))
    _measure_injection(stack, sandbox, folder, namespace)
    most = max(sizes)
    report("Private memory of a worker, idle after those loads", f"{most:.1f} MiB", target=at_most(3, most, " MiB"))


def gateway() -> None:
    folder = BUILD / "nginx/run"
    folder.mkdir(exist_ok=True)
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc", "-keyout", "origin.key"]
    names = ["-subj", "/CN=origin", "-addext", f"subjectAltName=DNS:{NAME}"]
    subprocess.run(
        ["openssl", "req", "-x509", *key, *names, "-out", "origin.pem"], cwd=folder, check=True, capture_output=True
    )
    (folder / "small").write_bytes(b"x" * 100)
    (folder / "bulk").write_bytes(b"x" * (BULK_MIB << 20))
    upstream = f"upstream origin {{ server {ORIGIN}:443; keepalive 32; keepalive_requests 100000000; }}"
    proxy = f"""proxy_pass https://origin; proxy_http_version 1.1; proxy_set_header Connection "";
        proxy_buffering off; proxy_buffer_size 64k; proxy_buffers 4 64k; proxy_ssl_protocols TLSv1.3;
        proxy_ssl_verify on; proxy_ssl_name {NAME}; proxy_ssl_trusted_certificate origin.pem;"""
    settings = [f"resolver={ORIGIN}:53", f"upstream_ca={folder}/origin.pem", f"allow_private={ORIGIN}/32"]
    with (
        background("/usr/bin/python3", "-c", RESOLVER),
        background(*_nginx(folder, "origin", ORIGIN, "root .;")),
        background(*_nginx(folder, "proxy", NGINX, proxy, upstream)),
        running("node.pool_size=0", *(f"gateway.{setting}" for setting in settings)) as (stack, _),
    ):
        _measure(stack, folder)
