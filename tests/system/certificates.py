"""A certificate for the servers that a test runs."""

import subprocess


def make_certificate(folder, *names, stem="server"):
    """Its own root. Names are as in IP:127.0.0.1 or DNS:localhost. Returns its file and its key's."""
    certificate, key = folder / f"{stem}.crt", folder / f"{stem}.key"
    command = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:P-256",
        "-nodes",
        "-days",
        "2",
    ]
    command += [
        "-subj",
        f"/CN={stem}",
        "-addext",
        f"subjectAltName={','.join(names)}",
        "-out",
        certificate,
        "-keyout",
        key,
    ]
    subprocess.run(command, check=True, capture_output=True)
    return certificate, key
