"""Real browsers for the report's tests. All the tests of a file share one of each."""

import json
import shutil
import socket
import subprocess
import time

import pytest

CHROMIUM_FLAGS = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
CHROMIUM_FLAGS += ["--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (path := shutil.which("chromium")):
        pytest.skip("needs `chromium` on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS)


@pytest.fixture
def page(browser):
    """A page that fails its test on a script error, a CSP violation, or a name parsed as HTML."""
    with browser.new_context() as context:
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("console", lambda line: "Policy" in line.text and errors.append(line.text))
        yield page
        assert not errors
        assert page.locator("b, i").count() == 0


def wait_for(condition, seconds=120):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return value


class Firefox:
    """A client of Marionette, Firefox's WebDriver server. Playwright needs a patched Firefox."""

    def __init__(self, stream):
        self._stream = stream
        self._receive()  # the greeting
        self.call("NewSession", timeouts={"implicit": 30_000})

    def call(self, command, **arguments):
        """Run a WebDriver command, such as Navigate, Back or Refresh."""
        message = json.dumps([0, 0, f"WebDriver:{command}", arguments]).encode()
        self._stream.write(b"%d:%b" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._receive()
        assert not error, error
        return result.get("value")

    def evaluate(self, expression):
        return self.call("ExecuteScript", script=f"return {expression}", args=[])

    def click(self, selector):
        self.call("ElementClick", id=self._find(selector))

    def type(self, selector, text):
        self.call("ElementSendKeys", id=self._find(selector), text=text)

    def expect(self, selector):
        """Wait until an element matches a CSS selector, and return its text."""
        return self.call("GetElementProperty", id=self._find(selector), name="textContent")

    def _find(self, selector):
        [element] = self.call("FindElement", using="css selector", value=selector).values()
        return element

    def _receive(self):
        length = b""
        while (digit := self._stream.read(1)).isdigit():
            length += digit
        return json.loads(self._stream.read(int(length)))


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    if not (path := shutil.which("firefox") or shutil.which("firefox-esr")):
        pytest.skip("needs `firefox` on the PATH")
    profile = tmp_path_factory.mktemp("firefox")
    (profile / "user.js").write_text('user_pref("marionette.port", 0);')  # any free port
    command = [path, "--headless", "--marionette", "--no-remote", "--profile", profile]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            port_file = profile / "MarionetteActivePort"
            port = int(wait_for(lambda: port_file.exists() and port_file.read_text()))
            with socket.create_connection(("127.0.0.1", port), timeout=300) as connection:
                yield Firefox(connection.makefile("rwb"))
        finally:
            process.terminate()
