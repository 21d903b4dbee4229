"""The share of a run's time that is ours, in the flows of the two examples.

All but the providers' and the model's time counts as ours, even Django's queries and the agent library's work.
"""

import json
import os
from statistics import median
from urllib.parse import urlsplit

from benchmarks.compare import servers
from benchmarks.compare.options import Options
from benchmarks.compare.side import PATIENCE, Side
from benchmarks.compare.table import milliseconds, print_table
from tests.support.processes import ROOT

POOLS = {"order": "prefork", "chat": "asyncio"}
WARM_UPS = 2


def examples(options: Options) -> None:
    if "wavegraph" not in options.sides:
        return
    rows = []
    for link in (0, 1, 10):
        with Side("wavegraph") as side:
            _start(side, options.appendfsync, link)
            rows += [_row(side, flow, link, options.rounds) for flow in POOLS]
    print_table(f"one run at a time, median of {options.rounds}", sorted(rows, key=lambda row: row["flow"]))


def _start(side: Side, appendfsync: str, link: float) -> None:
    servers.redis(side, appendfsync)
    url, database = servers.link(side, link), urlsplit(servers.postgres(side))
    side.env |= {
        "PYTHONPATH": os.pathsep.join(map(str, [ROOT / "examples/shop", ROOT / "examples"])),
        "WAVEGRAPH_URL": url,
        "SHOP_CELERY_URL": f"{url.removesuffix('/0')}/1",
        "SHOP_DATABASE": "postgres",
        "PGHOST": database.hostname,
        "PGPORT": database.port,
        "PGUSER": database.username,
        "PGPASSWORD": database.password,
    }
    python = side.python, "-m"
    coordinator = side.start(*python, "wavegraph", "coordinator")
    side.start_worker("wavegraph", "worker", "benchmarks.flows.chat", "--pool", POOLS["chat"])
    side.env["DJANGO_SETTINGS_MODULE"] = "shop.settings"
    _finish(side, "django", "migrate", "--run-syncdb")
    options = "--include=benchmarks.flows.order", "--pool=threads", "--without-mingle", "--loglevel=INFO"
    celery = side.start(*python, "celery", "--app=shop", "worker", *options)
    side.start_worker("wavegraph", "worker", "benchmarks.flows.order", "--pool", POOLS["order"])
    celery.wait_for_line(" ready.")
    coordinator.wait_for_line("is ready")


def _row(side: Side, flow: str, link: float, rounds: int) -> dict[str, str]:
    times = json.loads(_finish(side, "benchmarks.flows", flow, WARM_UPS + rounds).splitlines()[-1])
    seconds = median(times["runs"][WARM_UPS:])
    ours = seconds - times["providers"]
    return {
        "flow": flow,
        "link ms": f"{link:g}",
        "run ms": milliseconds(seconds),
        "providers ms": milliseconds(times["providers"]),
        "ours ms": milliseconds(ours),
        "our share": f"{ours / seconds:.0%}",
    }


def _finish(side: Side, *arguments: object) -> str:
    """Run `python -m` to its end, and return what it printed."""
    process = side.start(side.python, "-m", *arguments)
    if process.popen.wait(PATIENCE):
        raise RuntimeError(process.output())
    return process.output()
