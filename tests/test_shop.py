"""examples/shop, started by its own command and used over HTTP."""

import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import httpx2
import psutil
import psycopg
import pytest
from typer.testing import CliRunner

from tests.manual.pages import samples
from tests.support.processes import ROOT, Process, clean_environment, is_gone
from tests.support.waiting import PATIENCE, wait_for
from wavegraph import Client
from wavegraph.cli.app import app

MAKE_SHOP = ["make", "--old-file=.venv/.shop", "shop"]  # installing would disturb the tests that share the environment


class Shop:
    def __init__(self, http):
        self.http = http

    def post(self, path, **form):
        return self.http.post(path, data=form).raise_for_status()

    def wait_until(self, order, condition):
        def look():
            found = self.http.get(f"/orders/{order['id']}").json()
            return condition(found) and found

        return wait_for(look, f"order {order['id']}")

    def order(self, customer, quantity=1):
        return self.post("/orders", customer=customer, product="mug", quantity=quantity).json()

    def place(self):
        return self.wait_until(self.order("Ada", 2), lambda order: order["payment"])

    def charges(self):
        return {charge["id"]: charge for charge in self.http.get("/bank/charges").json()["charges"]}

    def pay(self, order):
        self.post(f"/bank/{order['payment']['id']}/pay")

    def books_after(self, order, messages):
        order = self.wait_until(order, lambda order: len(order["messages"]) >= messages)
        payment = order["payment"]
        return order["status"], order["stock"], payment["paid"], payment["refunded"], order["messages"]


@pytest.fixture
def command(tmp_path):
    process = Process(MAKE_SHOP, tmp_path / "log")
    try:
        yield process.wait_for_line("until Ctrl-C")
    finally:
        process.kill()


def play_the_banks_outage(shop, url):
    """Types the runbook's commands, in order. The order that the carrier failed earlier must be left alone."""
    lines = "".join(samples(ROOT / "docs/runbook.md", "sh")).splitlines()
    runbook = (shlex.split(line)[1:] for line in lines if line.startswith("wavegraph "))
    client, earlier_charges = Client(url, prefix="wavegraph"), shop.charges()

    def type_next(name):
        words = next(runbook)
        done = CliRunner().invoke(app, [*words, "--url", url, "--prefix", "wavegraph"], env={"LOGNAME": "ana"})
        assert (words[0], done.exit_code) == (name, 0), done.output
        return done.stdout

    def run_ids(orders):
        return {f"order-{order['id']}" for order in orders}

    def listed(output):
        return set(re.findall(r"^order-\d+", output, re.MULTILINE))

    shop.post("/carrier/up")
    shop.post("/bank/down")
    failed = [shop.order(customer) for customer in ("Ben", "Cleo", "Ben")]
    wait_for(lambda: client.count("order", "failed") == 4, "the orders to fail")

    type_next("pause")
    waiting = shop.order("Dan")
    wait_for(lambda: client.paused()[0].backlog == 1, "the new order to wait")
    assert "by ana: the bank is away" in str(client.get(*run_ids([waiting])).explain())
    groups = [row.split()[1:5] for row in type_next("failures").splitlines()[1:]]
    assert groups == [["3", "order", "charge", "ConnectionError"], ["1", "order", "ship", "ConnectionError"]]
    assert listed(type_next("runs")) == run_ids(failed[::2])
    assert listed(type_next("retry-all")) == run_ids(failed)
    assert (client.count("order", "failed"), shop.charges()) == (4, earlier_charges)

    shop.post("/bank/up")
    type_next("resume")
    assert "3 of 3 runs retried" in type_next("retry-all")
    orders = [shop.wait_until(order, lambda order: order["payment"]) for order in (*failed, waiting)]
    for order in orders:
        shop.pay(order)
    for run_id in run_ids(orders):
        wait_for(lambda run_id=run_id: client.get(run_id).status() == "done", f"{run_id} to be shipped")

    paid_once = {
        order["payment"]["id"]: order["payment"] | {"cents": 1200, "paid": 1200, "refunded": 0} for order in orders
    }
    assert len(paid_once) == 4 and shop.charges() == earlier_charges | paid_once
    assert shop.wait_until(waiting, lambda order: order["status"] == "shipped")["stock"] == 4
    assert [row.split()[3] for row in type_next("failures").splitlines()[1:]] == ["ship"]
    assert re.findall(r"Z +(\w+) +order +ana \(stated\) +the bank is (\w+)", type_next("audit")) == [
        ("retry_all", "back"),
        ("resume", "back"),
        ("pause", "away"),
    ]
    for run_id in run_ids(failed):
        retries = [event for event in client.get(run_id).events() if getattr(event, "action", None) == "retry"]
        assert [(event.by, event.reason) for event in retries] == [("ana", "the bank is back")]
    assert next(runbook, None) is None


