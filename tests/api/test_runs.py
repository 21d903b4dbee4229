from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from tests.api.serving import JSON, events_in, problem, rest, submit


def test_a_get_waits_for_the_end_or_answers_with_the_run_as_it_is(http, ledger):
    run = submit(http, "slow", ledger=str(ledger))
    going = http.get(run, params={"wait": 0.05}).json()
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(rest, http, run)
        ledger.open("go")

    assert (going["status"], going["result"]) == ("running", None)
    assert (waiting.result()["status"], waiting.result()["result"]["wait"]) == ("done", True)


def test_a_key_gives_one_run_however_often_it_is_sent(http):
    def post(**changes):
        return http.post(
            "runs", json={"graph": "double", "input": {"n": 1}} | changes, headers={"Idempotency-Key": "k"}
        )

    with ThreadPoolExecutor(4) as threads:
        repeats = [threads.submit(post) for _ in range(4)]

    assert {(each.result().status_code, each.result().json()["id"]) for each in repeats} == {(201, "k")}
    for changes in ({"input": {"n": 2}}, {"graph": "clash"}, {"priority": "high"}, {"deadline": 5}):
        assert problem(post(**changes)) == (409, "run_conflict")
    assert problem(post(id="other")) == (422, "invalid_input", "id")


def test_a_key_in_quotes_is_the_same_key(http):
    def post(key, path="runs", **body):
        return http.post(path, json=body or {"graph": "double", "input": {"n": 1}}, headers={"Idempotency-Key": key})

    assert post('"quoted"').json()["id"] == post("quoted").json()["id"] == "quoted"
    assert post(r'"say \"a\\b\""').json()["id"] == r'say "a\b"'
    rest(http, "runs/quoted")
    assert post('"forked"', "runs/quoted/fork", wave=0).json()["id"] == "forked"
    for key in ('"', '""', '"open', '"a"b"', r'"\n"', "é".encode()):
        assert problem(post(key)) == (422, "invalid_input", "Idempotency-Key"), key


@pytest.mark.parametrize("run_id", ["a/events", "/", "50%2F", "é 波?#&+", "line\nbreak\n", "\0", ".."])
def test_an_id_may_have_any_characters(http, run_id):
    created = http.post("runs", json={"graph": "double", "input": {"n": 1}, "id": run_id})
    run = f"runs/{quote(run_id, safe='').replace('..', '%2E%2E')}"

    assert rest(http, run)["id"] == http.get(created.headers["location"][4:]).json()["id"] == run_id
    assert {event["run_id"] for event in events_in(http.get(f"{run}/events").iter_lines())} == {run_id}


def test_values_come_back_as_they_were_sent(http):
    odd = {"z": 10**400, "a": [1.0, "\ud800\u2028"], "\udc00": None}
    run = submit(http, "double", n=2**64 + 1, odd=odd)
    result = rest(http, run)["result"]
    *_, end = events_in(http.get(f"{run}/events").iter_lines())

    for state in (result, end["state"], http.get(f"{run}/state").json()):
        assert repr((state["n"], state["odd"])) == repr((2**65 + 2, odd))


def test_runs_are_filtered_and_paged(http):
    made = [rest(http, submit(http, "typed", topic="t"))["id"] for _ in range(3)]
    first = http.get("runs", params={"graph": "typed", "status": "done", "limit": 2}).json()
    second = http.get("runs", params={"graph": "typed", "limit": 1, "cursor": first["cursor"]}).json()

    assert [run["id"] for run in first["items"] + second["items"]] == made[::-1]
    assert http.get("runs?graph=typed&status=paused").json() == {"items": [], "cursor": None}


def test_a_failed_run_is_explained_forked_retried_and_deleted(http, ledger):
    run = submit(http, "press", ledger=str(ledger))
    assert rest(http, run)["status"] == "failed"
    assert "out of ink" in http.get(f"{run}/explain").json()["findings"][0]["text"]
    history = http.get(f"{run}/history?limit=1").json()
    assert ([wave["nodes"] for wave in history["items"]], history["cursor"]) == ([["draft"]], "1")

    fork = http.post(f"{run}/fork", json={"wave": 1, "patch": {"mended": True}}).json()
    assert rest(http, f"runs/{fork['id']}")["status"] == "done"

    ledger.open("mended")
    assert http.post(f"{run}/retry").status_code == 202
    assert rest(http, run)["status"] == "done"

    assert http.delete(run).status_code == 204
    assert problem(http.get(run)) == (404, "unknown_run")


def test_a_live_run_can_be_cancelled_but_not_retried_or_deleted(http):
    run = submit(http, "approval", title="it")

    assert problem(http.post(f"{run}/retry")) == problem(http.delete(run)) == (409, "run_conflict")
    assert http.post(f"{run}/cancel").status_code == 202
    assert rest(http, run)["status"] == "cancelled"


@pytest.mark.parametrize(("body", "undone"), [(None, ["book"]), ({"undo": False}, [])])
def test_a_cancel_undoes_unless_it_is_told_not_to(http, body, undone):
    rest(http, run := submit(http, "booking"))

    assert http.post(f"{run}/cancel", json=body).status_code == 202
    assert rest(http, run)["result"]["_undone"] == undone


def test_a_run_that_failed_without_a_result_says_why(http):
    run = rest(http, submit(http, "clash"))

    assert (run["status"], run["result"]) == ("failed", None)
    assert "both wrote" in run["error"]
    assert rest(http, submit(http, "double", n=1))["error"] is None


