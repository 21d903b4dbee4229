"""A person's decision reaches the question that they read, as they typed it, or they are told that it did not."""

import pytest
from playwright.sync_api import expect

from tests.page.conftest import mounted
from tests.page.graphs import Terms
from tests.page.parts import card_of, message, press, send, sign_in
from tests.support.waiting import PATIENCE, wait_for

ANSWERS = "**/answer"
HOLD_NEXT_TIMEOUT = """() => {
    const [timeout, held] = [AbortSignal.timeout, new AbortController()];
    AbortSignal.timeout = (ms) => (ms === 15000 ? held.signal : timeout.call(AbortSignal, ms));
    window.expire = () => ((AbortSignal.timeout = timeout), held.abort());
}"""


@pytest.fixture
def ask(start):
    def ask(graph, **input):
        run = start(graph, input)
        assert run.status() == "paused"
        return run

    return ask


@pytest.fixture(params=["inbox", "run"])
def open_card(request, page, visit):
    """Opens the run's question in each of the views that show questions."""

    def open_card(run):
        visit(request.param, id=run.id)
        return card_of(page, run)

    return open_card


def answer_elsewhere(run, value, by=None):
    [question] = run.interrupts()
    run.answer(question.id, value, by)
    return run.result(PATIENCE)


def boxes(page):
    return [card.bounding_box() for card in page.get_by_role("article").all()]


def freeze_listing(page):
    """The page learns of no change, as between two of its polls."""
    page.route("**/questions?*", lambda route: route.abort())
    page.route("**/page/question?*", lambda route: route.abort())


def test_a_second_click_in_the_same_place_answers_nothing(page, visit, ask):
    first, second = (ask("asking", schema={"type": "boolean", "default": True}) for _ in range(2))
    visit("inbox")
    button = card_of(page, first).get_by_role("button")
    expect(button).to_be_enabled()
    before, box = boxes(page), button.bounding_box()

    button.dblclick()
    expect(page.get_by_role("status")).to_have_text("1 question is waiting.")
    page.mouse.click(box["x"] + 5, box["y"] + 5)

    expect(message(card_of(page, first))).to_have_text("Your answer was sent.")
    assert boxes(page) == before
    assert first.result(PATIENCE)["answer"] is True
    assert len(second.interrupts()) == 1

    page.get_by_role("button", name="Clear closed").click()
    expect(page.get_by_role("article").get_by_role("link")).to_have_text([second.id])


def test_no_card_moves_as_others_close_arrive_or_are_refused_or_the_server_is_away(page, visit, ask):
    answered, cancelled, deleted = (ask("approval", what=what) for what in "abc")
    refused, _ = ask("asking", schema={"type": "string", "pattern": "^a" + "b" * 400}), ask("approval", what="d")
    page.set_viewport_size({"width": 900, "height": 2000})
    visit("inbox")
    expect(page.get_by_role("article")).to_have_count(5)
    before = boxes(page)

    answer_elsewhere(answered, True, by="finance")
    cancelled.cancel()
    deleted.delete(force=True)
    newcomer = ask("approval", what="e")
    send(card_of(page, refused))

    expect(message(card_of(page, answered))).to_have_text("This question was already answered by finance.")
    expect(message(card_of(page, cancelled))).to_contain_text("withdrawn")
    expect(message(card_of(page, deleted))).to_contain_text("deleted")
    expect(message(card_of(page, refused))).to_contain_text("does not fit")
    expect(card_of(page, newcomer)).to_be_visible()
    page.route("**/questions?*", lambda route: route.abort())
    expect(page.locator("#trouble")).to_be_visible()
    assert boxes(page)[:5] == before


def test_a_card_that_has_just_appeared_takes_no_click(page, visit, ask):
    visit("inbox")
    expect(page.get_by_text("No question is waiting")).to_be_visible()
    page.evaluate(
        """() => new MutationObserver((_, observer) => {
            window.wasDisabled = document.querySelector("article button")?.disabled;
            if (wasDisabled !== undefined) observer.disconnect();
        }).observe(document.body, { childList: true, subtree: true })"""
    )

    run = ask("approval", what="a")

    expect(card_of(page, run).get_by_role("button")).to_be_enabled()
    assert page.evaluate("wasDisabled") is True


def test_a_runs_page_keeps_its_card_still_as_the_run_goes_on(page, visit, ask):
    run = ask("asking", schema=None)
    visit("run", id=run.id)
    expect(card_of(page, run).get_by_role("button")).to_be_enabled()  # Playwright scrolls when it retries a click
    before = boxes(page)

    send(card_of(page, run))

    expect(page.locator("h1 + * .badge")).to_have_text("done")
    expect(page.get_by_text("No question is waiting")).to_be_visible()
    assert boxes(page) == before


