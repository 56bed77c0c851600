"""Headless browsers for tests, with their background networking off. Import a fixture to use it."""

import contextlib
import shutil

import pytest

_PROGRAMS = {"chromium": ("chromium", "chromium-browser"), "firefox": ("firefox-esr", "firefox")}
_OPTIONS = {
    "chromium": {
        "args": [
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--disable-quic",
            "--no-first-run",
        ]
    },
    "firefox": {
        "channel": "moz-firefox",  # The stock program, through WebDriver BiDi.
        "firefox_user_prefs": {
            "network.dns.disabled": True,
            "network.trr.mode": 5,
            "network.proxy.type": 0,
            "network.captive-portal-service.enabled": False,
            "dom.push.connection.enabled": False,
        },
    },
}


@contextlib.contextmanager
def _launched(name):
    executable = next(filter(None, map(shutil.which, _PROGRAMS[name])), None)
    if executable is None:
        pytest.skip(f"no {name} on PATH; install it to test the pages in that browser")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        launched = playwright[name].launch(executable_path=executable, **_OPTIONS[name])
        yield launched
        launched.close()


@pytest.fixture(scope="module")
def browser():
    """Chromium alone, for a module that emulates print, which Firefox cannot."""
    with _launched("chromium") as launched:
        yield launched


@pytest.fixture(scope="module", params=list(_PROGRAMS))
def each_browser(request):
    """Runs a test in Chromium and in Firefox. A module uses this fixture or `browser`, never both."""
    with _launched(request.param) as launched:
        yield launched
