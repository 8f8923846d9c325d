"""Programs with roots of their own trust the gateway, whenever they were installed."""

import hashlib
import ssl
import struct

import pytest
from api import output_of, wait_until
from certificates import make_certificate
from egress import domain, policy
from internet import run
from layouts import rhel_layout
from templates import IMAGES, Layout, build, remove_templates, tar

# A stack of its own, since a test replaces the root.
SETTINGS = ["node.pool_size=0", "build.max_input_mib=2000"]
URL, ROOT_FILE = "https://api.example.com/", "/usr/local/share/ca-certificates/berth.crt"
ALLOWED = policy(domain("api"))
CERTIFI = "/venv/lib/python3/site-packages/certifi/cacert.pem"
FETCH = """import ssl, sys, urllib.request
print(urllib.request.urlopen(sys.argv[1], context=ssl.create_default_context(cafile=sys.argv[2])).status)"""
REWRITE = """import pathlib, sys, time
store = pathlib.Path(sys.argv[1])
for number in range(60):
    store.write_text(f"line {number}\\n")
    time.sleep(number % 3 * 0.03 + number % 20 / 1000)
    assert store.read_text().startswith(f"line {number}\\n")
print("whole")"""


@pytest.fixture
def stack(wired_stack):
    yield wired_stack
    wired_stack.api.delete_all()
    remove_templates(wired_stack.api)


@pytest.fixture
def other_root(scratch):
    return make_certificate(scratch, "DNS:other.example.com")[0].read_text()


def read(sandbox, path):
    answer = sandbox.file("GET", path, user="root")
    assert answer.status == 200, (path, answer.body)
    return answer.body


def jks(*entries):
    body = struct.pack(">III", 0xFEEDFEED, 2, len(entries))
    for alias, pem in entries:
        der = ssl.PEM_cert_to_DER_cert(pem)
        body += struct.pack(f">IH{len(alias)}sQH5sI", 2, len(alias), alias, 0, 5, b"X.509", len(der)) + der
    return body + hashlib.sha1("changeit".encode("utf-16-be") + b"Mighty Aphrodite" + body).digest()


def import_image(api, directory, name, *layers, **options):
    layout = Layout(directory / name)
    layout.finish(layout.image(layers, plain=True))
    files = (path for path in layout.dir.rglob("*") if path.is_file())
    archive = tar(*((str(path.relative_to(layout.dir)), path.read_bytes()) for path in files))
    build(api, archive, name=name, archive=True, **options)


def trust_by_nss(sandbox, directory, home):
    """What NSS makes of a user's settings and of the module that they name, run on the host."""
    directory.mkdir()
    settings = read(sandbox, f"{home}/.pki/nssdb/pkcs11.txt").decode()
    module = settings.split("library=")[-1].splitlines()[0]
    (directory / "module.so").write_bytes(read(sandbox, module))
    (directory / "pkcs11.txt").write_text(settings.replace(module, f"{directory}/module.so"))
    certutil = ["certutil", "-d", f"sql:{directory}"]
    run(*certutil, "-N", "--empty-password")
    (line,) = [line for line in run(*certutil, "-L", "-h", "all").splitlines() if "Berth" in line]
    shown = run(*certutil, "-L", "-a", "-n", "Berth gateway:Berth gateway")
    return line.split()[-1], ssl.PEM_cert_to_DER_cert(shown)


def test_stores_that_come_later_get_the_root_and_then_the_next_one(stack, api, scratch, other_root):
    sandbox = api.create(network_policy=ALLOWED)
    root = read(sandbox, ROOT_FILE).decode()
    sandbox.file("PUT", "/cache/cacert.pem", other_root.encode()).expect(200)
    sandbox.file("PUT", "/cache/cacerts", jks((b"own", other_root))).expect(200)
    # As uv and conda install, as dpkg does, and as tar does. The last copy is in a source tree.
    script = f"""set -e; mkdir -p $(dirname {CERTIFI}) /jdk/lib/security /source/certifi
        chown user: /cache/cacert.pem; chmod 640 /cache/cacert.pem; touch -d @1000 /cache/cacert.pem
        ln /cache/cacert.pem {CERTIFI}
        cp /cache/cacerts /jdk/lib/security/new; mv /jdk/lib/security/{{new,cacerts}}
        touch /usr/lib/libnss3.so /usr/lib/icudtl.dat
        cp /cache/cacert.pem /source/certifi
        env -i python3 -c "$FETCH" {URL} {CERTIFI}
        stat -c '%U %a %Y' {CERTIFI}; ls -A $(dirname {CERTIFI}); useradd -m later"""
    assert sandbox.sh(script, env={"FETCH": FETCH}).splitlines() == ["200", "user 640 1000", "cacert.pem"]
    assert {read(sandbox, path).decode() for path in ["/cache/cacert.pem", "/source/certifi/cacert.pem"]} == {
        other_root
    }
    assert read(sandbox, "/jdk/lib/security/cacerts") == jks((b"own", other_root), (b"berth", root))
    for home in "/root", "/home/user", "/home/later":
        assert trust_by_nss(sandbox, scratch / home.replace("/", "-"), home) == ("C,,", ssl.PEM_cert_to_DER_cert(root))
    assert sandbox.sh("stat -c %U ~user/.pki ~user/.pki/nssdb/*") == "user\nuser\n"

    # One that git tracks stays, also while it is checked out; one beside it does not.
    tracked, beside = "lib/security/cacerts", "jre/lib/security/cacerts"
    sandbox.sh(f"""set -e; git init -q /project; cd /project
        git update-index --add --cacheinfo 100644,$(git hash-object -w /cache/cacerts),{tracked}; git checkout -q .
        install -D /cache/cacerts {beside}""")
    wait_until(lambda: b"berth" in read(sandbox, f"/project/{beside}"), "the untracked store has the root")
    assert read(sandbox, f"/project/{tracked}") == jks((b"own", other_root))

    # Nothing is lost of writes that meet the guest's own.
    assert sandbox.exec("python3", "-c", REWRITE, CERTIFI)["stdout"] == "whole\n"

    # A file that is still being written is left until it is closed.
    script = f"exec 3> {CERTIFI}; echo one >&3; sleep 0.3; echo two >&3; exec 3>&-"
    sandbox.sh(script)
    wait_until(lambda: read(sandbox, CERTIFI).decode() == f"one\ntwo\n{root}", "the store has the root again")

    variables = "printenv PIP_CERT NODE_EXTRA_CA_CERTS"
    script = f"{variables}; sudo {variables}; sudo su - later -c '{variables}'"
    assert sandbox.sh(script, user="user").split() == ["/etc/ssl/certs/ca-certificates.crt", ROOT_FILE] * 3

    # The same disk, under another root.
    sandbox.do("stop")
    stack.sql("DELETE FROM authority")
    stack.stop_services()
    sandbox.api = stack.up().api
    sandbox.do("wake")
    next_root = read(sandbox, ROOT_FILE).decode()
    assert next_root != root
    assert read(sandbox, CERTIFI).decode() == f"one\ntwo\n{next_root}"
    bundle = read(sandbox, "/etc/ssl/certs/ca-certificates.crt").decode()
    assert (bundle.count(root), bundle.count(next_root)) == (0, 1)
    assert read(sandbox, "/jdk/lib/security/cacerts") == jks(
        (b"own", other_root), (b"berth", root), (b"berth", next_root)
    )
    assert trust_by_nss(sandbox, scratch / "next", "/root")[1] == ssl.PEM_cert_to_DER_cert(next_root)
    assert "".join(next_root.splitlines()[1:-1]) in read(sandbox, "/etc/chromium/policies/managed/berth.json").decode()
    assert sandbox.sh(f"curl -sSf -o /dev/null -w '%{{http_code}}' {URL}") == "200"


