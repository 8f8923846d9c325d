"""The Helm chart, against a real API server that has no nodes."""

import json
import re
import subprocess

import pytest
from api import wait_until
from certificates import make_certificate
from cluster import Server, run
from conftest import scratch_directory
from stack import ROOT

BIN, HELM = ROOT / "build/helm/bin", ROOT / "deploy/helm"
URL, TOKEN = "https://127.0.0.1:16443", "only-for-tests"
pytestmark = [
    pytest.mark.full,
    pytest.mark.skipif(not BIN.exists(), reason="Helm is installed with micromamba, which is missing"),
]
folder = pytest.fixture(scratch_directory, name="folder", scope="module")


class Kubernetes:
    def __init__(self, folder):
        self.folder = folder
        self.roots, self.key = make_certificate(folder, "IP:127.0.0.1")

    def request(self, path, body=None):
        command = [
            "curl",
            "-sf",
            "--noproxy",
            "*",
            "--cacert",
            self.roots,
            "-H",
            f"Authorization: Bearer {TOKEN}",
            URL + path,
        ]
        command += ["-H", "Content-Type: application/json", "-d", json.dumps(body)] if body else []
        return subprocess.run(command, capture_output=True, text=True).stdout

    def items(self, group, namespace, kind):
        return {
            item["metadata"]["name"]: item
            for item in json.loads(self.request(f"/{group}/namespaces/{namespace}/{kind}"))["items"]
        }

    def helm(self, *arguments):
        access = [f"--kube-apiserver={URL}", f"--kube-token={TOKEN}", f"--kube-ca-file={self.roots}"]
        return subprocess.run(
            [BIN / "helm", *access, *arguments],
            env={"HOME": str(self.folder)},
            capture_output=True,
            text=True,
            timeout=200,
        )


@pytest.fixture(scope="module")
def kubernetes(folder):
    cluster = Kubernetes(folder)
    (folder / "tokens").write_text(f"{TOKEN},admin,1,system:masters\n")
    etcd = "http://127.0.0.1:12379"
    servers = [
        Server(
            folder / "etcd.log",
            BIN / "etcd",
            f"--data-dir={folder}/etcd",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
        ),
        Server(
            folder / "api.log",
            BIN / "kube-apiserver",
            f"--etcd-servers={etcd}",
            "--bind-address=127.0.0.1",
            "--secure-port=16443",
            "--advertise-address=192.0.2.1",
            "--endpoint-reconciler-type=none",
            f"--tls-cert-file={cluster.roots}",
            f"--tls-private-key-file={cluster.key}",
            f"--token-auth-file={folder}/tokens",
            "--service-account-issuer=https://example.com",
            f"--service-account-key-file={cluster.roots}",
            f"--service-account-signing-key-file={cluster.key}",
            "--service-cluster-ip-range=198.51.100.0/24",
            "--allow-privileged",
        ),
    ]
    try:
        for server in servers:
            server.start()
        wait_until(
            lambda: all(map(Server.lives, servers)) and cluster.request("/readyz") == "ok", "the API server is ready"
        )
        yield cluster
    finally:
        for server in servers:
            server.stop()


@pytest.mark.parametrize("name", ["kind", "eks"])
def test_the_chart_installs_and_upgrades(kubernetes, name):
    values = [HELM / "berth", "-f", HELM / f"{name}-values.yaml"]
    if name == "eks":
        values += ["--set=node.grantDir=/etc/berth/n,node.firecracker=/opt/firecracker"]
    run(BIN / "helm", "lint", "--strict", *values)
    # The server then warns of each pod that could have more than it needs, as it does of an unknown field.
    assert kubernetes.request(
        "/api/v1/namespaces", {"metadata": {"name": name, "labels": {"pod-security.kubernetes.io/warn": "restricted"}}}
    )
    installed = kubernetes.helm("install", "-n", name, "berth", *values)
    assert installed.returncode == 0, installed.stderr
    assert ["hostPID" in line for line in installed.stderr.splitlines()] == [True], installed.stderr

    workloads = {
        kind: kubernetes.items("apis/apps/v1", name, kind) for kind in ["deployments", "daemonsets", "statefulsets"]
    }
    assert {kind: sorted(items) for kind, items in workloads.items()} == {
        "deployments": ["berth-credential", "berth-edge", "berth-scheduler"],
        "daemonsets": ["berth-node"],
        "statefulsets": ["berth-nats", "berth-postgres", "berth-s3"] * (name == "kind"),
    }
    assert ("cluster-secret" in json.dumps(workloads["daemonsets"])) == (name == "kind")
    settings = kubernetes.items("api/v1", name, "configmaps")["berth-settings"]["data"]
    known = {
        f"BERTH_{key.replace('.', '_').upper()}"
        for key in re.findall(r'SETTING\("(.+?)"', (ROOT / "schemas/settings.def").read_text())
    }
    assert set(settings) < known and settings.get("BERTH_VOLUME_CACHE_MIB", "1048576") == "1048576"

    def secret():
        return kubernetes.items("api/v1", name, "secrets").get("berth-trial", {}).get("data")

    before = secret()
    upgraded = kubernetes.helm("upgrade", "-n", name, "berth", *values, "--set=edge.replicas=3")
    assert (upgraded.returncode, secret(), bool(before)) == (0, before, name == "kind"), upgraded.stderr


def test_it_says_which_value_is_missing(kubernetes):
    assert "settings needs bus.url" in kubernetes.helm("template", HELM / "berth").stderr
