"""Runs the article example on a local cluster against a real model: SmolLM2-135M-Instruct, served by llama.cpp.

    make real-model

The first run downloads both into the user's cache. A model this small proves the plumbing; do not expect good prose.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import platformdirs

from wavegraph.embedded.group import Group
from wavegraph.embedded.programs import fetch

HERE = Path(__file__).parent
CACHE = platformdirs.user_cache_path("wavegraph") / "models"
MODEL = "SmolLM2-135M-Instruct"


def weights():
    path = CACHE / f"{MODEL}.gguf"
    if not path.exists():
        print(f"Downloading and converting {MODEL}, once, into {path}", file=sys.stderr)
        CACHE.mkdir(parents=True, exist_ok=True)
        subprocess.run(["uv", "run", "--quiet", "--script", HERE / "smollm_to_gguf.py", path], check=True)
    return path


def serve(group):
    """Returns its URL."""
    program = shutil.which("llama-server") or fetch("llama.cpp") / "llama-server"
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --threads 1 --parallel 3 --ctx-size 6144 --seed 1 --temp 0.3".split()
    command = [program, "--model", weights(), "--repeat-penalty", "1.15", *options]
    server = group.start("llama.cpp server", command, os.environ, log=CACHE / "llama-server.log", cwd=None)
    server.wait_until(lambda: "server is listening" in server.output())
    return f"http://127.0.0.1:{port}/v1"


def main():
    group = Group(None)
    try:
        model = {"ARTICLE_MODEL": MODEL, "ARTICLE_BASE_URL": serve(group), "ARTICLE_MAX_TOKENS": "120"}
        state = json.dumps({"topic": " ".join(sys.argv[1:]) or "the tides"})
        command = [sys.executable, "-m", "wavegraph", "run", HERE / "article.py", "--input", state]
        return subprocess.run(command, env=os.environ | model).returncode
    finally:
        group.kill()


if __name__ == "__main__":
    sys.exit(main())
