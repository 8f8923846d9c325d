"""Layers that give a Debian or busybox image another distribution's layout."""

from templates import link, tar

EXTRACTED = "/etc/pki/ca-trust/extracted"
# As Red Hat's does, it makes the bundle anew from the distribution's roots and the anchors.
UPDATE_CA_TRUST = f"""#!/bin/sh -e
cat /usr/share/pki/ca-trust-source/* /etc/pki/ca-trust/source/anchors/* > {EXTRACTED}/pem/new
chmod 444 {EXTRACTED}/pem/new
mv {EXTRACTED}/pem/new {EXTRACTED}/pem/tls-ca-bundle.pem
"""


def rhel_layout(roots):
    return tar(
        ("etc/pki/ca-trust/source/anchors", None),
        (f"{EXTRACTED[1:]}/pem/tls-ca-bundle.pem", roots, {"mode": 0o444}),
        link("etc/pki/tls/certs/ca-bundle.crt", f"{EXTRACTED}/pem/tls-ca-bundle.pem"),
        link("etc/pki/tls/cert.pem", f"{EXTRACTED}/pem/tls-ca-bundle.pem"),
        link("etc/ssl/certs", "../pki/tls/certs"),
        ("usr/share/pki/ca-trust-source/ca-bundle.crt", roots),
        ("usr/bin/update-ca-trust", UPDATE_CA_TRUST, {"mode": 0o755}),
    )
