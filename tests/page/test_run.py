"""A run's page tells what went in, what came out, and what really happened in between."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.page.parts import card_of, message, node, press, region, send, status
from tests.support.waiting import PATIENCE

PHONE = {"width": 360, "height": 740}


def copied(page, name):
    press(page, f"Copy {name}")
    expect(page.get_by_role("button", name=f"Copy {name}")).to_have_text("Copied")
    return json.loads(page.evaluate("clipboard.readText()"))


def fork(page, wave, patch):
    source = page.locator("h1").inner_text()
    press(page, "Fork")
    page.get_by_label("After wave").fill(str(wave))
    page.get_by_label("Keys to replace").fill(json.dumps(patch))
    press(page, "Fork run")
    expect(page.locator("h1")).not_to_have_text(source)
    expect(status(page)).to_have_text("done")
    return page.locator("h1").inner_text()


def test_the_input_the_result_and_each_state_are_shown_folded_when_large_and_can_be_copied(page, visit, start):
    given = {"copies": 2**70, "notes": [f"note {number}" for number in range(500)]}
    visit("run", id=start("quote", given | {"_key": "planted"}).id)
    page.evaluate("clipboard = navigator.clipboard")

    expect(region(page, "Input").locator("li")).to_have_text([f"copies: {2**70}", "notes: 500 items"])
    expect(region(page, "Result")).to_contain_text(f"total: {5 * 2**70}")
    region(page, "Input").get_by_text("500 items").click()
    expect(region(page, "Input")).to_contain_text("note 499")
    assert copied(page, "the input") == given
    assert copied(page, "the result") == given | {"hits": 3, "each": 5, "total": 5 * 2**70}

    region(page, "Changes").get_by_text("Wave 1").click()
    page.get_by_text("Whole state after this wave").click()
    page.evaluate("void Object.defineProperty(navigator, 'clipboard', { configurable: true })")  # as over plain HTTP
    assert copied(page, "the state after wave 1") == given | {"hits": 3}
    page.evaluate("delete navigator.clipboard")


def test_failed_items_are_listed_with_their_values_while_the_progress_goes_on(page, visit, site, gate, tmp_path):
    invoices = [{"total": -number if number in (7, 250, 498) else number} for number in range(499)]
    given = {"invoices": [*invoices, {"total": 1, "is_held": True}], "gate": str(gate), "mended": str(tmp_path / "fix")}
    run = site.client.submit("billing", given)
    visit("run", id=run.id)
    items = region(page, "Failed items").get_by_role("listitem")

    expect(page.locator(".node .note")).to_have_text("496 / 500, 3 failed")
    expect(node(page, "bill")).to_have_attribute("data-state", "running")
    for number in (7, 250, 498):
        expect(items.filter(has_text=f"bill[{number}]ValueError: -{number} is no")).to_contain_text(
            f'"total": -{number}'
        )
    gate.touch()
    expect(status(page)).to_have_text("failed")
    expect(page.locator(".node .note")).to_have_text("497 / 500, 3 failed")
    expect(items).to_have_count(3)

    (tmp_path / "fix").touch()
    run.retry()
    expect(page.locator(".node .note")).to_have_text("500 / 500")
    expect(region(page, "Failed items")).to_be_hidden()


def test_a_failed_item_has_its_value_inside_another_map_and_after_it_was_tolerated(page, visit, start, gate):
    invoices = [{"total": 1}, {"total": -4}]
    items = region(page, "Failed items").get_by_role("listitem")

    visit("run", id=start("accounts", {"accounts": [[], invoices], "mended": str(gate)}).id)
    expect(items.locator("code")).to_have_text(["each/bill[1][1]", "each[1]"])
    expect(items.locator("pre")).to_have_text([json.dumps(each, indent=2) for each in (invoices[1], invoices)])

    visit("run", id=start("lenient", {"given": invoices, "mended": str(gate)}).id)  # The map replaces its own list.
    expect(status(page)).to_have_text("done")
    expect(items.locator("pre")).to_have_text('{ "total": -4 }')


def test_a_fork_shows_its_origin_and_its_waves_as_they_were_and_its_own_fork_keeps_the_change(page, visit, start):
    source = start("quote", {"copies": 2})
    visit("run", id=source.id)
    expect(region(page, "Changes")).to_contain_text("Wave 3")

    first = fork(page, 2, {"each": 7})

    origin = region(page, "Origin")
    expect(origin.locator("p")).to_have_text(f"Forked from {source.id} after wave 2, with this change:")
    expect(origin.locator("pre")).to_have_text('{ "each": 7 }')
    expect(page.locator(".node .note")).to_have_text(["inherited", "inherited", "not run", re.compile("done")])
    expect(page.locator(".edge.route.taken")).to_have_text(["fair"])
    expect(page.locator("li.lane")).to_have_text(["1researchinherited", "2priceinherited", re.compile(r"3total\d")])
    region(page, "Changes").get_by_text("Wave 2").click()
    expect(region(page, "Changes").locator("pre")).to_have_text('{ "each": 5 }')
    press(page, "Open research")
    expect(page.locator(".node .note")).to_have_text(["before the fork"] * 2)

    fork(page, 2, {"copies": 3})

    expect(region(page, "Result")).to_contain_text('"total": 21')
    expect(origin.get_by_role("link")).to_have_text([source.id, first])
    expect(origin.locator("pre")).to_have_text(['{ "each": 7 }', '{ "copies": 3 }'])


def test_several_routes_a_replaced_key_and_renamed_keys_are_shown_in_a_run_and_in_its_fork(page, visit, start):
    visit("run", id=start("composed", {"log": ["old"]}).id)
    expect(page.locator(".edge.route.taken")).to_have_text(["one", "two"])
    expect(region(page, "Changes")).to_contain_text("log (replaced)")
    expect(page.locator(".node.subgraph title")).to_contain_text("outputs: hits → found")

    fork(page, 2, {})
    expect(page.locator(".edge.route.taken")).to_have_text(["one", "two"])


def test_a_fork_keeps_its_draft_and_starts_one_run_though_its_reply_was_lost(page, visit, site, start):
    run = start("quote", {"copies": 1})
    before = len(site.client.runs("quote"))
    visit("run", id=run.id)
    expect(region(page, "Changes")).to_contain_text("Wave 3")
    press(page, "Fork")
    page.get_by_label("After wave").fill("2")
    page.get_by_label("Keys to replace").fill('{"copies": 12345678901234567.89}')
    page.get_by_label("Private values").fill('{"_key": "planted"}')
    press(page, "Fork run")
    expect(page.get_by_role("dialog")).to_contain_text("12345678901234567.89 would be rounded")
    assert "planted" not in page.evaluate("JSON.stringify(sessionStorage)")

    page.get_by_label("Keys to replace").fill('{"copies": 2.0}')
    page.route("**/fork", lambda route: (route.fetch(), route.abort()), times=2)
    for _ in range(2):
        with page.expect_event("requestfailed", lambda request: request.url.endswith("/fork")):
            press(page, "Fork run")
        expect(page.get_by_role("dialog")).to_contain_text("The server does not answer.")
    page.reload()
    press(page, "Fork")
    press(page, "Fork run")

    expect(region(page, "Origin")).to_contain_text("after wave 2")
    assert repr(site.client.get(page.locator("h1").inner_text()).result(PATIENCE)["total"]) == "10.0"
    assert len(site.client.runs("quote")) == before + 1


def test_a_node_is_done_once_a_retry_has_mended_its_router(page, visit, start, gate):
    run, mapped = start("sorting", {"gate": str(gate)}), start("depot", {"gate": str(gate), "parcels": [1]})
    visit("run", id=run.id)
    expect(node(page, "weigh")).to_have_attribute("data-state", "failed")

    gate.touch()
    for each in (run, mapped):
        each.retry()
        each.result(PATIENCE)

    expect(page.locator(".node[data-state=done] .name")).to_have_text(["weigh", "post"])
    visit("run", id=run.fork(2).id)
    expect(page.locator(".node .note")).to_have_text(["inherited", "inherited", "not run"])
    expect(page.locator(".edge.route.taken")).to_have_text(["post"])
    visit("run", id=mapped.id)
    press(page, "Open sort")
    expect(page.locator(".node .note")).to_have_text(["1 done", "1 done", "not run"])


@pytest.mark.parametrize("sees_it_gone", [True, False])
def test_a_run_that_takes_the_id_of_a_deleted_one_is_shown_alone(page, visit, start, gate, sees_it_gone):
    old = start("order", {"gate": str(gate)}, run_id="reused")
    visit("run", id="reused")
    expect(region(page, "Errors")).to_contain_text("declined")
    if not sees_it_gone:
        page.route("**/page/run?*", lambda route: route.abort())

    old.delete()
    expect(page.locator("#trouble")).to_contain_text("no run 'reused'" if sees_it_gone else "does not answer")
    start("quote", {"copies": 4}, run_id="reused")
    page.unroute_all()

    expect(page.locator("li.lane .mono")).to_have_text(["research", "price", "total"])
    expect(region(page, "Input").locator("pre")).to_have_text('{ "copies": 4 }')
    expect(region(page, "Changes").locator("summary .mono")).to_have_text(["hits", "each", "total"])
    expect(region(page, "Errors")).to_be_hidden()
    expect(page.locator("#trouble")).to_be_hidden()


def test_each_lap_of_a_subgraph_has_a_stream_of_its_own(page, visit, start):
    visit("run", id=start("poem", {"verses": 0}).id)
    expect(page.locator(".stream")).to_have_text(["stanza/reciteverse 1", "stanza/recite, lap 2 of stanzaverse 2"])

    visit("run", id=start("anthology", {"verses": 0, "titles": ["a", "b"]}).id)
    for item in (0, 1):
        expect(page.locator(".stream", has_text=f"recite[{item}]").locator("pre")).to_have_text(["verse 1", "verse 2"])


def test_an_error_has_its_time_and_attempt(page, visit, start, gate):
    for graph, attempt in (("order", "attempt 1"), ("sorting", "attempt 1, in its router")):
        run = start(graph, {"gate": str(gate)})
        [error] = [event for event in run.events() if event.type == "node_error"]
        visit("run", id=run.id)

        line = re.compile(rf"^{error.node} · .*{error.time.year}.*:{error.time:%S}.* · {attempt}$")
        expect(region(page, "Errors").locator("p").first).to_have_text(line)


def test_on_a_phone_no_view_overflows_and_a_question_can_be_answered(page, visit, site, start, gate):
    def assert_fits():
        """Only the drawing may scroll sideways."""
        beyond = """(elements) => elements
            .filter((each) => each.getBoundingClientRect().right > innerWidth)
            .filter((each) => each.checkVisibility() && !each.closest("svg"))
            .map((each) => each.outerHTML.slice(0, 100))"""
        assert page.locator("body *").evaluate_all(beyond) == []

    failed = start("billing", {"invoices": [{"total": -1, "to": "x" * 200}], "mended": str(gate)}, run_id="f" * 120)
    asking = start("filling", {"model": "delivery"}, run_id="a" * 120)
    page.set_viewport_size(PHONE)
    for view, query, last in (
        ("overview", {}, failed.id),
        ("runs", {}, asking.id),
        ("workers", {}, "threads"),
        ("scratch", {}, "Wave 4"),
        ("run", {"id": failed.id}, "x" * 200),
    ):
        visit(view, **query)
        expect(page.locator("main")).to_contain_text(last)
        if view == "runs":
            page.get_by_text("More filters").click()
        assert_fits()
    expect(region(page, "Failed items")).to_contain_text("x" * 200)
    press(page, "Fork")
    assert_fits()

    visit("inbox")
    card = card_of(page, asking)
    card.get_by_label("Weight in kg").fill("2")
    card.get_by_label("Second Address").check()
    assert_fits()
    send(card)
    expect(message(card)).to_have_text("Your answer was sent.")


def test_hits_in_the_cache_are_shown(page, visit, start):
    start("cached", {"text": "spring tide"})

    visit("run", id=start("cached", {"text": "neap tide"}).id)
    expect(node(page, "upper")).to_contain_text("2 / 2, 1 cached")
    expect(node(page, "split")).not_to_contain_text("cached")

    visit("run", id=start("cached", {"text": "neap tide"}).id)
    expect(node(page, "split")).to_contain_text("done · cached")
    expect(region(page, "Timeline").get_by_text("cached", exact=True)).to_have_count(2)
