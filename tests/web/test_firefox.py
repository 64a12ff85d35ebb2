"""One pass through the web UI in Firefox, by Mozilla's driver. Playwright needs its own build."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import pytest
from marionette_driver import By, Wait
from marionette_driver.errors import NoSuchElementException, StaleElementException
from marionette_driver.marionette import Marionette

from creel import DEADLINE, Cluster, free_port
from test_app_page import WORKFLOW

# Whatever is not for loopback goes to a proxy that does not exist.
NO_OTHER_HOSTS = {
    "network.proxy.type": 1,
    "network.proxy.socks": "127.0.0.1",
    "network.proxy.socks_port": 1,
    "network.proxy.socks5_remote_dns": True,
    "network.proxy.failover_direct": False,
    "network.proxy.allow_bypass": False,
    "network.dns.disabled": True,
}


@pytest.fixture
def firefox(tmp_path: Path) -> Iterator[Marionette]:
    firefox = Marionette(
        bin=os.environ.get("FIREFOX") or shutil.which("firefox-esr") or shutil.which("firefox"),
        port=free_port(),
        headless=True,
        prefs=NO_OTHER_HOSTS,
        gecko_log=str(tmp_path / "firefox.log"),
        startup_timeout=DEADLINE,
    )
    firefox.start_session()
    firefox.set_window_rect(width=1360, height=900)
    yield firefox
    firefox.cleanup()


def test_every_page_works_in_firefox(cluster: Cluster, firefox: Marionette) -> None:
    passing = (NoSuchElementException, StaleElementException)
    wait = Wait(firefox, timeout=DEADLINE, ignored_exceptions=passing)

    def see(text: str, within: str = "main") -> None:
        wait.until(
            lambda _: text in firefox.find_element(By.CSS_SELECTOR, within).text, message=text
        )

    def click(text: str) -> None:
        path = f"//*[self::a or self::button][normalize-space()='{text}']"
        wait.until(lambda _: firefox.find_element(By.XPATH, path).click() is None, message=text)

    cluster.add_manager()
    cluster.add_node("n1")
    cluster.wait(cluster.submit_file(WORKFLOW))
    sleeper = cluster.submit("--name sleeper --array 1", "echo awake {} then sleep")
    firefox.navigate(cluster.run("ui"))
    see("1 in use", "[aria-label=Vcores]")
    click("pipeline")
    see("skipped", "[title=archive]")
    see("chunks/2", "[aria-label=Outputs]")
    click("count 2")
    see("chunks/1", ".log")
    if folder := os.environ.get("CREEL_SCREENSHOTS"):
        Path(folder, "firefox.png").write_bytes(firefox.screenshot(format="binary"))
    click("Queues")
    see("admin 1")
    click("Nodes")
    click("n1")
    see("Running tasks")
    click(sleeper)
    see("awake 1", ".log")
    click("Kill")
    click("Kill it")
    see("Retry")
