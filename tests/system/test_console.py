"""The web console. Its screenshots are left in build/screenshots."""

import re
import urllib.request

import pytest
from api import Sandbox, wait_until
from browser import Browser
from egress import curl
from stack import ROOT

MARKUP = "<img src=x onerror=alert(1)>"
SHOTS = ROOT / "build/screenshots"


@pytest.fixture
def stack(wired_stack):
    return wired_stack


def card(title):
    return f'[aria-label="{title}"]'


@pytest.fixture
def browser(scratch, stack):
    SHOTS.mkdir(exist_ok=True)
    with Browser(scratch) as browser:
        browser.call("Page.navigate", url=f"{stack.env['BERTH_URL']}/console")
        yield browser
        assert browser.complaints() == []
        requested = [one["request"]["url"] for one in browser.seen("Network.requestWillBeSent")]
        assert [url for url in requested if not url.startswith(stack.env["BERTH_URL"]) or "e2b_" in url] == []


def test_every_file_is_served_under_a_strict_policy(api):
    for path in (ROOT / "services/edge/console").iterdir():
        answer = api.request("GET", f"/console/{path.name.removesuffix('index.html')}", headers={"Authorization": None})
        assert (answer.status, answer.body) == (200, path.read_bytes())
        assert not re.search(r"unsafe|\*|http|data:", answer.headers["Content-Security-Policy"])
    api.request("GET", "/console/../openapi.json").refused(404, "not_found")


def test_the_address_that_up_prints_gives_the_console(stack):
    (address,) = re.findall(r"ready at (\S+)", stack.progress)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address, timeout=60) as page:
        assert (page.url, page.read()) == (
            f"{address}/console/",
            (ROOT / "services/edge/console/index.html").read_bytes(),
        )


@pytest.mark.full
def test_a_sandbox_is_made_used_snapshotted_forked_and_rolled_back(browser, api, scratch):
    browser.type("input", "e2b_" + "0" * 40 + "\n")
    browser.shows("unknown, expired or revoked", "#problem")
    browser.type("input", api.key + "\n")
    browser.shows("There are no sandboxes")
    browser.type(card("Name"), "fix-parser")
    browser.click("New sandbox")
    browser.shows("running", ".state")
    sandbox = Sandbox(api, api.ids()[0])

    browser.click("Open a shell")
    browser.shows("root@", ".xterm-rows")
    browser.type(".xterm textarea", "mkdir src tests; echo 'print(6 * 7)' > answer.py; python3 answer.py; ls --color\n")
    browser.shows("42", ".xterm-rows")
    assert "monospace" in browser.evaluate("getComputedStyle(document.querySelector('.xterm-rows')).fontFamily")
    browser.type(card("Label"), "tests-pass")
    browser.click("Snapshot")
    browser.shows("tests-pass", ".timeline")
    browser.click("Fork now")
    browser.shows("running", ".timeline .fork")

    assert curl(sandbox, "https://api.example.com/")["exit_code"] != 0
    browser.click("Allow this host")
    browser.shows("now allowed")
    assert curl(sandbox, "https://api.example.com/")["exit_code"] == 0
    browser.click("Browse")
    browser.shows("answer.py", card("Files"))
    browser.shows("Memory", card("Resources"))
    wait_until(
        lambda: browser.evaluate("document.querySelector('polyline').points.length") > 25, "the charts have filled"
    )
    browser.screenshot(SHOTS / "sandbox.png")

    browser.call("Page.setDownloadBehavior", behavior="allow", downloadPath=str(scratch))
    browser.click("Download", card("Files"))
    wait_until((scratch / "answer.py").exists, "the file is downloaded")
    copy = (scratch / "answer.py").rename(scratch / "a copy #1.py")
    chooser = browser.call("Runtime.evaluate", expression="document.querySelector('[type=file]')")["result"]["objectId"]
    browser.call("DOM.setFileInputFiles", files=[str(copy)], objectId=chooser)
    browser.click(copy.name)
    browser.shows("print(6 * 7)", "pre")

    browser.click("Roll back")
    browser.shows("rolled back", ".xterm-rows")
    assert sandbox.sh("ls /root") == "answer.py\nsrc\ntests\n"
    browser.click("Fork", ".timeline")
    wait_until(
        lambda: len(api.ids("state=running")) == 3 and api.ids()[0] in browser.text("h1"), "the new one's page is shown"
    )
    browser.click("Sandboxes", "nav")
    browser.shows("fix-parser", "table")
    sandbox.do("suspend")
    browser.shows("suspended", "table")
    browser.screenshot(SHOTS / "sandboxes.png")
    browser.click("fix-parser")
    browser.shows("tests-pass", ".timeline")
    assert sandbox.state == "suspended"
    browser.click("Delete")
    sandbox.becomes("deleted")

    browser.click("Templates", "nav")
    browser.shows("Built in")
    browser.screenshot(SHOTS / "templates.png")
    api.request("PUT", "/v1/pools", {"template": "base", "size": 1}).expect(200)
    browser.click("Nodes and pools", "nav")
    browser.shows("base\tits own\t1", card("Warm pools"))
    api.request("PUT", "/v1/pools", {"template": "base", "size": 0}).expect(200)
    browser.click("Cordon")
    browser.shows("cordoned")
    browser.screenshot(SHOTS / "nodes.png")
    browser.click("Uncordon")
    wait_until(lambda: api.get("/v1/nodes/local")["mode"] == "open", "the node is open")
    browser.click("Sign out")
    browser.shows("Sign in")


@pytest.mark.full
def test_names_and_a_guest_s_output_stay_text(browser, api):
    sandbox = api.create(name=MARKUP)
    sandbox.snapshot(label=MARKUP, durable=False)
    sandbox.file("PUT", f"/root/{MARKUP}", f"<script>alert(2)</script>{MARKUP}".encode()).expect(200)
    browser.type("input", api.key + "\n")
    browser.click(MARKUP)
    for place in ["h1", ".timeline"]:
        browser.shows(MARKUP, place)
    browser.click("Browse")
    browser.click(MARKUP, card("Files"))
    browser.shows("<script>", "pre")
    browser.click("Open a shell")
    browser.shows("root@", ".xterm-rows")
    browser.type(".xterm textarea", "cat ./*; printf '\\e[38;2;1;2;3mdone%s\\n' !\n")
    browser.shows("done!", ".xterm-rows")
    assert (
        browser.evaluate("document.querySelectorAll('main :is(img, script)').length"),
        browser.seen("Page.javascriptDialogOpening"),
    ) == (0, [])
    browser.click("Templates", "nav")
    wait_until(lambda: not api.get(f"{sandbox.path}/processes")["data"], "the shell has ended with its page")
