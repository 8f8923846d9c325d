"""Headless Chromium, over its DevTools protocol."""

import base64
import itertools
import json
import os
import signal
import subprocess
from pathlib import Path

from api import wait_until
from stack import read_if_there
from websockets.sync.client import connect

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


class Browser:
    def __init__(self, directory):
        self.profile, self.ids, self.events = directory / "profile", itertools.count(1), []

    def __enter__(self):
        command = [
            "chromium",
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--remote-debugging-port=0",
            f"--user-data-dir={self.profile}",
            *OFFLINE,
        ]
        self.process = subprocess.Popen(
            command, stderr=subprocess.DEVNULL, start_new_session=True, env={**os.environ, "HOME": str(self.profile)}
        )
        try:
            port, path = wait_until(
                lambda: read_if_there(self.profile / "DevToolsActivePort").split(), "Chromium listens", 120
            )
            self.socket, self.session = (
                connect(f"ws://127.0.0.1:{port}{path}", proxy=None, max_size=None, max_queue=None).__enter__(),
                None,
            )
            target = self.call("Target.createTarget", url="about:blank")["targetId"]
            self.session = self.call("Target.attachToTarget", targetId=target, flatten=True)["sessionId"]
            for domain in ["Page", "Runtime", "Log", "Network"]:
                self.call(f"{domain}.enable")
            self.call("Emulation.setDeviceMetricsOverride", width=1280, height=800, deviceScaleFactor=1, mobile=False)
        except BaseException:
            os.killpg(self.process.pid, signal.SIGKILL)
            raise
        return self

    def __exit__(self, *_):
        self.socket.close()
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def call(self, method, **params):
        number = next(self.ids)
        self.socket.send(
            json.dumps(
                {"id": number, "method": method, "params": params}
                | ({"sessionId": self.session} if self.session else {})
            )
        )
        while (message := json.loads(self.socket.recv(120))).get("id") != number:
            self.events.append(message)
            if message.get("method") == "Page.javascriptDialogOpening":
                self.socket.send(
                    json.dumps(
                        {
                            "id": 0,
                            "method": "Page.handleJavaScriptDialog",
                            "params": {"accept": True},
                            "sessionId": self.session,
                        }
                    )
                )
        assert "result" in message, message
        return message["result"]

    def evaluate(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def text(self, selector="body"):
        return self.evaluate(f"document.querySelector({json.dumps(selector)})?.innerText ?? ''")

    def shows(self, text, selector="body"):
        try:
            wait_until(lambda: text in self.text(selector), f"{selector} shows {text!r}")
        except AssertionError as failure:
            failure.add_note(f"{self.text()}\n{self.complaints()}")
            raise

    def click(self, label, within="body"):
        """The last button or link with that text, once there is one."""
        selector = json.dumps(f"{within} :is(a, button:enabled)")
        script = f"""(found => (found?.click(), !!found))(
            [...document.querySelectorAll({selector})].findLast(one => one.innerText === {json.dumps(label)}))"""
        wait_until(lambda: self.evaluate(script), f"there is a button {label!r}")

    def type(self, selector, text):
        wait_until(
            lambda: self.evaluate(
                f"(one => (one?.focus(), one?.select(), !!one))(document.querySelector({json.dumps(selector)}))"
            ),
            f"there is {selector}",
        )
        self.call("Input.insertText", text=text.removesuffix("\n"))
        for kind in ["keyDown", "keyUp"] if text.endswith("\n") else []:
            self.call(
                "Input.dispatchKeyEvent", type=kind, key="Enter", code="Enter", windowsVirtualKeyCode=13, text="\r"
            )

    def screenshot(self, path):
        Path(path).write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def complaints(self):
        """Uncaught exceptions, and what the content security policy has blocked."""
        blocked = [
            one["entry"]["text"]
            for one in self.seen("Log.entryAdded")
            if one["entry"]["source"] != "network" and one["entry"]["level"] == "error"
        ]
        return blocked + self.seen("Runtime.exceptionThrown")
