"""Calls that are under way when their sandbox goes to sleep."""

import http.client
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from api import Events, wait_until
from e2b_clients import control

MIB = 1 << 20
# Far more than the buffers on its way hold.
SIZE = 48 * MIB
# Each request is answered once the FIFO of its name has been written to.
SERVER = """
import http.server as s
class Handler(s.BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/events":
            self.wfile.write(b"HTTP/1.0 200 OK\\r\\nContent-Type: text/event-stream\\r\\n\\r\\n")
        open(f"/run{self.path}.asked", "w").close()
        text = open(f"/run{self.path}", "rb").read()
        self.wfile.write(text if self.path == "/events" else b"HTTP/1.0 200 OK\\r\\n\\r\\n" + text)
server = s.ThreadingHTTPServer(("127.0.0.1", 8000), Handler)
open("/run/listening", "w").close()
server.serve_forever()
"""


@pytest.fixture
def threads():
    pool = ThreadPoolExecutor(4)
    yield pool
    pool.shutdown(wait=False)


def appears(sandbox, path):
    wait_until(lambda: sandbox.files("stat", path=path).status == 200, f"{path} is there")


def begin_exec(sandbox, threads, name="exec"):
    sandbox.sh(f"mkfifo /run/{name}")
    call = threads.submit(sandbox.post, ":exec", {"command": ["sh", "-c", f"cd /run; touch {name}.asked; cat {name}"]})
    appears(sandbox, f"/run/{name}.asked")
    return call


def start_server(sandbox):
    sandbox.sh("mkfifo /run/page /run/events")
    sandbox.start('exec python3 -c "$SERVER"', env={"SERVER": SERVER})
    appears(sandbox, "/run/listening")


def begin_port_request(sandbox, threads):
    call = threads.submit(sandbox.api.request, "GET", f"{sandbox.path}/ports/8000/page")
    appears(sandbox, "/run/page.asked")
    return call


def test_a_call_that_waits_for_its_answer_wakes_the_sandbox(api, sandbox, threads):
    start_server(sandbox)
    for verb, name, begin in [("suspend", "exec", begin_exec), ("pause", "page", begin_port_request)]:
        call = begin(sandbox, threads)
        sandbox.do(verb)
        sandbox.becomes("running")
        sandbox.sh(f"echo answer > /run/{name}")
        assert (call.result().status, b"answer" in call.result().body) == (200, True)

    sandbox.sh(f"mkdir /d; truncate -s {SIZE} /d/file")
    token = control(api, "POST", f"/sandboxes/{sandbox.id[4:]}/connect", {"timeout": 600}).json["envdAccessToken"]
    for path, headers in [
        (f"{sandbox.path}/archive?path=/d", {}),
        ("/files?path=/d/file", {"Authorization": None, "X-Access-Token": token}),
    ]:
        connection, response = api.open("GET", path, headers=headers)
        with Events(connection, response):
            sandbox.do("pause")
            sandbox.becomes("running")
            assert len(response.read()) >= SIZE


def test_without_auto_wake_it_fails_and_only_listeners_sleep_on(stack, api, threads):
    sandbox = api.create(auto_wake=False)
    start_server(sandbox)
    sandbox.sh(f"truncate -s {SIZE} /file")

    # As in a drain, the wake has been ordered before the suspend is over.
    moved = begin_exec(sandbox, threads, "moved")
    stack.signal("node", signal.SIGSTOP)
    try:
        sandbox.post(":suspend").expect(202)
        wake = sandbox.post(":wake").expect(202)["operation_id"]
    finally:
        stack.signal("node", signal.SIGCONT)
    wait_until(lambda: api.get(f"/v1/operations/{wake}")["state"] == "succeeded", "it is awake again", 150)
    sandbox.sh("echo answer > /run/moved")
    assert moved.result().expect(200)["stdout"] == "answer\n"

    calls = [begin_exec(sandbox, threads), begin_port_request(sandbox, threads)]
    connection, download = api.open("GET", f"{sandbox.path}/files?path=/file")
    with (
        Events(connection, download),
        api.events(f"{sandbox.path}/ports/8000/events") as events,
        api.events(f"{sandbox.path}/files:watch?path=/tmp") as changes,
    ):
        sandbox.do("pause")
        for call in calls:
            call.result(60).refused(409, "failed_precondition", "auto_wake is off")
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            download.read()
        sandbox.do("wake")
        sandbox.sh(r"""mkdir /tmp/new; printf 'event: e\ndata: {"type": "e"}\n\n' > /run/events""")
        assert (next(iter(events))["type"], next(iter(changes))["path"]) == ("e", "/tmp/new")
