import re

import pytest
from playwright.sync_api import expect

from tests.manual.pages import samples
from tests.page import graphs
from tests.page.conftest import mounted
from tests.page.graphs import MARKUP
from tests.page.parts import card_of, message, node, press, region, send, sign_in, status
from tests.support.processes import ROOT
from tests.support.waiting import PATIENCE


def tab_to(page, target):
    target.wait_for()
    for _ in range(40):
        page.keyboard.press("Tab")
        if target.evaluate("(element) => element === document.activeElement"):
            return
    pytest.fail(f"Tab does not reach {target}")


def failed_order(site, gate, **options):
    run = site.client.submit("order", {"gate": str(gate)}, **options)
    assert run.result(PATIENCE)["_status"] == "failed"
    return run


def test_a_run_is_shown_as_it_goes_without_the_stream_of_a_failed_attempt(page, visit, site, gate):
    visit("run", id=site.client.submit("story", {"gate": str(gate)}).id)

    expect(region(page, "Errors")).to_contain_text("ConnectionError: the model hung up")
    expect(page.locator(".stream pre")).to_have_text("The tide")
    expect(node(page, "write")).to_have_attribute("data-state", "running")
    expect(node(page, "review")).to_contain_text("not run")
    expect(region(page, "Explanation")).to_contain_text("'write' has been running")

    gate.touch()

    expect(status(page)).to_have_text("done")
    expect(node(page, "review")).to_have_attribute("data-state", "done")
    expect(page.locator(".stream pre")).to_have_text("The tide turns.")
    expect(page.locator(".edge.route.taken")).to_have_text(["pass"])
    spans = page.locator(".lane", has_text="write").locator(".span")
    states = spans.evaluate_all("(spans) => spans.map((span) => span.dataset.state)")
    assert [state for state in states if state != "queued"] == ["failed", "backoff", "done"]
    assert states[0] == "queued"
    region(page, "Changes").get_by_text("Wave 2").click()
    expect(region(page, "Changes")).to_contain_text(f'"serial": {2**70}')


def test_the_keyboard_finds_a_run_and_opens_and_leaves_its_subgraph(page, visit, site, gate):
    gate.touch()
    run = site.client.submit("story", {"gate": str(gate)}, run_id="a/b ?#%&+é")
    run.result(PATIENCE)
    visit("runs", graph="story")

    tab_to(page, page.get_by_role("link", name=run.id))
    page.keyboard.press("Enter")
    tab_to(page, page.get_by_role("button", name="Open research"))
    page.keyboard.press("Enter")

    expect(page.locator(".node[data-state=done] .name")).to_have_text(["search", "rank"])
    expect(page.locator("li.lane .mono")).to_have_text(["search", "rank"])
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Enter")
    expect(page.locator(".node .name")).to_have_text(["research", "write", "review"])


def test_a_failed_run_shows_its_traceback_and_is_retried_and_forked(page, visit, site, gate):
    run = failed_order(site, gate)
    visit("run", id=run.id)

    expect(node(page, "charge")).to_have_attribute("data-state", "failed")
    region(page, "Errors").get_by_text("Traceback").click()
    expect(region(page, "Errors")).to_contain_text('raise ValueError("the card was declined")')

    gate.touch()
    press(page, "Retry")
    press(page, "Retry run")
    expect(node(page, "charge")).to_have_attribute("data-state", "done")

    press(page, "Fork")
    page.get_by_label("After wave").fill("1")
    page.get_by_label("Keys to replace").fill("{amount")
    press(page, "Fork run")
    expect(page.get_by_role("dialog")).to_contain_text("Keys to replace is not JSON")
    page.get_by_label("Keys to replace").fill(f'{{"amount": {2**70}}}')
    press(page, "Fork run")

    expect(page.locator("h1")).not_to_have_text(run.id)
    expect(page.locator(".node[data-state=done] .name")).to_have_text(["price", "charge"])
    assert site.client.get(page.locator("h1").inner_text()).result(PATIENCE)["charged"] == 2**70


