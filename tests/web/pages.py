"""What the tests of the web UI do to a page."""

import os

from playwright.sync_api import Locator, Page, expect

from creel import Cluster


def sign_in(page: Page, cluster: Cluster, user: str = "") -> None:
    page.goto(cluster.run("ui", user=user))
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def visit(page: Page, address: str) -> None:
    page.goto(f"{page.url.split('#')[0]}#/{address}")


def card(page: Page, title: str) -> Locator:
    return page.get_by_role("region", name=title, exact=True)


def button(within: Page | Locator, name: str) -> Locator:
    return within.get_by_role("button", name=name, exact=True)


def row(within: Page | Locator, text: str) -> Locator:
    return within.locator("tbody tr").filter(has_text=text)


def await_updates(page: Page, path: str) -> None:
    """Returns once the page has drawn an answer to a request that began after this call."""
    for _ in range(3):
        with page.expect_response(f"**/api/v1/{path}"):
            pass


def photograph(page: Page, name: str) -> None:
    if folder := os.environ.get("CREEL_SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png", full_page=True)
