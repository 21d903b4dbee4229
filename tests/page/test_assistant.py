"""examples/assistant, started by its own command and used in the browser."""

import os
import re
import signal
import time
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import expect

from tests.page.parts import card_of, send
from tests.support.processes import Process, clean_environment, is_gone
from tests.support.waiting import PATIENCE, wait_for
from wavegraph import Client, NodeStartEvent

# Installing would disturb the tests that share the environment.
MAKE_ASSISTANT = ["make", "--old-file=.venv/.assistant", "assistant"]
QUESTION, FOLLOW_UP = "What does a crash lose?", "What did I ask?"


@pytest.fixture
def command(tmp_path):
    env = {name: value for name, value in clean_environment().items() if not name.startswith("ASSISTANT_")}
    process = Process(MAKE_ASSISTANT, tmp_path / "log", env)
    try:
        yield process.wait_for_line("until Ctrl-C")
    finally:
        process.kill()


def say(page, text):
    before = page.get_by_role("article").count()
    page.get_by_label("Message").fill(text)
    page.get_by_role("button", name="Send").click()
    expect(page.get_by_label("Message")).to_have_value("")
    return page.get_by_role("article").nth(before)


def answer_in(turn):
    expect(turn).to_have_attribute("data-status", "done")
    return turn.locator(".reply").text_content()


def kill_in_mid_answer(page, command, client):
    """Ask, kill the worker when the answer has begun, and send a second message while none is up."""
    turn = say(page, QUESTION)
    pid = int(re.findall(r"pid (\d+) +wavegraph worker", command.output())[-1])
    expect(turn.locator(".reply")).to_contain_text("From")
    os.kill(pid, signal.SIGKILL)
    run = client.get(client.runs("chat")[0].id)
    answer_in(say(page, FOLLOW_UP))
    return any(isinstance(event, NodeStartEvent) and event.void_from for event in run.events())


def hits_of_last_turn(client):
    events = client.get(client.runs("chat")[0].id).events()
    return {event.node for event in events if event.type == "node_end" and event.cached}


def ask_about_a_file(page, client):
    def attach(name, content):
        page.get_by_label("Text file").set_input_files({"name": name, "mimeType": "text/plain", "buffer": content})

    for content, problem in [(b"\xff\xfe", "must be text"), (b"x" * 2_000_001, "may have 2,000,000 bytes")]:
        attach("refused.txt", content)
        page.get_by_label("Message").fill("What is this?")
        page.get_by_role("button", name="Send").click()
        expect(page.get_by_role("alert")).to_contain_text(problem)

    question = "When does the harbour open?"
    attach("<b>tides.txt", b"Moorings cost extra.\n\nThe harbour opens at dawn.")
    assert answer_in(say(page, question)) == "From your file: The harbour opens at dawn."
    assert hits_of_last_turn(client) == set()

    page.reload()
    expect(page.locator(".file")).to_have_text(["", "Attached: <b>tides.txt"])
    assert answer_in(say(page, question)) == "From your file: The harbour opens at dawn."
    assert hits_of_last_turn(client) == {"look_in_manual", "look_in_file"}

    attach("new.txt", b"The harbour opens at noon.")
    assert answer_in(say(page, question)) == "From your file: The harbour opens at noon."
    assert hits_of_last_turn(client) == {"look_in_manual"}


def test_a_reader_ends_with_each_answer_whole_and_once_though_a_worker_is_killed(command, page):
    folder = Path(re.search(r"logs are in (\S+)\.", command.output())[1])
    page.goto(re.search(r"assistant is at (\S+)", command.output())[1])
    with Client((folder / ".wavegraph/url").read_text().strip()) as client:
        # On a busy machine, the answer may be over before the kill arrives.
        assert any(kill_in_mid_answer(page, command, client) for _ in range(3))

        results = [client.get(run.id).result(PATIENCE) for run in reversed(client.runs("chat"))]
        answers = [result["reply"] for result in results]
        expect(page.locator(".reply")).to_have_text(answers)
        expect(page.locator(".tools").first).to_have_text("read")
        assert len(answers[0].split()) > 50 and answers[1] == f"You asked: {QUESTION}"

        saving = say(page, "Save that")
        expect(saving.get_by_label("Title")).to_have_value(FOLLOW_UP)
        page.reload()
        saving.get_by_label("Title").fill("<b>Crashes</b>")
        saving.get_by_role("button", name="Approve").click()
        answers.append(answer_in(saving))
        assert answers[-1] == "Saved “<b>Crashes</b>” in the notebook."

        by_staff, staff = say(page, "Save that"), page.context.new_page()
        expect(by_staff).to_have_attribute("data-status", "paused")
        staff.goto(re.search(r"runs are at (\S+)", command.output())[1] + "/#/inbox")
        card = card_of(staff, client.runs("chat")[0])
        expect(card.get_by_label("Text").first).to_have_value(answers[-1])
        card.get_by_label("Title").fill("Checked")
        send(card)
        answers.append(answer_in(by_staff))
        assert answers[-1] == "Saved “Checked” in the notebook."
        staff.close()
        saved = time.time()

        stopped = say(page, "Save that")
        expect(stopped).to_have_attribute("data-status", "paused")
        stopped.get_by_role("button", name="Stop").click()
        expect(stopped).to_have_attribute("data-status", "cancelled")

        wait_for(lambda: int(time.time()) > saved, "the next second, since a schedule's times are whole seconds")
        assert client.schedule("nightly").trigger().result(PATIENCE)["_status"] == "done"
        page.reload()
        expect(page.locator("#digest")).to_have_text("The latest digest: New in the notebook: <b>Crashes</b> / Checked")
        expect(page.locator(".reply")).to_have_text([*answers, ""])

        page.context.clear_cookies()
        page.reload()
        assert answer_in(say(page, FOLLOW_UP)) == "You asked: nothing yet."
        expect(page.get_by_role("article")).to_have_count(1)
        assert hits_of_last_turn(client) == {"look_in_manual", "look_in_file"}

        ask_about_a_file(page, client)

    started = psutil.Process(command.pid).children(recursive=True)
    command.signal_group(signal.SIGINT)
    command.wait()
    wait_for(lambda: all(is_gone(process.pid) for process in started), "every process to end")
    assert "Traceback" not in command.output() and not folder.exists()
