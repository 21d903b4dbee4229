"""The article example, against a loopback server."""

import json
import runpy

import pytest

from tests.agents.provider import Provider
from tests.support.processes import ROOT


@pytest.fixture
def run_example(monkeypatch):
    def run(model, url=""):
        monkeypatch.setenv("ARTICLE_MODEL", model)
        monkeypatch.setenv("ARTICLE_BASE_URL", url)
        monkeypatch.setattr("sys.argv", ["article.py", "moss"])
        runpy.run_path(str(ROOT / "examples" / "article.py"), run_name="__main__")

    return run


@pytest.mark.parametrize("name", ["", "test", "no-such-provider:model"])
def test_without_a_real_model_it_says_how_to_get_one(run_example, name):
    with pytest.raises(SystemExit, match="make real-model"):
        run_example(name)


def newsroom(request):
    job, prompt = request["messages"][0]["content"].split()[0], request["messages"][-1]["content"]
    if job == "Plan":
        return json.dumps({"angles": ["green", "damp", "old"]})
    if job == "Say":
        return json.dumps({"ok": "shorter" in prompt, "notes": "shorter"})
    return prompt.split()[-1] if job == "Write" else " ".join(prompt.split())


def test_a_review_sends_the_article_back(run_example, capsys):
    with Provider(newsroom) as provider:
        run_example("loopback", provider.url)

    assert capsys.readouterr().out == "green damp old Revise this. The reviewer says: shorter\n"
    assert len(provider.requests) == 8