def test_an_image_with_red_hat_s_layout_keeps_the_root_and_its_own(api, scratch, other_root):
    stores = tar((CERTIFI[1:], other_root), ("etc/pki/ca-trust/extracted/java/cacerts", jks((b"own", other_root))))
    import_image(api, scratch, "rhel", (IMAGES / "busybox.tar").read_bytes(), rhel_layout(other_root), stores)
    sandbox = api.create(template="rhel")
    root = read(sandbox, ROOT_FILE).decode()
    assert read(sandbox, CERTIFI).decode() == other_root + root
    assert read(sandbox, "/etc/pki/ca-trust/extracted/java/cacerts") == jks((b"own", other_root), (b"berth", root))
    show = "cat $SSL_CERT_FILE /etc/pki/tls/certs/ca-bundle.crt"
    script = f"{show}; busybox sh -e /usr/bin/update-ca-trust; {show}; cat /etc/pki/ca-trust/source/anchors/*"
    assert sandbox.exec("busybox", "sh", "-c", script)["stdout"] == (other_root + root) * 4 + root


@pytest.mark.full
def test_a_store_is_found_though_its_event_is_lost(api, scratch, other_root):
    many = tar(*((f"many/{number // 100}/{number}", "") for number in range(17000)), (CERTIFI[1:], other_root))
    import_image(api, scratch, "many", many)
    sandbox = api.create(template="many")
    assert read(sandbox, CERTIFI) == other_root.encode() + read(sandbox, ROOT_FILE)


JAVA = """class Fetch { public static void main(String[] words) throws Exception {
    System.out.println(((java.net.HttpURLConnection) new java.net.URL(words[0]).openConnection()).getResponseCode());
} }"""
BROWSER = "--headless --no-sandbox --disable-gpu --disable-quic --no-first-run --disable-background-networking"
BROWSER += f" --disable-component-update --disable-sync --ipc-connection-timeout=300 --dump-dom {URL}"


@pytest.mark.full
def test_java_and_chromium_need_no_step(api, scratch, internet):
    import_image(api, scratch, "clients", (IMAGES / "clients.tar").read_bytes(), resources={"memory_mib": 2048})
    sandbox = api.create(template="clients", network_policy=ALLOWED)

    def output(script, **options):
        process = sandbox.start(script, **options)
        events = process.all_events()
        assert process.ended()["exit_code"] == 0, output_of(events, "stderr")
        return output_of(events).decode()

    sandbox.file("PUT", "/Fetch.java", JAVA.encode()).expect(200)
    assert output(f"cd /; javac Fetch.java && java Fetch {URL}") == "200\n"
    # A store as Java 18 and later come with, of which keytool has to read the whole.
    script = f"""set -e; cd /; mkdir -p /jdk/lib/security; store=/jdk/lib/security/cacerts
        keytool -J-Dkeystore.pkcs12.certProtectionAlgorithm=NONE -J-Dkeystore.pkcs12.macAlgorithm=NONE -importcert \\
            -noprompt -storetype PKCS12 -keystore $store -alias own -file /etc/ssl/certs/ISRG_Root_X1.pem
        java -Djavax.net.ssl.trustStore=$store Fetch {URL}
        keytool -list -keystore $store | grep -c trustedCertEntry
        keytool -list -cacerts -storepass changeit -alias berth | grep -c trustedCertEntry"""
    assert output(script) == "200\n2\n1\n"

    # The whole browser is too slow under emulation for its own time limits.
    sandbox.sh("useradd -m later")
    assert '"host": "api.example.com"' in output(f"chromium-headless-shell {BROWSER} 2>&1", user="later")
