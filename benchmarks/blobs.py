"""How much more memory each process takes while a large file passes between two nodes, and over HTTP.

Exits with 1 if any grows by 100 MB or more. It reads each process's peak from /proc, so it needs Linux.
"""

import argparse
import contextlib
import hashlib
import os
import re
import sys
import tempfile
import time
from base64 import urlsafe_b64encode
from collections.abc import Iterator
from pathlib import Path

from benchmarks.rig import PATIENCE, family, rig
from tests.api.serving import caller, serve
from tests.local.servers import BUCKET, s3_server
from wavegraph import START, Graph

MOST_GROWTH = 100e6


def chunks(megabytes: int) -> Iterator[bytes]:
    noise = hashlib.shake_128().digest(10**6 - 8)
    return (number.to_bytes(8) + noise for number in range(megabytes))


def sha256(pieces: Iterator[bytes]) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()


def write(state, ctx):
    return {"file": ctx.put(chunks(state["megabytes"]))}


def copy(state, ctx):
    with ctx.open(state["file"]) as file:
        return {"copy": ctx.put(file)}


graph = Graph("passing").node("write", write).node("copy", copy).edge(START, "write").edge("write", "copy")


def kilobytes(pid: int, field: str) -> int:
    return int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def measure(megabytes: int, **env: str) -> bool:
    with rig(**env) as bench:
        cluster = bench.cluster
        server, address = serve(cluster)
        started = {"coordinator": cluster.coordinator(), "worker": cluster.worker("benchmarks.blobs", concurrency=1)}
        cluster.client.submit("passing", {"megabytes": 0}).result(PATIENCE)  # The pool's child has started by now.
        pids = {each.pid: role for role, process in (started | {"server": server}).items() for each in family(process)}
        pids[bench.server.client.info()["process_id"]] = "Redis"
        before = {pid: kilobytes(pid, "VmRSS") for pid in pids}
        for pid in pids:
            Path(f"/proc/{pid}/clear_refs").write_text("5")  # resets the peak
        stored, began = bench.redis_bytes(), time.monotonic()

        result = cluster.client.submit("passing", {"megabytes": megabytes}).result(PATIENCE)
        assert result["_status"] == "done", result
        print(f"put, then opened and put again: {time.monotonic() - began:.1f} s")
        with caller(address) as http:
            upload = http.post("blobs", content=chunks(megabytes), timeout=PATIENCE).raise_for_status().json()
            with http.stream("GET", f"blobs/{result['copy']['id']}", timeout=PATIENCE) as response:
                assert sha256(response.iter_bytes()) == sha256(chunks(megabytes))
        assert upload["digest"] == result["copy"]["digest"]

        growth = dict.fromkeys(pids.values(), 0)
        for pid, role in pids.items():
            growth[role] = max(growth[role], 1024 * (kilobytes(pid, "VmHWM") - before[pid]))
        for role, grown in growth.items():
            print(f"{role}: {grown / 1e6:.0f} MB more at its peak")
        print(f"Redis keeps {bench.redis_bytes() - stored:,} bytes more")
        return max(growth.values()) < MOST_GROWTH


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1_000)
    parser.add_argument("--store", choices=["folder", "s3"], default="folder")
    parser.add_argument("--encrypted", action="store_true")
    options = parser.parse_args()
    if options.encrypted:
        os.environ["WAVEGRAPH_ENCRYPTION_KEYS"] = urlsafe_b64encode(os.urandom(32)).decode()
    with contextlib.ExitStack() as stack:
        location = stack.enter_context(tempfile.TemporaryDirectory())
        if options.store == "s3":
            stack.enter_context(s3_server(Path(location), volume_megabytes=max(64, options.megabytes)))
            location = f"s3://{BUCKET}/blobs"
        env = {name: os.environ[name] for name in os.environ if name.startswith(("AWS_", "WAVEGRAPH_ENCRYPTION"))}
        is_met = measure(options.megabytes, WAVEGRAPH_BLOBS=location, **env)
    sys.exit(not is_met)


if __name__ == "__main__":
    main()