def test_an_answer_does_not_reach_a_question_that_was_reworded_under_its_id(page, open_card, ask, tmp_path):
    (wording := tmp_path / "wording").write_text("Pay 5?")
    run = ask("confirming", wording=str(wording))
    [read] = run.interrupts()
    card = open_card(run).first
    card.get_by_label("Answer").fill("yes")
    freeze_listing(page)
    run.cancel()
    run.result(PATIENCE)
    wording.write_text("Pay 5,000?")
    run.retry()
    run.result(PATIENCE)

    send(card)

    expect(message(card)).to_contain_text("Your answer was not used.")
    assert [(each.id, each.question) for each in run.interrupts()] == [(read.id, "Pay 5,000?")]
    page.unroute_all()
    expect(message(card)).to_contain_text("This question has changed")
    expect(card_of(page, run).locator("h2")).to_have_text(["Pay 5?", "Pay 5,000?"])


def test_the_second_of_two_people_is_told_that_the_question_was_answered(page, open_card, ask):
    run = ask("asking", schema=None)
    card = open_card(run)
    card.get_by_label("Answer").fill("mine")
    freeze_listing(page)
    answer_elsewhere(run, "theirs", by="finance")

    send(card)

    expect(message(card)).to_contain_text("already answered")
    page.unroute_all()
    expect(message(card)).to_have_text("This question was already answered by finance. Your answer was not used.")
    expect(card.get_by_label("Answer")).to_have_value("mine")
    assert run.result(PATIENCE)["answer"] == "theirs"


def test_a_question_that_took_its_default_is_expired_and_not_answered(page, site, tmp_path):
    (wording := tmp_path / "wording").write_text("Now?")
    run = site.client.submit("confirming", {"wording": str(wording), "timeout": 0.1})
    wait_for(lambda: run.status() == "done")
    [asked] = [event.interrupt for event in run.events() if event.type == "node_interrupt"]

    status = page.request.get(f"{site.address}/page/question", params={"run": run.id, "id": asked.id}).json()

    assert (status["state"], status["is_final"]) == ("expired", True)


def test_a_draft_outlives_other_views_a_reload_and_the_sign_in_but_not_signing_out(page, site, ask):
    run = ask("transfer")
    card = card_of(page, run)

    def expect_draft(pin):
        expect(card.get_by_label("Account")).to_have_value("FR76")
        expect(card.get_by_label("No", exact=True)).to_be_checked()
        expect(card.get_by_label("Your name")).to_have_value("finance")
        expect(card.get_by_label("Pin")).to_have_value(pin)

    with mounted(site, token="writer-token") as address:
        page.goto(f"{address}/#/inbox")
        sign_in(page, "writer-token")
        card.get_by_label("Account").fill("FR76")
        card.get_by_label("No", exact=True).check()
        card.get_by_label("Your name").fill("finance")
        card.get_by_label("Pin").fill("planted")

        card.get_by_role("link").click()
        expect(page.locator("h1")).to_have_text(run.id)
        expect_draft("planted")
        page.go_back()
        expect(page.locator("h1")).to_have_text("Inbox")
        expect_draft("planted")
        assert "planted" not in page.evaluate("JSON.stringify(sessionStorage)")
        page.reload()
        expect_draft("")
        page.context.clear_cookies()
        sign_in(page, "writer-token")
        expect_draft("")

        page.get_by_role("button", name="Sign out").click()
        sign_in(page, "writer-token")
        page.get_by_role("link", name="Inbox").click()
        expect(card.get_by_label("Account")).to_have_value("")


def test_a_refusal_by_the_models_validator_keeps_what_was_typed(page, open_card, ask):
    run = ask("transfer")
    card = open_card(run)
    card.get_by_label("Yes").check()
    before = boxes(page)

    for account in ("DE89", "GB29"):
        card.get_by_label("Account").fill(account)
        with page.expect_response(ANSWERS):
            send(card)
        expect(card.get_by_role("button")).to_have_text("Send answer")
        expect(message(card)).to_contain_text("there is no such account")
        expect(card.get_by_label("Account")).to_have_value(account)
    assert [box["height"] for box in boxes(page)] == [box["height"] for box in before]

    card.get_by_label("Account").evaluate("(input) => input.setCustomValidity('no')")
    send(card)
    expect(message(card)).to_have_text("")

    card.get_by_label("Account").evaluate("(input) => input.setCustomValidity('')")
    card.get_by_label("Account").fill("FR76")
    send(card)
    expect(message(card)).to_have_text("Your answer was sent.")
    assert run.result(PATIENCE).items() >= {"account": "FR76", "urgent": True}.items()


