from tests.api.serving import problem


def say(http, text, **options):
    return http.post("runs", json={"graph": "chat", "input": {"said": [text]}, "series": "a/b c"} | options)


def test_a_conversation_over_http(http):
    first, second = (say(http, text).json() for text in "ab")
    assert http.get(f"runs/{second['id']}", params={"wait": 30}).json()["series"] == "a/b c"
    assert http.get("series/a%2Fb%20c/state").json() == {"said": ["a", 1, "b", 3]}

    fork = http.post(f"runs/{first['id']}/fork", json={"wave": 0, "patch": {"said": ["c"]}, "series": "a/b c"}).json()
    http.get(f"runs/{fork['id']}", params={"wait": 30})
    assert http.get("series/a%2Fb%20c/state").json() == {"said": ["c", 1]}

    later = say(http, "d", start_at="2099-01-01T09:00:00+01:00").json()
    listed = http.get("runs", params={"series": "a/b c"}).json()["items"]
    assert [run["id"] for run in listed] == [run["id"] for run in (later, fork, second, first)]
    assert (
        problem(say(http, "e", if_busy="reject")) == problem(http.delete("series/a%2Fb%20c")) == (409, "run_conflict")
    )
    assert http.delete("series/a%2Fb%20c", params={"force": True}).status_code == 204
    assert http.get("series/a%2Fb%20c/state").json() == {}


def test_a_repeated_id_with_another_start_at_is_refused(http):
    def remind(start_at):
        return say(http, "a", id="reminder", series=None, start_at=start_at)

    assert remind("2020-01-01T09:00:00.123456+01:00").status_code == 201
    assert http.get("runs/reminder", params={"wait": 30}).json()["status"] == "done"

    assert remind("2020-01-01T08:00:00.123456Z").status_code == 201
    assert problem(remind("2099-01-02T09:00:00Z")) == problem(remind(None)) == (409, "run_conflict")


def test_a_bad_option_is_named(http):
    for start_at in ("2099-01-01T09:00:00", "soon", 5, "9999-01-01T00:00:00Z"):
        assert problem(say(http, "a", start_at=start_at)) == (422, "invalid_input", "start_at")
    for options in ({"if_busy": "skip"}, {"if_busy": "reject", "series": None}):
        assert problem(say(http, "a", **options)) == (422, "invalid_input", "if_busy")
