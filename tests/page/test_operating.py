"""What someone on call does: see what is wrong, find the runs, act on them all, and see who did what."""

import json
import re
from typing import get_args

from playwright.sync_api import expect

from tests.page.conftest import mounted
from tests.page.parts import card_of, message, press, region, send, sign_in, status
from tests.support.waiting import PATIENCE
from wavegraph.model.requests import AuditAction


def listed(page):
    return page.get_by_role("table", name="Runs").locator("a.mono")


def add_filter(page, name, text):
    page.get_by_label(f"Filter by {name}").fill(text)
    page.keyboard.press("Enter")


def test_an_outage_is_seen_on_the_first_screen_and_mended_in_bulk(page, visit, site, start, gate):
    def pay(number, **more):
        return start("payment", {"gate": str(gate), "customer": number % 2, **more}, run_id=f"pay-{number}")

    away, odd, waiting = [pay(number) for number in range(3)], pay(3, odd=True), pay(4, asks=True)
    pay(5, asks=True)
    page.goto(f"{site.address}/#/")
    card = region(page, "payment")
    expect(card.locator(".badge")).to_have_text(["2 paused", "4 failed"])
    expect(card).to_contain_text(f"Oldest waiting: {waiting.id}")
    expect(card.locator("tbody tr")).to_have_text([re.compile("ConnectionError in pay.*away3"), re.compile("KeyError")])
    expect(page.get_by_label("Checks")).to_contain_text("Nobody serves the queue 'gpu'")

    card.get_by_role("link", name="ConnectionError").click()
    expect(listed(page)).to_have_text([run.id for run in reversed(away)])
    press(page, "Retry all…")
    expect(page.get_by_role("dialog")).to_contain_text("This applies to 3 runs: pay-2, pay-1, pay-0")
    page.get_by_label("Your name").fill("ana")
    page.get_by_label("Reason").fill("the bank is back")
    away.append(pay(6))
    gate.touch()
    press(page, "Retry 3 runs")
    expect(page.get_by_role("dialog")).to_contain_text("Check the new count")
    assert {run.status() for run in away} == {"failed"}
    press(page, "Retry 4 runs")

    expect(region(page, "Bulk actions").get_by_role("listitem").first).to_contain_text(re.compile("done.*4 of 4 runs"))
    assert [run.result(PATIENCE)["_status"] for run in (*away, odd)] == ["done"] * 4 + ["failed"]
    visit("run", id=away[0].id)
    retried = re.compile(r"Retried by ana \(unverified\): the bank is back · .*\d")
    expect(region(page, "Timeline").get_by_role("listitem")).to_have_text(
        [re.compile("1pay"), retried, re.compile("2pay")]
    )
    visit("log", action="retry_all", graph="payment")
    expect(page.locator("tbody tr")).to_have_text(re.compile(r"ana \(unverified\)the bank is back"))


def test_a_slow_bulk_action_is_stopped_and_one_without_a_filter_must_be_asked_for(page, visit, site, start):
    runs = [start("approval", {"what": "a"}, labels={"batch": "slow"}) for _ in range(3)]
    visit("runs")
    press(page, "Cancel all…")
    page.get_by_role("button", name=re.compile(r"Cancel \d+ runs")).click()
    expect(page.get_by_label("I mean the runs of every graph")).to_be_focused()
    press(page, "Close")

    add_filter(page, "label", "batch=slow")
    press(page, "Delete all…")
    expect(page.get_by_role("dialog")).to_contain_text("This applies to 0 runs")
    page.get_by_label("Also running and paused").check()
    page.get_by_label("Rate").fill("1/h")
    press(page, "Delete 3 runs")
    action = region(page, "Bulk actions").get_by_role("listitem").first
    expect(action).to_contain_text(re.compile("running.*1 of 3 runs.*batch=slow"))
    press(action, "Stop")
    press(page, "Stop the action")

    expect(action).to_contain_text(re.compile("stopped.*1 of 3 runs"))
    expect(listed(page)).to_have_text([runs[2].id, runs[1].id])


def test_a_bulk_action_whose_reply_was_lost_is_not_started_again(page, visit, site, start, gate):
    run = start("payment", {"gate": str(gate), "customer": 0}, labels={"batch": "lost"})
    visit("runs", label="batch=lost")
    press(page, "Retry all…")
    expect(page.get_by_role("dialog")).to_contain_text("This applies to 1 run")

    def lose_reply(route):
        response = route.fetch()
        return route.fulfill(response=response) if response.status == 200 else route.abort()

    page.route("**/retry-all?*", lose_reply)
    press(page, "Retry 1 run")
    expect(page.get_by_role("dialog")).to_contain_text("it is safe to send it again")
    first = site.client.bulk_action(site.client.bulk_actions()[0].id, wait=PATIENCE)
    assert run.result(PATIENCE)["_status"] == "failed"
    page.unroute("**/retry-all?*")
    press(page, "Retry 1 run")

    expect(page.get_by_role("dialog")).to_have_count(0)
    assert site.client.bulk_actions()[0] == first


def test_an_answer_that_was_costly_is_used_again_until_its_sign_changes(page, visit):
    visit("scratch")
    script = """async (address) => {
        const [{ sparingGet }, { fetch }] = [await import(address), window];
        let [time, asked] = [0, []];
        performance.now = () => time;
        window.fetch = async () => (asked.push(time), (time += 100), new Response("{}"));
        const get = sparingGet("v1/failures");
        for (const [at, sign] of [[0, 1], [3000, 1], [4000, 2], [8000, 2], [9000, 2]]) (time = at), await get({}, sign);
        delete performance.now;
        window.fetch = fetch;
        return asked;
    }"""
    address = page.locator("script[type=module]").evaluate("({ src }) => new URL('live.js', src).href")

    assert page.evaluate(script, address) == [0, 4000, 9000]


