"""The page as it is deployed: mounted under a path, behind nginx with TLS, and in the other browser."""

import shutil
import socket
import subprocess
from contextlib import contextmanager
from urllib.parse import quote, urlsplit

import pytest

from tests.manual.pages import samples
from tests.page.conftest import mounted
from tests.page.firefox import firefox
from tests.support.processes import ROOT, Process, free_port
from tests.support.waiting import PATIENCE, wait_for

NGINX = """
daemon off; master_process off; pid {folder}/pid; events {{}}
http {{
    access_log off;
    client_body_temp_path {folder}; proxy_temp_path {folder};
    fastcgi_temp_path {folder}; uwsgi_temp_path {folder}; scgi_temp_path {folder};
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate {folder}/cert; ssl_certificate_key {folder}/key;
        {location}
    }}
}}
"""


def program(name):
    return shutil.which(name) or pytest.skip(f"needs Debian's {name}")


@contextmanager
def behind_nginx(address, folder):
    """With the manual's own settings."""
    [location], port, inner = samples(ROOT / "docs/page.md", "nginx"), free_port(), urlsplit(address)
    location = location.replace("127.0.0.1:8000", inner.netloc).replace("/wavegraph/", f"{inner.path}/")
    (folder / "nginx.conf").write_text(NGINX.format(folder=folder, port=port, location=location))
    certify = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=page -keyout key -out cert"
    )
    subprocess.run(certify.split(), cwd=folder, check=True, capture_output=True)
    nginx = Process([program("nginx"), "-e", "stderr", "-c", folder / "nginx.conf"], folder / "nginx.log")

    def listens():
        assert nginx.popen.poll() is None, nginx.output()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_for(listens, "nginx")
        yield f"https://127.0.0.1:{port}{inner.path}"
    finally:
        nginx.kill()


def test_a_person_signs_in_follows_a_run_and_answers_a_question(site, start, gate, tmp_path):
    story = site.client.submit("story", {"gate": str(gate)}, run_id="tides/1 é")
    asking = start("filling", {"model": "delivery"})
    with (
        mounted(site, token="writer-token") as inner,
        behind_nginx(inner, tmp_path) as address,
        firefox(program("firefox-esr"), tmp_path / "profile") as browser,
    ):
        browser.command("Navigate", url=f"{address}/#/run?id={quote(story.id)}")
        browser.type("//input[@type='password']", "writer-token")
        browser.click("//button[.='Sign in']")

        browser.find("//li[@class='stream']/pre[.='The tide ']")  # so the proxy holds no event back
        browser.find("//*[@data-state='running']/*[.='write']")
        gate.touch()
        browser.find(f"//section[@aria-label='Result'][contains(., '{2**70}')]")
        cookies = browser.command("GetCookies")
        assert {(each["secure"], each["httpOnly"], each["path"]) for each in cookies} == {(True, True, "/ops/graphs")}

        browser.click("//a[.='Overview']")
        browser.click("//section[@aria-label='filling']//a[.='1 paused']")
        browser.find(f"//table[@aria-label='Runs']//a[.='{asking.id}']")

        browser.click("//a[.='Inbox']")
        browser.type("//label[contains(., 'Weight in kg')]/input", "2")
        browser.click("//button[@aria-label='Add to Parcels']")
        browser.type("(//label[contains(., 'Weight in kg')]/input)[2]", str(2**70 + 1))
        browser.click("//button[.='Send answer']")
        browser.find("//p[.='Your answer was sent.']")

    assert [parcel["kg"] for parcel in asking.result(PATIENCE)["answer"]["parcels"]] == [2, 2**70 + 1]