def test_a_run_that_no_worker_serves_is_seen_queued_cancelled_and_queued_again(page, visit, site):
    run = site.client.submit("unserved")
    visit("workers")
    expect(page.locator("h1 + * .badge")).to_have_text("1 coordinator")
    expect(page.get_by_role("table", name="Workers")).to_contain_text("threads")
    expect(page.get_by_role("row").filter(has_text="gpu").locator("td")).to_have_text(
        ["unserved", run.describe().version, "gpu", "1", re.compile(r"\d"), "none"]
    )

    visit("run", id=run.id)
    expect(node(page, "train")).to_have_attribute("data-state", "queued")
    expect(page.locator("li.lane .span")).to_have_attribute("data-state", "queued")
    expect(region(page, "Explanation")).to_contain_text("'gpu'")
    press(page, "Cancel")
    press(page, "Cancel run")

    expect(node(page, "train")).to_have_attribute("data-state", "stopped")
    assert run.status() == "cancelled"
    run.retry()
    expect(node(page, "train")).to_have_attribute("data-state", "queued")


def test_a_cancel_undoes_unless_it_is_told_not_to(page, visit, site):
    run = site.client.submit("booking")
    run.result(PATIENCE)
    visit("run", id=run.id)
    press(page, "Cancel")
    page.get_by_label("Undo nothing").check()
    press(page, "Cancel run")
    expect(region(page, "Explanation")).to_contain_text("left 1 visit in place")

    run.retry()
    run.result(PATIENCE)
    press(page, "Cancel")
    press(page, "Cancel run")

    expect(region(page, "Explanation")).to_contain_text("It has been undone: 1 visit, of 'book'.")
    expect(page.locator("li.lane .mono")).to_have_text(["book", "confirm", "_on_end", "book:undo", "_on_end"])
    expect(node(page, "book")).to_contain_text("undone")


def test_an_undone_map_is_marked_and_so_are_the_undone_nodes_inside_one(page, visit, site):
    run = site.client.submit("party", {"guests": [1, 2]})
    run.result(PATIENCE)

    visit("run", id=run.id)

    expect(node(page, "pay")).to_contain_text("undone")
    expect(node(page, "seats")).to_contain_text("2 / 2")
    node(page, "seats").click()
    expect(node(page, "hold")).to_contain_text("2 undone")


def test_a_node_that_failed_and_was_undone_shows_both_with_its_error_beside_the_timeline(page, visit, site):
    run = site.client.submit("overbooked")
    run.result(PATIENCE)
    visit("run", id=run.id)

    expect(node(page, "book")).to_contain_text("failed, undone")
    expect(node(page, "book")).to_have_attribute("data-state", "failed")
    expect(region(page, "Errors")).to_be_visible()
    timeline, errors = (region(page, name).bounding_box() for name in ("Timeline", "Errors"))
    assert errors["x"] > timeline["x"] + timeline["width"]


def test_the_list_is_filtered_and_follows_the_runs(page, visit, site, gate):
    visit("runs")
    page.get_by_label("Filter by graph").select_option("order")
    page.get_by_label("Filter by status").select_option("failed")
    run = failed_order(site, gate)

    expect(page.locator("[aria-label=Runs] a")).to_have_text([run.id])
    page.reload()
    expect(page.get_by_label("Filter by status")).to_have_value("failed")
    expect(page.locator("[aria-label=Runs] a")).to_have_text([run.id])
    gate.touch()
    run.retry()
    expect(page.get_by_text("No runs to show.")).to_be_visible()


def test_a_form_is_made_from_a_model_and_keeps_what_was_typed(page, visit, site):
    run = site.client.submit("refund")
    visit("inbox")
    form = card_of(page, run)
    form.get_by_label("No", exact=True).check()
    form.get_by_label("Amount").fill("12")
    form.get_by_label("late").check()
    form.get_by_label("City").fill("Brest")
    press(form, "Add to Tags")
    form.get_by_label("Tags item").fill("VIP")

    other = site.client.submit("refund")
    expect(page.get_by_role("link", name=other.id)).to_be_visible()
    other.cancel()
    send(form)
    expect(message(form)).to_contain_text("tags[0]")
    form.get_by_label("Tags item").fill("vip")
    send(form)

    expect(page.get_by_text("No question is waiting")).to_be_visible()
    given = {"approved": False, "amount": 12, "reason": "late", "address": {"city": "Brest"}, "tags": ["vip"]}
    assert run.result(PATIENCE)["decision"] == given | {"note": None}