def test_a_question_takes_one_answer_that_fits(http):
    run = submit(http, "review")
    assert rest(http, run)["status"] == "paused"
    [question] = http.get(f"{run}/questions").json()["items"]
    assert question in http.get("questions").json()["items"]

    def answer(value, question_id=question["id"]):
        return http.post(f"{run}/questions/{quote(question_id, safe='')}/answer", json={"value": value, "by": "Ada"})

    good = {"choice": "approve", "stars": 5}
    assert problem(answer(good | {"stars": "many"})) == (422, "invalid_input", "value.stars")
    assert problem(answer(good, "other")) == (404, "unknown_question")
    assert answer(good).status_code == 204
    assert problem(answer(good)) == (409, "question_closed")
    assert rest(http, run)["result"]["verdict"]["stars"] == 5


def test_an_answer_to_another_wording_of_the_question_is_refused(http):
    run = submit(http, "review")
    rest(http, run)
    [question] = http.get(f"{run}/questions").json()["items"]

    def answer(fingerprint):
        body = {"value": {"choice": "approve", "stars": 5}, "fingerprint": fingerprint}
        return http.post(f"{run}/questions/{question['id']}/answer", json=body)

    assert problem(answer("another")) == (409, "question_closed")
    assert answer(question["fingerprint"]).status_code == 204


def test_every_page_of_questions_has_their_total(http):
    before = http.get("questions").json()["total"]
    for run in [submit(http, "review") for _ in range(2)]:
        rest(http, run)

    first = http.get("questions", params={"limit": 1}).json()
    second = http.get("questions", params={"limit": 1, "cursor": first["cursor"]}).json()

    assert first["total"] == second["total"] == before + 2
    assert http.get(f"{run}/questions").json()["total"] == 1


def test_graphs_and_workers_are_listed(http):
    typed = http.get("graphs/typed").json()

    assert typed["input_schema"]["required"] == ["topic"]
    assert typed in http.get("graphs").json()["items"]
    assert [worker["slots"] for worker in http.get("workers").json()["workers"]] == [8]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ('{"graph": "doubel"}', (404, "unknown_graph")),
        ("{}", (422, "invalid_input", "graph")),
        ('{"graph": "double", "inptu": {}}', (422, "invalid_input", "inptu")),
        ('{"graph": "double", "input": []}', (422, "invalid_input", "input")),
        ('{"graph": "double", "input": {"n": NaN}}', (422, "invalid_input", "input")),
        ('{"graph": "typed", "input": {}}', (422, "invalid_input", "input.topic")),
        ('{"graph": "typed", "input": {"topic": "t", "copies": "x"}}', (422, "invalid_input", "input.copies")),
        ('{"graph": "\\ud800"}', (422, "invalid_input", "graph")),
        ('{"graph"', (400, "bad_request")),
        pytest.param("[" * 100_000, (400, "bad_request"), id="deep"),
        (b"\xff", (400, "bad_request")),
    ],
)
def test_a_bad_body_is_a_problem(http, body, expected):
    assert problem(http.post("runs", content=body, headers=JSON)) == expected


def test_a_misspelt_parameter_is_refused(http):
    run = submit(http, "double", n=1)

    assert problem(http.get("runs?state=failed")) == (422, "invalid_input", "state")
    assert "'status'" in http.get("runs?state=failed").json()["detail"]
    assert problem(http.get(f"{run}?timeout=30")) == (422, "invalid_input", "timeout")
    assert problem(http.post(f"{run}/retry?fresh=true")) == (422, "invalid_input", "fresh")


def test_a_bad_fork_or_retry_names_its_field(http):
    run = submit(http, "typed", topic="t")
    rest(http, run)

    def field(action, **body):
        return problem(http.post(f"{run}/{action}", json=body))[2]

    assert field("fork", wave=99) == problem(http.get(f"{run}/state?wave=99"))[2] == "wave"
    assert field("fork", wave=0, patch={"_key": 1}) == "patch"
    assert field("fork", wave=0, patch={"copies": "x"}) == "patch.copies"
    assert field("fork", wave=0, private={"key": 1}) == field("retry", private={"key": 1}) == "private"


@pytest.mark.parametrize("probe", ["health", "ready"])
def test_a_probe_may_ask_with_head(http, probe):
    assert http.head(probe).status_code == 200


@pytest.mark.parametrize(
    ("path", "methods"),
    [("runs", "GET, POST"), ("runs/a%2Fb", "DELETE, GET"), ("session", "DELETE, GET, POST"), ("health", "GET, HEAD")],
)
def test_a_wrong_method_is_told_all_the_right_ones(http, path, methods):
    assert http.put(path).headers["allow"] == methods


def test_the_metrics_are_in_the_text_format_of_prometheus(working, http):
    response = http.get(f"{working.address}/metrics")

    assert response.headers["content-type"].startswith("text/plain; version=0.0.4")
    assert "wavegraph_workers 1.0" in response.text.splitlines()


def test_any_other_bad_request_is_a_problem(http):
    assert problem(http.get("nothing")) == (404, "not_found")
    assert "/v1/openapi.json" in http.get("nothing").json()["detail"]
    assert problem(http.put("runs")) == (405, "method_not_allowed")
    assert problem(http.get("runs?limit=0")) == (422, "invalid_input", "limit")
    assert problem(http.post("runs", data={"graph": "double"})) == (415, "not_json")


def test_a_parent_lists_its_children_and_each_names_it(http):
    run = submit(http, "delegate", n=2)
    parent = rest(http, run)

    [child] = http.get(f"{run}/children").json()["items"]

    assert (parent["parent"], parent["result"]["n"]) == (None, 4)
    assert child["parent"] == http.get(f"runs/{child['id']}").json()["parent"] == parent["id"]
