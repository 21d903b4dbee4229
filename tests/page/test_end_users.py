"""A page of another origin, with the manual's `EventSource` and a stream token."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from tests.api.serving import SECRET, served_on, settle
from tests.manual.pages import samples
from tests.protocol.conftest import rig  # noqa: F401
from tests.support.processes import ROOT
from wavegraph import START, Graph


def reply(state, ctx):
    ctx.emit(state["text"][:2])
    if ctx.attempt == 1:
        raise ConnectionError
    ctx.emit({"type": "text", "text": state["text"][2:]})


chat = Graph("chat").node("reply", reply, retries=1, backoff=0).ask("confirm", "Well?", key="ok")
chat.edge(START, "reply").edge("reply", "confirm")

ANSWER = """async ([address, token]) => {
    const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
    const [question] = (await (await fetch(`${address}stream/questions`, { headers })).json()).items;
    const body = JSON.stringify({ question: question.id, value: true });
    return (await fetch(`${address}stream/answer`, { method: "POST", headers, body })).status;
}"""


@pytest.fixture
def shop(tmp_path):
    (tmp_path / "index.html").write_text('<p id="output"></p>')
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_customer_follows_a_conversation_and_answers_from_another_origin(page, shop, rig, monkeypatch):  # noqa: F811
    monkeypatch.setenv("WAVEGRAPH_STREAM_SECRETS", SECRET)
    monkeypatch.setenv("WAVEGRAPH_API_TOKEN", "staff")
    monkeypatch.setenv("WAVEGRAPH_API_ORIGINS", shop)
    [sample] = samples(ROOT / "docs/end-users.md", "js")
    token = rig.client.series("s").stream_token(answer=["confirm"])

    with served_on(rig) as http:
        address = str(http.base_url)
        page.goto(shop)
        page.evaluate(f"(token) => {{ {sample.replace('https://runs.example.com/v1/', address)} }}", token)
        for text, shown in (("Hello.", "Hello."), ("Again.", "Hello.Again.")):
            run = rig.submit(chat, {"text": text}, series="s")
            settle(rig, run)
            expect(page.locator("#output")).to_have_text(shown)
            assert page.evaluate(ANSWER, [address, token]) == 204
            assert settle(rig, run)["ok"] is True