@pytest.mark.parametrize(
    ("schema", "typed", "value"),
    [
        (None, "12", "12"),
        ({"type": "number"}, "0", 0),
        ({"anyOf": [{"type": "integer"}, {"type": "null"}]}, "", None),
        ({"type": ["array", "null"]}, "[null]", [None]),
    ],
)
def test_an_answer_has_the_type_of_its_schema(page, visit, site, schema, typed, value):
    run = site.client.submit("asking", {"schema": schema})
    visit("run", id=run.id)
    expect(node(page, "ask")).to_have_attribute("data-state", "asking")

    page.get_by_label("Answer").fill(typed)
    press(page, "Send answer")

    expect(node(page, "ask")).to_have_attribute("data-state", "done")
    assert repr(run.result(PATIENCE)["answer"]) == repr(value)


def test_markup_stays_text_everywhere(page, visit, site):
    def assert_nothing_was_parsed():
        assert page.locator("main :is(img, script, b, u, i:not(.span))").count() == 0

    run = site.client.submit(graphs.markup.name, run_id=MARKUP)
    visit("runs", graph=graphs.markup.name)
    expect(page.locator("[aria-label=Runs] td").nth(1)).to_have_text(graphs.markup.name)
    assert_nothing_was_parsed()

    page.get_by_role("link", name=MARKUP).click()
    expect(page.get_by_role("article").locator("h2")).to_have_text(MARKUP)
    page.get_by_text("Details").click()
    page.get_by_role("radio", name=MARKUP).check()
    assert_nothing_was_parsed()
    press(page, "Send answer")

    expect(region(page, "Errors").locator(".problem")).to_have_text(f"ValueError: {MARKUP}")
    expect(page.locator(".node title")).to_have_text([MARKUP, "<i>"])
    expect(page.locator(".edge.taken text")).to_have_text("<u>")
    expect(page.locator(".stream pre")).to_have_text(MARKUP)
    for summary in (page.get_by_text("Wave 1", exact=True), region(page, "Errors").get_by_text("Traceback")):
        summary.click()
    expect(region(page, "Changes").locator("pre")).to_contain_text("<script>")
    assert_nothing_was_parsed()
    assert run.result(PATIENCE)[MARKUP] == {MARKUP: MARKUP}

    visit("run", id="<b>nobody</b>")
    expect(page.locator("#trouble")).to_contain_text("there is no run '<b>nobody</b>'")


def test_the_policy_is_in_force(browser, site):
    with browser.new_page() as page:
        page.goto(site.address)
        inline = "document.head.append(Object.assign(document.createElement('script'), {textContent: 'ran = true'}))"
        page.evaluate(inline)

        assert page.evaluate("window.ran") is None


def test_the_scratch_pad_plans_what_is_typed(page, visit):
    visit("scratch")
    editor = page.get_by_label("Graph as text")

    editor.fill('a -> "<b>", c -> d')
    expect(region(page, "Waves").locator("li")).to_have_text(["Wave 1a", "Wave 2<b>c", "Wave 3d"])
    expect(node(page, "<b>")).to_contain_text("wave 2")

    editor.fill("a -> b\nb => c")
    expect(page.locator("main").get_by_role("alert")).to_contain_text("line 2")


def test_the_scratch_pad_marks_an_old_drawing_and_keeps_its_text(page, visit):
    visit("scratch")
    editor, mark = page.get_by_label("Graph as text"), page.get_by_text("Out of date")
    expect(node(page, "plan")).to_be_visible()

    editor.fill("a => b")
    expect(mark).to_be_visible()
    expect(page.locator(".canvas")).to_have_css("opacity", "0.4")
    editor.fill("a -> b")
    expect(mark).to_be_hidden()

    visit("workers")
    page.evaluate("sessionStorage.clear()")  # as in a new tab
    page.reload()
    visit("scratch")
    expect(editor).to_have_value("a -> b")
    expect(page.locator(".node .name")).to_have_text(["a", "b"])


