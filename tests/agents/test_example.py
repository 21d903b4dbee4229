"""The article example, as a user starts it."""

import json
import subprocess
import sys

import pytest

from tests.agents.provider import Provider
from tests.support.processes import ROOT, clean_environment
from tests.support.waiting import PATIENCE


def run_example(**env):
    unset = {"ARTICLE_MODEL": "", "ARTICLE_BASE_URL": ""}
    command = [sys.executable, ROOT / "examples" / "article.py", "moss"]
    return subprocess.run(
        command, env=clean_environment(**unset | env), capture_output=True, text=True, timeout=PATIENCE
    )


@pytest.mark.parametrize("name", ["", "no-such-provider:model"])
def test_without_a_model_it_says_how_to_get_one(name):
    done = run_example(ARTICLE_MODEL=name)

    assert (done.returncode, done.stdout) == (1, "")
    assert "make real-model" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_review_sends_the_article_back():
    def reply(request):
        job, prompt = request["messages"][0]["content"].split()[0], request["messages"][-1]["content"]
        if job == "Plan":
            return json.dumps({"angles": ["green", "damp", "old"]})
        if job == "Say":
            return json.dumps({"ok": "shorter" in prompt, "notes": "shorter"})
        return prompt.split()[-1] if job == "Write" else " ".join(prompt.split())

    with Provider(reply) as provider:
        done = run_example(ARTICLE_MODEL="loopback", ARTICLE_BASE_URL=provider.url)

    assert done.stdout == "green damp old Revise this. The reviewer says: shorter\n", done.stderr
    assert len(provider.requests) == 8