def test_the_overview_shows_live_work_without_the_archive_and_says_so(page, site, tmp_path, monkeypatch):
    monkeypatch.setenv("WAVEGRAPH_ARCHIVE", f"sqlite:///{tmp_path}/no/such/folder.db")
    with mounted(site) as address:
        page.goto(f"{address}/#/overview")
        expect(page.get_by_text("archived runs are not counted")).to_be_visible()
        expect(region(page, "pausable")).to_be_visible()
        expect(page.locator("#trouble")).to_be_hidden()


def test_a_graph_is_paused_and_resumed(page, visit, site):
    visit("overview")
    card = region(page, "pausable")
    press(card, "Pause")
    page.get_by_label("Your name").fill("ben")
    page.get_by_label("Reason").fill("the bank is away")
    press(page, "Pause pausable")
    expect(card).to_contain_text("by ben (unverified): the bank is away")

    run = site.client.submit("pausable")
    expect(card).to_contain_text("1 task held back")
    expect(card).to_contain_text(f"Oldest running: {run.id}")
    press(card, "Resume")
    press(page, "Resume pausable")

    assert run.result(PATIENCE)["_status"] == "done"
    expect(card).not_to_contain_text("Paused")
    visit("log", graph="pausable")
    expect(page.locator("tbody td:nth-child(2)")).to_have_text(["resume", "pause"])
    actions = page.get_by_label("Filter by action")
    expect(actions.locator("option")).to_have_text(["Any action", *get_args(AuditAction)])
    actions.select_option("pause")
    expect(page.locator("tbody td:nth-child(2)")).to_have_text(["pause"])


def test_part_of_an_id_or_one_with_a_space_after_it_finds_the_run(page, visit, start):
    for name in ("invoice-10042", "invoice-100421", "invoice-20077"):
        start("errand", run_id=name)
    visit("runs")
    box = page.get_by_label("Part of an id")

    box.fill("1004")
    expect(listed(page)).to_have_text(["invoice-100421", "invoice-10042"])
    expect(page.get_by_role("status")).to_have_text("2 runs")
    box.fill("invoice-10042 ")
    box.press("Enter")
    expect(page.locator("h1")).to_have_text("invoice-10042")
    visit("runs", search="0077")
    box.press("Enter")
    expect(page.locator("h1")).to_have_text("invoice-20077")


def test_labels_series_and_times_narrow_the_list_and_stay_in_the_address(page, visit, start):
    odd = "a=b, <c> & d"
    first = start("errand", labels={"customer": odd, "plan": "gold"}, series="chat 7")
    second, third = start("errand", labels={"customer": odd}), start("errand", series="chat 7")

    visit("run", id=first.id)
    page.get_by_role("link", name=f"customer={odd}").click()
    expect(listed(page)).to_have_text([second.id, first.id])
    add_filter(page, "label", "plan=gold")
    page.reload()
    expect(page.locator(".chip")).to_have_text([f"customer={odd}", "plan=gold"])
    expect(listed(page)).to_have_text([first.id])

    page.get_by_role("link", name="series chat 7").click()
    expect(listed(page)).to_have_text([third.id, first.id])
    page.get_by_text("More filters").click()
    page.get_by_label("Before").fill("2001-01-01T09:00")
    expect(page.get_by_text("No runs to show.")).to_be_visible()
    page.get_by_role("button", name="Remove the filter Before").click()
    expect(listed(page)).to_have_count(2)


def test_the_inbox_is_filtered_by_graph_and_label(page, visit, start):
    north, south = (start("approval", {"what": "a"}, labels={"office": office}) for office in ("north", "south"))
    other = start("transfer", labels={"office": "north"})
    links = page.get_by_role("article").get_by_role("link")
    visit("inbox")
    card_of(page, other).get_by_label("Account").fill("FR76")

    page.get_by_label("Filter by graph").select_option("approval")
    expect(links).to_have_text([north.id, south.id])
    add_filter(page, "label", "office=north")
    expect(links).to_have_text([north.id])
    expect(page.get_by_role("status")).to_have_text("1 question is waiting.")
    page.get_by_label("Filter by graph").select_option("")
    expect(links).to_have_text([north.id, other.id])
    expect(card_of(page, other).get_by_label("Account")).to_have_value("FR76")


def test_a_named_token_needs_no_name_and_sees_only_what_its_roles_allow(page, site, start, monkeypatch):
    tokens = {"carla": {"token": "a-long-token-of-carla", "roles": {"answer": ["asking"]}}}
    monkeypatch.setenv("WAVEGRAPH_API_TOKENS", json.dumps(tokens))
    run, _ = start("asking", {"schema": None}), start("transfer")
    with mounted(site) as address:
        page.goto(address)
        sign_in(page, "a-long-token-of-carla")
        expect(page.locator(".graph h2")).to_have_text(["asking"])
        expect(page.get_by_role("button")).to_have_text(["Sign out"])
        expect(page.locator("#trouble")).to_be_hidden()
        page.get_by_role("link", name="Runs").click()
        page.get_by_role("link", name=run.id).click()
        card = card_of(page, run)
        expect(card).to_contain_text("as carla")
        expect(card.get_by_label("Your name")).to_have_count(0)

        send(card)

        expect(message(card)).to_have_text("Your answer was sent.")
        expect(status(page)).to_have_text("done")
        expect(region(page, "Timeline")).to_contain_text("Answered by carla · ")
        expect(region(page, "Result")).to_contain_text("answer")
        expect(page.get_by_role("button", name="Fork")).to_be_hidden()