def test_both_schemes_have_enough_contrast(page, visit):
    def luminance(colour):
        parts = [int(part) / 255 for part in re.findall(r"\d+", colour)]
        linear = [part / 12.92 if part < 0.04045 else ((part + 0.055) / 1.055) ** 2.4 for part in parts]
        return 0.05 + sum(weight * part for weight, part in zip((0.2126, 0.7152, 0.0722), linear, strict=True))

    def of(name):
        resolve = "(body, name) => (body.style.color = `var(--${name})`, getComputedStyle(body).color)"
        return luminance(page.locator("body").evaluate(resolve, name))

    visit("inbox")
    for scheme, power in (("light", 1), ("dark", -1)):
        page.emulate_media(color_scheme=scheme)
        for ink in ("ink", "muted", "blue", "green", "amber", "red", "violet"):
            assert min((of(ground) / of(ink)) ** power for ground in ("page", "card")) >= 4.5, (scheme, ink)
    page.emulate_media(color_scheme="light")


def test_a_map_of_ten_thousand_items_is_one_node_with_a_count(page, visit, site, gate):
    run = site.client.submit("squares", {"items": list(range(10_000)), "held": 100, "gate": str(gate)})
    visit("run", id=run.id)

    expect(page.locator(".node .note")).to_have_text(["100 / 10,000"])
    assert page.locator("main *").count() < 200
    run.cancel()
    run.result(PATIENCE)


def test_a_map_over_a_graph_opens_and_counts_the_items_at_each_node(page, visit, site, gate):
    run = site.client.submit("batch", {"parts": ["good", "bad", "good"], "gate": str(gate)})
    run.result(PATIENCE)
    visit("run", id=run.id)

    press(page, "Open inspect")

    expect(page.locator(".node .note")).to_have_text(["3 done", "1 failed", "not run"])
    expect(page.locator(".edge.route.taken")).to_have_text(["ok"])
    expect(page.locator("li.lane .mono")).to_have_text(["inspect"])

    gate.touch()
    run.retry()

    expect(page.locator(".node .note")).to_have_text(["3 done", "3 done", "not run"])


def test_the_items_of_nested_maps_are_streamed_and_counted_apart(page, visit, site):
    visit("run", id=site.client.submit("shipment", {"crates": [["nut"], ["bolt"]]}).id)

    expect(page.locator(".stream", has_text="unpack/label[0][0]").locator("pre")).to_have_text("nut")
    expect(page.locator(".stream", has_text="unpack/label[1][0]").locator("pre")).to_have_text("bolt")
    press(page, "Open unpack")
    press(page, "Open inspect")
    expect(page.locator(".node .note")).to_have_text(["2 done", "2 done", "not run"])


def test_an_agents_stream_is_shown_as_text(page, visit, site):
    visit("run", id=site.client.submit("talk").id)

    expect(page.locator(".stream pre")).to_have_text('Let me look.\n{"type":"tool_call"}')


def test_runs_are_shown_a_page_at_a_time(page, cluster):
    for number in range(60):
        cluster.client.submit(graphs.order if number == 0 else "order", run_id=f"run-{number}")

    with mounted(cluster) as address:
        page.goto(f"{address}/#/runs")
        expect(page.locator("tbody a")).to_have_text([f"run-{59 - at}" for at in range(50)])
        page.get_by_role("link", name="Older").click()
        expect(page.locator("tbody a").first).to_have_text("run-9")
        page.get_by_label("Part of an id").fill("run-0")
        page.keyboard.press("Enter")
        expect(region(page, "Explanation")).to_contain_text("coordinator")

    expect(page.locator("#trouble")).to_have_text("The server does not answer.")