def test_a_refusal_that_comes_after_the_person_has_left_keeps_what_was_typed(page, visit, ask):
    run = ask("transfer")
    visit("inbox")
    card = card_of(page, run)
    card.get_by_label("Account").fill("DE89")
    card.get_by_label("Yes").check()
    freeze_listing(page)
    send(card)
    expect(message(card)).to_have_text("Your answer was sent.")

    visit("workers")
    page.unroute_all()
    page.reload()
    visit("inbox")

    expect(message(card)).to_contain_text("there is no such account")
    expect(card.locator("h2")).to_have_text("Where to?")
    expect(card.get_by_label("Account")).to_have_value("DE89")


def test_paging_keeps_drafts_and_the_last_page_gives_way_to_the_remaining_questions(page, visit, ask):
    *others, last = (ask("asking", schema=None) for _ in range(21))
    visit("inbox")
    expect(page.get_by_role("status")).to_have_text("21 questions are waiting.")
    card_of(page, others[0]).get_by_label("Answer").fill("half a thought")
    page.get_by_role("link", name="Newer").click()
    expect(page.get_by_role("article").get_by_role("link")).to_have_text([last.id])
    before = boxes(page)

    send(card_of(page, last))

    expect(page.get_by_role("status")).to_have_text("20 questions are waiting.")
    expect(page.get_by_role("article").get_by_role("link")).to_have_text([run.id for run in (last, *others)])
    expect(card_of(page, others[0]).get_by_label("Answer")).to_have_value("half a thought")
    assert boxes(page)[:1] == before


def test_two_servers_on_one_host_keep_their_own_sign_ins(page, site):
    def is_signed_in(address):
        return page.request.get(f"{address}/v1/session").ok

    with mounted(site, token="staging") as staging, mounted(site, token="production") as production:
        for address, token in ((staging, "staging"), (production, "production")):
            page.goto(address)
            sign_in(page, token)
            expect(page.get_by_role("button", name="Sign out")).to_be_visible()
        assert is_signed_in(staging) and is_signed_in(production)

        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("Token")).to_be_visible()
        assert is_signed_in(staging) and not is_signed_in(production)


def test_an_answer_that_gets_no_reply_is_kept_and_can_be_sent_again(page, open_card, ask):
    run = ask("asking", schema=None)
    card = open_card(run)
    card.get_by_label("Answer").fill("a long reply")
    page.route(ANSWERS, lambda route: None, times=1)
    page.evaluate(HOLD_NEXT_TIMEOUT)

    send(card)
    expect(message(card)).to_have_text("Sending…")
    page.evaluate("expire()")

    expect(message(card)).to_contain_text("The server does not answer. What you typed is kept")
    send(card)
    expect(message(card)).to_have_text("Your answer was sent.")
    assert run.result(PATIENCE)["answer"] == "a long reply"


def test_an_answer_whose_reply_was_lost_is_not_called_unused(page, visit, ask):
    run = ask("asking", schema=None)
    visit("inbox")
    page.route(ANSWERS, lambda route: (route.fetch(), route.abort()))

    send(card_of(page, run))

    expect(message(card_of(page, run))).to_contain_text("The answer may be yours")


def test_a_cleared_field_does_not_bring_its_default_back(page, visit, ask):
    run = ask("filling", model="terms")
    visit("inbox")
    card = card_of(page, run)
    for label in ("Note", "Title", "Days", "Copies", "Extras", "Discount"):
        card.get_by_label(label).fill("")
    press(card, "Remove from Labels")
    card.get_by_label("Office").uncheck()
    for label in ("Tier", "Rush"):
        card.get_by_label(label).select_option("")

    send(card)
    expect(card.get_by_label("Copies")).to_be_focused()  # a number has no empty value, so the browser asks for one
    card.get_by_label("Copies").fill("0")
    send(card)

    expect(message(card)).to_have_text("Your answer was sent.")
    nulls = dict.fromkeys(["note", "days", "tier", "rush", "office", "discount"])
    assert run.result(PATIENCE)["answer"] == nulls | {
        "title": "",
        "copies": 0,
        "labels": [],
        "watchers": [],
        "extras": {},
    }


def test_an_untouched_form_sends_the_defaults_that_it_shows(page, visit, ask):
    run = ask("filling", model="terms")
    visit("inbox")

    send(card_of(page, run))

    expect(message(card_of(page, run))).to_have_text("Your answer was sent.")
    assert run.result(PATIENCE)["answer"] == Terms(watchers=[]).model_dump(mode="json")


