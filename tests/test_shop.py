"""examples/shop, started by its own command and used over HTTP."""

import re
import signal
import subprocess
import sys
from pathlib import Path

import httpx2
import psutil
import pytest

from tests.support.processes import ROOT, Process, clean_environment, is_gone
from tests.support.waiting import PATIENCE, wait_for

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

    def place(self):
        order = self.post("/orders", customer="Ada", product="mug", quantity=2).json()
        return self.wait_until(order, lambda order: order["payment"])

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


def test_orders_are_shipped_refunded_and_cancelled_and_ctrl_c_stops_everything(command):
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