def test_orders_are_shipped_refunded_cancelled_and_outlast_an_outage_and_ctrl_c_stops_everything(command, monkeypatch):
    page, address = re.findall(r"at (http://\S+)", command.output())
    with httpx2.Client(base_url=address, follow_redirects=True, trust_env=False, timeout=PATIENCE) as http:
        shop = Shop(http)

        shop.pay(happy := shop.place())
        told = ["Your order is on its way: TRACK-1.", "Here is invoice 1."]
        assert shop.books_after(happy, 2) == ("shipped", 8, 2400, 0, told)

        shop.post("/carrier/down")
        shop.pay(failed := shop.place())
        told = ["Your order is off. We have refunded 2400 cents."]
        assert failed["stock"] == 6
        assert shop.books_after(failed, 1) == ("failed", 8, 2400, 2400, told)

        cancelled = shop.place()
        shop.post(f"/orders/{cancelled['id']}/cancel")
        assert shop.books_after(cancelled, 1) == ("cancelled", 8, 0, 0, ["Your order is off."])
        assert http.post(f"/bank/{cancelled['payment']['id']}/pay").status_code == 404

        assert http.post("/webhooks/payment", json={"id": "1", "payment_id": "unsigned"}).status_code == 403
        assert http.post("/orders", data={"product": "spoon"}).status_code == 400
        assert f'href="{page}/#/run?id=order-3"' in http.get("/").text
        runs = http.get(f"{page}/v1/runs").json()["items"]
        unscheduled = {run["id"] for run in runs if run["graph"] not in ("sales", "rescue")}
        assert unscheduled == {"order-1", "invoice-1", "order-2", "order-3"}

        for schedule in ("sales/nightly", "rescue/rescue"):
            run = http.post(f"{page}/v1/schedules/{schedule}/trigger").headers["location"]
            assert http.get(f"{page}{run}", params={"wait": PATIENCE}).json()["status"] == "done"

        url, archive = (Path(each).read_text().strip() for each in re.findall(r"\$\(cat (\S+)\)", command.output()))
        monkeypatch.setenv("WAVEGRAPH_ARCHIVE", archive)
        play_the_banks_outage(shop, url)

        with psycopg.connect(archive) as postgres:
            archived = "SELECT status FROM wavegraph_runs WHERE id = 'order-1'"
            assert wait_for(lambda: postgres.execute(archived).fetchone(), "the first order's run") == ("done",)

    started = psutil.Process(command.pid).children(recursive=True)
    command.signal_group(signal.SIGINT)
    command.wait()
    wait_for(lambda: all(is_gone(process.pid) for process in started), "every process to end")
    assert "Traceback" not in command.output()
    assert not Path(re.search(r"logs are in (\S+)\.", command.output())[1]).exists()


def test_the_shops_own_tests_pass():
    command = [sys.executable, "-W", "error", "examples/shop/manage.py", "test", "shop"]
    done = subprocess.run(command, cwd=ROOT, env=clean_environment(), capture_output=True, text=True, timeout=PATIENCE)

    assert done.returncode == 0 and re.search(r"Ran [1-9]\d* tests", done.stderr), done.stderr