def test_a_mounted_page_signs_in_and_out_and_a_reader_gets_no_buttons(page, site, gate):
    run = failed_order(site, gate)
    with mounted(site, token="writer-token", read_token="reader-token") as address:
        assert page.request.get(f"{address}/sign-in/main.js").status == 404
        page.goto(f"{address}/#/run?id={run.id}")
        sign_in(page, "neither")
        expect(page.get_by_role("alert")).to_contain_text("not a token")

        sign_in(page, "reader-token")
        expect(node(page, "charge")).to_have_attribute("data-state", "failed")
        expect(page.get_by_role("button")).to_have_text(["Sign out", "Copy", "Copy"])
        page.get_by_role("link", name="Scratch pad").click()
        expect(region(page, "Waves")).to_contain_text("write_a")

        press(page, "Sign out")
        sign_in(page, "writer-token")
        page.get_by_role("link", name="Runs").click()
        page.get_by_role("link", name=run.id).click()
        press(page, "Retry")

        page.context.clear_cookies()
        expect(page.get_by_label("Token")).to_be_visible()


def test_the_manuals_event_source_reads_a_run(page, site):
    [sample] = samples(ROOT / "docs/http-api.md", "js")
    run = site.client.submit("research", run_id="a b?")
    run.result(PATIENCE)
    page.goto(site.address)

    logged = page.evaluate(
        f"""(id) => new Promise((resolve) => {{
            const types = [];
            const console = {{ log: ({{ type }}) => types.push(type) && type === "graph_end" && resolve(types) }};
            {sample}
        }})""",
        run.id,
    )

    assert logged == [event.type for event in run.events()]


def test_sleeping_nodes_show_as_waiting_and_ask_nothing(page, visit, site):
    run = site.client.submit("trial", {"ns": [1, 2, 3]})
    visit("run", id=run.id)

    expect(region(page, "Explanation").get_by_text("It wakes in 365 days")).to_have_count(3)
    for name in ("remind", "inner", "each"):
        expect(node(page, name)).to_have_attribute("data-state", "waiting")
    expect(node(page, "each")).to_contain_text("3 waiting")
    spans = page.locator(".lane", has_text="remind").locator(".span")
    expect(spans.last).to_have_attribute("title", "waiting in ctx.sleep(31536000)")
    states = spans.evaluate_all("(spans) => spans.map((span) => span.dataset.state)")
    assert states == ["queued", "done", "waiting"] * 2
    assert run.interrupts() == [] and status(page).inner_text() == "running"

    run.cancel()

    for name in ("remind", "inner", "each"):
        expect(node(page, name)).to_have_attribute("data-state", "stopped")


def test_a_parent_and_its_children_link_to_each_other(page, visit, site):
    run = site.client.submit("errands", {"ns": list(range(11))})
    run.result(PATIENCE)
    visit("run", id=run.id)
    links, oldest = region(page, "Children").get_by_role("link"), run.children()[-1].id

    expect(links).to_have_count(10)
    card, table = region(page, "Children").bounding_box(), page.get_by_role("table", name="Child runs").bounding_box()
    assert table["width"] < card["width"]
    press(page, "Older")
    expect(links).to_have_text([oldest])
    links.click()
    expect(page.locator("h1")).to_have_text(oldest)
    expect(region(page, "Children")).to_be_hidden()
    page.get_by_role("link", name=run.id).click()
    expect(page.locator("h1")).to_have_text(run.id)


def test_a_schedule_is_listed_paused_and_triggered(page, site, visit):
    name = "<b>leap/day</b>"
    schedule = site.client.schedule(name, "errand", cron="0 2 29 2 *", tz="Asia/Tokyo")
    visit("schedules")
    row = page.get_by_role("row").filter(has_text=name)
    expect(row).to_contain_text("0 2 29 2 * Asia/Tokyo")

    row.get_by_role("button", name="Pause").click()
    page.get_by_role("button", name="Pause schedule").click()
    expect(row.get_by_role("button", name="Resume")).to_be_visible()
    assert schedule.summary().paused

    row.get_by_role("button", name="Run now").click()
    page.get_by_role("button", name="Submit run").click()
    page.wait_for_url("**/#/run?id=*")
    visit("schedules")
    expect(row).to_contain_text("done")
    schedule.delete()
