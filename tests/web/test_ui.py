"""The web UI in Chromium."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from threading import Thread

import requests
from playwright.sync_api import Page, expect

from creel import GUEST, Cluster, wait_until
from pages import await_updates, button, card, photograph, sign_in

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
QUEUES = """
[queues.etl]
guarantee = "50%"
[queues."etl/nightly"]
guarantee = "60%"
[queues."etl/reports"]
guarantee = "40%"
[queues.research]
guarantee = "25%"
limit = "75%"
"""


def test_a_link_signs_in_once_over_https_and_leaves_no_trace(page: Page, cluster: Cluster) -> None:
    url = cluster.add_manager("--http", "0.0.0.0:0")
    page.goto(url)
    expect(page.get_by_text("Sign in to Creel")).to_be_visible()
    link = cluster.run("ui")
    page.goto(link)
    expect(card(page, "Queues")).to_be_visible()
    assert page.url == f"{url}/#/"
    [cookie] = page.context.cookies()
    assert (cookie["httpOnly"], cookie["secure"], cookie["sameSite"]) == (True, True, "Strict")

    page.reload()
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_text("Sign in to Creel")).to_be_visible()
    page.goto(link)
    expect(page.get_by_text("the link has been used")).to_be_visible()
    photograph(page, "sign-in")


def test_another_site_on_the_same_host_cannot_kill(page: Page, cluster: Cluster) -> None:
    url = cluster.add_manager()
    app = cluster.submit("", "sleep")
    sign_in(page, cluster)
    form = f"<form method=post action={url}/api/v1/apps/{app}/kill><button>Go</button></form>"
    (cluster.root / "index.html").write_text(form)
    handler = partial(SimpleHTTPRequestHandler, directory=str(cluster.root))
    with HTTPServer(("127.0.0.1", 0), handler) as site:
        Thread(target=site.handle_request, daemon=True).start()
        other = page.context.new_page()
        other.goto(f"http://127.0.0.1:{site.server_port}/")
        with other.expect_response("**/kill") as answer:
            other.get_by_role("button").click()
    assert answer.value.status == 401
    assert cluster.state(app) == "accepted"


def test_an_application_is_followed_and_killed_by_keyboard(page: Page, cluster: Cluster) -> None:
    cluster.add_manager()
    cluster.add_user("alice")
    cluster.submit("--name hidden", "true")
    app = cluster.submit("--name napper --array 1", "echo awake {} then sleep", user="alice")
    cluster.submit("--name other", "true", user="alice")
    sign_in(page, cluster, "alice")
    rows = page.locator("tbody tr")
    page.keyboard.type("ga")
    expect(page.get_by_role("heading", name="Applications", exact=True)).to_be_visible()
    expect(rows).to_have_count(2)
    page.keyboard.type("/NAP")
    expect(rows).to_have_count(1)
    for key in ["Escape", "j", "Enter"]:
        page.keyboard.press(key)
    expect(page.get_by_text("Why it waits")).to_be_visible()
    photograph(page, "waiting")

    cluster.add_node("n1")
    button(card(page, "Running tasks"), "1").press("Enter")
    expect(page.locator(".log")).to_have_text("awake 1\n")
    expect(card(page, "Attempts")).to_contain_text("n1")
    page.get_by_role("button", name="Kill").focus()
    await_updates(page, f"apps/{app}")
    for key in ["Enter", "Tab", "Enter"]:
        page.keyboard.press(key)
    expect(page.locator(".badge").first).to_have_text("killed")
    assert cluster.state(app) == "killed"


def test_a_page_carries_on_after_the_manager_restarts(page: Page, cluster: Cluster) -> None:
    url = cluster.add_manager()
    app = cluster.submit("", "echo at last")
    sign_in(page, cluster)
    page.goto(f"{url}/#/apps/{app}")
    expect(card(page, "Log")).to_contain_text("Following")
    cluster.stop()
    expect(page.get_by_role("alert")).to_contain_text("not answering")
    cluster.add_manager()
    cluster.add_node("n1")
    expect(page.locator(".log")).to_have_text("at last\n")
    expect(page.get_by_role("alert")).to_be_hidden()


def test_names_logs_and_tracking_text_stay_text(page: Page, cluster: Cluster) -> None:
    url = cluster.add_manager()
    cluster.add_node("n1")
    text = json.dumps(MARKUP)
    job = f"name = {text}\nprogram = '{GUEST}'\n[steps.{text}]\neach-line = 'items'\n"
    job += "args = ['echo', '{}', 'then', 'sleep', '{}']"
    (cluster.root / "job.toml").write_text(job)
    (cluster.root / "items").write_text(f"{MARKUP}\n1000\n")
    app = cluster.run("submit", "job.toml")
    sign_in(page, cluster)
    expect(page.get_by_role("link", name=MARKUP)).to_be_visible()
    page.goto(f"{url}/#/apps/{app}")
    for title in ["Steps", "Running tasks", "Finished tasks", "Failures by cause", "Log"]:
        expect(card(page, title)).to_contain_text(MARKUP)
    expect(page.locator("main img, main b")).to_have_count(0)


def test_the_pages_of_a_busy_cluster(page: Page, cluster: Cluster) -> None:
    url = cluster.add_manager(config=QUEUES)
    for number in (1, 2, 3):
        cluster.add_node(f"n{number}", "--rack", f"r{number % 2 + 1}", "--label", "ssd", cpu=8)
    for user in ("ana", "ben"):
        cluster.add_user(user)
    naps = (f"{0.3 + number * 7 % 23 / 9:.1f}" for number in range(5000))
    (cluster.root / "naps").write_text("\n".join(naps))
    cluster.run("wait", cluster.submit("--name smoke-test --queue research", "true"))
    script = "echo sample {#} then allocate 1 then sleep {}"
    nightly = "--name resize-photos --queue etl/nightly --each-line naps --timeout 2550ms"
    app = cluster.submit(f"{nightly} --max-running 11", script, user="ana")
    sign_in(page, cluster)
    expect(card(page, "Queues").get_by_role("row", name="nightly")).to_contain_text("11 vcores")
    report = cluster.submit(
        "--name totals --queue etl/reports --array 1-40 --max-running 5", "sleep 1 then true {}"
    )
    cluster.run("wait", report)
    sweep = "--name parameter-sweep --queue research --each-line naps --memory 1GiB"
    cluster.submit(sweep, script, user="ben")
    wait_until(lambda: json.loads(cluster.run("status", app, "--json"))["tasks"]["failed"] >= 20)
    expect(card(page, "Newest applications").get_by_role("row")).to_have_count(5)
    expect(card(page, "Vcores")).to_contain_text("24 in use")
    photograph(page, "overview")

    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.keyboard.press("t")
    page.goto(f"{url}/#/apps/{app}")
    page.reload()
    expect(card(page, "Timeline").get_by_role("link").first).to_be_visible()
    expect(page.locator("body")).not_to_have_css("background-color", light)
    expect(page.locator(".log").first).to_contain_text("sample ")
    photograph(page, "application")
    card(page, "Failures by cause").get_by_role("button", name="timeout").click()
    expect(card(page, "Finished tasks").locator(".badge.succeeded")).to_have_count(0)

    page.keyboard.type("gn")
    expect(page.locator("tbody tr")).to_have_count(3)
    photograph(page, "nodes")
    page.get_by_role("link", name="n2").click()
    expect(card(page, "Running tasks")).to_contain_text("running")
    expect(card(page, "Containers")).to_contain_text("app-")
    expect(card(page, "Cache")).to_contain_text("Compilations")
    photograph(page, "node")


def test_100_000_tasks_and_10_000_applications_make_small_pages(
    page: Page, cluster: Cluster
) -> None:
    url, token = cluster.add_manager(), cluster.token()
    cluster.add_node("n1")
    app = cluster.submit("--name needle --array 1-100000", "true {}")
    cluster.run("wait", app)
    requests.put(f"{url}/api/v1/uploads/f/p.wasm", Path(GUEST).read_bytes(), auth=token)

    def submit(count: int) -> None:
        job = {"program": "p.wasm", "args": ["true"]}
        with requests.Session() as session:
            for _ in range(count):
                answer = session.post(f"{url}/api/v1/apps?folder=f", json=job, auth=token)
                assert answer.ok, answer.text

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(submit, [2500] * 4))
    sign_in(page, cluster)
    page.keyboard.type("ga")
    expect(page.locator("tbody tr")).to_have_count(50)
    start = time.monotonic()
    page.get_by_role("searchbox").fill("needle")
    page.get_by_role("link", name="needle").click()
    found = time.monotonic()
    expect(card(page, "Finished tasks")).to_contain_text("of 100,000")
    print(f"search: {found - start:.2f} s, all tasks: {time.monotonic() - found:.2f} s")
    assert page.locator("*").count() < 1000
    expect(card(page, "Log")).to_contain_text("No recent task has printed")
    photograph(page, "large")
    later: list[str] = []
    page.on("request", lambda request: later.append(request.url))
    await_updates(page, f"apps/{app}")
    # The last batch may hold no task, and so may be asked for after they all show.
    assert sum("/results" in asked for asked in later) <= 1


def test_the_keys_dialog_closes_by_mouse(page: Page, cluster: Cluster) -> None:
    page.goto(cluster.add_manager())
    button(page, "Keys").click()
    button(page.get_by_role("dialog"), "Close").click()
    expect(page.get_by_role("dialog")).to_be_hidden()
