"""Usage: pages.py LINK [PAGE TEXT]...

Signs in with a link from `creel ui`, and prints how long Chromium takes to show each page's text.
"""

import os
import shutil
import sys
import time

from playwright.sync_api import sync_playwright

# Chromium is to make no request but those of the page.
FLAGS = ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
# Playwright's own locators look ever more seldom, which would round the times up.
SHOWS = "text => document.getElementById('page')?.textContent.includes(text)"


def main(link: str, pairs: list[str]) -> None:
    path = os.environ.get("CHROMIUM") or shutil.which("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=FLAGS)
        page = browser.new_page(bypass_csp=True)
        page.goto(link)
        page.get_by_role("button", name="Sign out").wait_for()
        for address, text in zip(pairs[::2], pairs[1::2], strict=True):
            page.goto(f"{link.split('#')[0]}healthz")
            started = time.perf_counter()
            page.goto(f"{link.split('#')[0]}#{address}")
            page.wait_for_function(SHOWS, arg=text, timeout=120_000)
            print(f"{(time.perf_counter() - started) * 1000:.0f}ms")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