@pytest.mark.parametrize("total", ["12345678901234567.89", "1.50", "19.99"])
def test_every_digit_of_a_number_arrives(page, visit, ask, total):
    run = ask("filling", model="invoice")
    visit("inbox")
    card = card_of(page, run)
    card.get_by_label("Total").fill(total)
    expect(card.get_by_label("Serial")).to_have_value(str(2**70 + 1))
    press(card, "Add to Lines")
    page.keyboard.type("0.10000000000000000001")

    send(card)

    expect(message(card)).to_have_text("Your answer was sent.")
    assert run.result(PATIENCE)["answer"] == {"total": total, "serial": 2**70 + 1, "lines": ["0.10000000000000000001"]}


@pytest.mark.parametrize(
    ("schema", "typed", "value"),
    [
        ({"type": "integer"}, f"00{2**70 + 1}.0", 2**70 + 1),
        ({"type": "integer", "minimum": -(2**80)}, str(-(2**70) - 1), -(2**70) - 1),
        ({"type": "array"}, f"[{2**70 + 1}, 1.0, 1e-7]", [2**70 + 1, 1.0, 1e-7]),
        ({"type": ["string", "null"], "default": "a"}, "", None),
    ],
)
def test_a_typed_value_arrives_as_it_was_written(page, visit, ask, schema, typed, value):
    run = ask("asking", schema=schema)
    visit("inbox")
    card = card_of(page, run)
    card.get_by_label("Answer").fill(typed)

    send(card)

    expect(message(card)).to_have_text("Your answer was sent.")
    assert repr(run.result(PATIENCE)["answer"]) == repr(value)


def test_a_list_and_an_optional_model_have_controls_with_titles_descriptions_and_marks(page, visit, ask):
    run = ask("filling", model="delivery")
    visit("inbox")
    card = card_of(page, run)
    expect(card).to_contain_text("Where the parcels go.")
    captions = ["Parcels*one for each box", "Weight in kg*", "Fragile", "Second Addressif nobody is at home"]
    expect(card.locator(".caption")).to_have_text(captions)

    for _ in range(2):
        press(card, "Add to Parcels")
    expect(card.get_by_role("button", name="Add to Parcels")).to_be_disabled()
    for box, weight in zip(card.get_by_label("Weight in kg").all(), "123", strict=True):
        box.fill(weight)
    card.get_by_role("button", name="Remove from Parcels").nth(1).click()
    card.get_by_label("Fragile").last.select_option("Yes")
    card.get_by_label("Second Address").check()
    card.get_by_label("City").fill("Brest")
    page.reload()
    send(card)

    expect(message(card)).to_have_text("Your answer was sent.")
    parcels = [{"kg": 1, "fragile": None}, {"kg": 3, "fragile": True}]
    assert run.result(PATIENCE)["answer"] == {"parcels": parcels, "second_address": {"city": "Brest"}}


def test_a_default_at_any_depth_fills_the_controls_inside_it_and_is_sent_whole(page, visit, ask):
    def model(**properties):
        return {"type": "object", "properties": properties}

    text, steps = {"type": "string", "default": "own"}, {"type": "array", "items": {"$ref": "#/$defs/Step"}}
    step = model(to=text, urgent={"type": "boolean"}, then={"anyOf": [{"$ref": "#/$defs/Step"}, {"type": "null"}]})
    first = {"to": "ana", "urgent": True, "then": {"to": "two\nlines", "then": None}}
    proposed = {"steps": [{"to": "gone"}, first], "loose": {"known": 1, "unknown": 2}, "kept": "proposed"}
    arguments = model(steps=steps, loose=model(known={"type": "integer"}), kept=text, unset=text)
    around = {"type": ["boolean", "object"], "$defs": {"Step": step}}  # as in the approval of a tool's call
    run = ask("asking", schema=model(arguments=arguments | {"default": proposed}) | around)
    visit("inbox")
    card = card_of(page, run)

    card.get_by_role("button", name="Remove from Steps").first.click()
    expect(card.get_by_label("To", exact=True).first).to_have_value("ana")
    card.get_by_label("To", exact=True).first.fill("ben")
    page.reload()
    send(card)

    expect(message(card)).to_have_text("Your answer was sent.")
    assert run.result(PATIENCE)["answer"] == {
        "arguments": proposed | {"steps": [first | {"to": "ben"}], "unset": "own"}
    }


def test_a_name_is_typed_once_for_all_questions_and_outlasts_the_tab(page, visit, site, ask):
    runs = [ask("asking", schema=None) for _ in range(3)]
    visit("inbox")
    card_of(page, runs[0]).get_by_label("Your name").fill("finance")

    for run in runs:
        asked = {"run": run.id, "id": run.interrupts()[0].id}
        send(card_of(page, run))
        expect(message(card_of(page, run))).to_have_text("Your answer was sent.")
        run.result(PATIENCE)
        assert page.request.get(f"{site.address}/page/question", params=asked).json()["by"] == "finance"
        if run is runs[1]:
            page.evaluate("sessionStorage.clear()")
            page.reload()
