"""Drives headless Chromium through its DevTools protocol."""

import contextlib
import itertools
import json
import re
import subprocess

import httpx
import websocket

PATIENCE_SECONDS = 120


class Tab:
    def __init__(self, socket):
        self._socket = socket
        self._ids = itertools.count()

    def call(self, method, **params):
        number = next(self._ids)
        self._socket.send(json.dumps({"id": number, "method": method, "params": params}))
        while (answer := json.loads(self._socket.recv())).get("id") != number:
            pass
        assert "error" not in answer, answer
        return answer["result"]

    def open(self, url):
        self.call("Page.navigate", url=url)
        self.wait_for("document.readyState == 'complete'")

    def value(self, script):
        result = self.call("Runtime.evaluate", expression=script, awaitPromise=True, returnByValue=True)
        assert "exceptionDetails" not in result, result
        return result["result"].get("value")

    def wait_for(self, condition):
        self.value(f"new Promise((done) => (function check() {{ ({condition}) ? done() : setTimeout(check, 5) }})())")

    def type(self, selector, text):
        """Then presses Enter."""
        self.value(f"document.querySelector({selector!r}).focus()")
        self.call("Input.insertText", text=text)
        self.call("Input.dispatchKeyEvent", type="keyDown", key="Enter", windowsVirtualKeyCode=13, text="\r")

    def drop(self, path):
        for stage in ("dragEnter", "dragOver", "drop"):
            data = {"items": [], "files": [str(path)], "dragOperationsMask": 1}
            self.call("Input.dispatchDragEvent", type=stage, x=200, y=200, data=data)


@contextlib.contextmanager
def open_tab(profile):
    # Its sandbox refuses root. It resolves no name, so it reaches only the test's own server.
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--no-proxy-server", "--disable-background-networking"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--remote-debugging-port=0"]
    command = ["chromium", *flags, f"--user-data-dir={profile}", "about:blank"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as browser:
        try:
            address = next(found[1] for line in browser.stderr if (found := re.search(r"on ws://([\d.:]+)/", line)))
            tab = httpx.put(f"http://{address}/json/new", trust_env=False, timeout=PATIENCE_SECONDS).json()
            socket = websocket.create_connection(
                tab["webSocketDebuggerUrl"], PATIENCE_SECONDS, suppress_origin=True, http_no_proxy=["127.0.0.1"]
            )
            with contextlib.closing(socket):
                yield Tab(socket)
        finally:
            browser.terminate()
