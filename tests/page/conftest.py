"""Chromium, at a real server of a real cluster. A test fails if its page threw, broke the policy or left the server."""

import re
import shutil
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlencode

import pytest
import uvicorn
from playwright.sync_api import expect, sync_playwright
from starlette.applications import Starlette
from starlette.routing import Mount

from tests.support.cluster import WAVEGRAPH, Cluster
from tests.support.waiting import PATIENCE, wait_for
from wavegraph import AsyncClient
from wavegraph.exceptions import UnknownRun
from wavegraph.web.app import create_app

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
DESKTOP = {"width": 1280, "height": 720}

SET_UP = """
addEventListener("securitypolicyviolation", (event) => reportViolation(event.violatedDirective));
// The page's pauses between polls, and before a new button takes clicks, are what most tests would wait for.
const after = setTimeout;
setTimeout = (callback, ms) => after(callback, ms / 5);
"""
PARK = """async () => {
    history.replaceState(null, "", "#/scratch?parked"); // a view that does not poll
    dispatchEvent(new HashChangeEvent("hashchange"));
    document.querySelector("main").replaceChildren();
    (await import("./static/drafts.js")).dropAllDrafts();
}"""


@pytest.fixture(scope="package")
def browser(redis_server):
    """For this package only, because no event loop can start in this thread while Playwright runs.

    Redis comes first so that `--quick` skips there. A skip in the middle of Playwright's start leaves its loop running.
    """
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Debian's chromium")
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture(scope="package")
def site(redis_server, tmp_path_factory):
    """A test must not count on being the only one to have run a graph, unless that graph is its own."""
    folder = tmp_path_factory.mktemp("site")
    with Cluster(redis_server.url, folder, WAVEGRAPH_BLOBS=str(folder / "blobs")) as cluster:
        cluster.coordinator(wait=False)
        server = cluster.start(*WAVEGRAPH, "serve", "--port", 0)
        cluster.worker("tests.page.graphs", "--queue", "default", pool="threads")
        cluster.address = re.search(r"http://[\d.:]+", server.wait_for_line("http://").output())[0]
        yield cluster


@pytest.fixture(scope="package")
def tab(browser):
    """One for all tests, since a new one starts a process. Without a GPU, animations would keep a core busy."""
    permissions = ["clipboard-read", "clipboard-write"]
    with browser.new_context(viewport=DESKTOP, reduced_motion="reduce", permissions=permissions) as context:
        context.set_default_timeout(PATIENCE * 1000)
        page, faults = context.new_page(), []
        page.expose_function("reportViolation", faults.append)
        page.add_init_script(f"{{{SET_UP}}}")
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url))
        yield page, faults


@pytest.fixture
def page(tab, request):
    """It stays loaded from test to test, since a load costs six times what a view does. So undo any patch of it."""
    page, faults = tab
    site = "site" in request.fixturenames and request.getfixturevalue("site")
    yield page
    page.unroute_all(behavior="ignoreErrors")
    if site and page.url.startswith(f"{site.address}/#"):
        page.evaluate(PARK)
    else:
        page.goto("about:blank")
        page.context.clear_cookies()
    if page.viewport_size != DESKTOP:
        page.set_viewport_size(DESKTOP)
    found, faults[:] = faults[:], []
    assert found == []


@pytest.fixture
def start(site):
    """Starts a run and waits until it has ended or paused. It is deleted after the test, with its questions."""
    runs = []

    def start(graph, input=None, **options):
        runs.append(site.client.submit(graph, input, **options))
        runs[-1].result(PATIENCE)
        return runs[-1]

    yield start
    for run in runs:
        with suppress(UnknownRun):
            run.delete(force=True)


@pytest.fixture
def visit(page, site):
    return lambda view, **query: page.goto(f"{site.address}/#/{view}?{urlencode(query)}")


@pytest.fixture
def gate(tmp_path):
    yield tmp_path / "gate"
    (tmp_path / "gate").touch()


@contextmanager
def mounted(cluster, **options):
    """Inside another app, under a path."""
    inner = create_app(AsyncClient(cluster.url, prefix=cluster.prefix), **options)
    app = Starlette(routes=[Mount("/ops/graphs", inner)])
    server = uvicorn.Server(uvicorn.Config(app, port=0, log_config=None, timeout_graceful_shutdown=0))
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        wait_for(lambda: server.started)
        yield f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}/ops/graphs"
    finally:
        server.should_exit = True
        thread.join()
