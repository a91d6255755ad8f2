"""Real browsers for the report's tests. All the tests of a file share one of each."""

import shutil
from functools import cache

import pytest

CHROMIUM_FLAGS = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
CHROMIUM_FLAGS += ["--disable-background-networking", "--disable-component-update"]
in_both_browsers = pytest.mark.parametrize("browser", ["chromium", "firefox"], indirect=True)


@pytest.fixture(scope="module")
def launch():
    """Starts a browser on its first use, or skips the test if it is not installed."""
    from playwright.sync_api import sync_playwright

    @cache
    def start(name):
        path = shutil.which(name) or shutil.which(f"{name}-esr")
        if not path:
            pytest.skip(f"needs `{name}` on the PATH")
        if name == "firefox":  # This channel drives an ordinary Firefox by WebDriver BiDi.
            return playwright.firefox.launch(executable_path=path, channel="moz-firefox")
        return playwright.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS)

    with sync_playwright() as playwright:
        yield start


@pytest.fixture
def browser(request, launch):
    return launch(getattr(request, "param", "chromium"))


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
