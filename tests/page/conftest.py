"""Chromium, at a real server of a real cluster. A test fails if its page threw, broke the policy or left the server."""

import re
import shutil
import threading
from contextlib import contextmanager
from urllib.parse import urlencode

import pytest
import uvicorn
from playwright.sync_api import expect, sync_playwright
from starlette.applications import Starlette
from starlette.routing import Mount

from tests.support.cluster import WAVEGRAPH, Cluster
from tests.support.waiting import PATIENCE, wait_for
from wavegraph import AsyncClient
from wavegraph.web.app import create_app

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    """For one module, because no event loop can start in this thread while Playwright runs."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Debian's chromium")
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture(scope="module")
def site(browser, redis_server, tmp_path_factory):
    with Cluster(redis_server.url, tmp_path_factory.mktemp("site")) as cluster:
        cluster.coordinator(wait=False)
        server = cluster.start(*WAVEGRAPH, "serve", "--port", 0)
        cluster.worker("tests.page.graphs", "--queue", "default", pool="threads")
        cluster.address = re.search(r"http://[\d.:]+", server.wait_for_line("http://").output())[0]
        yield cluster


@pytest.fixture
def page(browser):
    faults = []
    with browser.new_context() as context:
        context.set_default_timeout(PATIENCE * 1000)
        page = context.new_page()
        page.expose_function("reportViolation", faults.append)
        page.add_init_script("addEventListener('securitypolicyviolation', (e) => reportViolation(e.violatedDirective))")
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url))
        yield page
    assert faults == []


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
