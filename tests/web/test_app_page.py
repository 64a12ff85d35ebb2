"""The page of one application."""

import json
import tarfile
from pathlib import Path

import pytest
from playwright.sync_api import Locator, Page, expect

from creel import Cluster, wait_until
from pages import await_updates, button, card, photograph, row, sign_in, visit

WORKFLOW = """
name = "pipeline"
cache = true
[steps.split]
args = ["scatter", "chunks", "3", "1"]
output = "chunks/"
[steps.count]
after = "split"
each-file = "chunks/*"
args = ["echo", "{}"]
[steps.check]
after = "split"
array = "0-1"
args = ["exit", "{}"]
[steps.archive]
after = ["split", "count", "check"]
args = ["true"]
"""


@pytest.fixture(autouse=True)
def _signed_in(page: Page, cluster: Cluster) -> None:
    cluster.add_manager()
    cluster.add_node("n1", cpu=4)
    sign_in(page, cluster)


def saved(page: Page, trigger: Locator) -> Path:
    with page.expect_download() as download:
        trigger.click()
    return download.value.path()


def test_running_tasks_show_with_their_figures_beside_the_median(
    page: Page, cluster: Cluster
) -> None:
    (cluster.root / "naps").write_text("9000\n0\n0\n")
    app = cluster.submit("--each-line naps", "allocate 20 then echo task {#} then sleep {}")
    visit(page, f"apps/{app}")
    expect(card(page, "Finished tasks").locator("tbody tr")).to_have_count(2)
    cells = row(card(page, "Running tasks"), "9000").get_by_role("cell")
    expect(cells).to_contain_text(["1", "9000", "running", "n1", "MiB", "s", "ms"])
    # The first task holds up the array's standard output, but not the others' logs.
    for index in 1, 2, 3:
        expect(page.get_by_role("article", name=f"Task {index}")).to_contain_text(f"task {index}")
    photograph(page, "running")

    visit(page, "nodes/n1")
    row(card(page, "Running tasks"), "9000").get_by_role("link", name="1", exact=True).click()
    expect(page.locator(".log")).to_have_text("task 1\n")


def test_a_task_that_has_not_finished_is_on_the_timeline(page: Page, cluster: Cluster) -> None:
    visit(page, f"apps/{cluster.submit('--array 1', 'sleep then true {}')}")
    card(page, "Timeline").locator("canvas").hover()
    expect(card(page, "Timeline")).to_contain_text("Task 1: running")


def test_outputs_are_saved_and_never_shown_as_a_page(page: Page, cluster: Cluster) -> None:
    script = "echo line {} then write out/{}#.html <script>alert({})</script>"
    app = cluster.wait(cluster.submit("--array 1-2 --output out/{}#.html", script))
    visit(page, f"apps/{app}")
    outputs = card(page, "Outputs")
    assert saved(page, button(outputs, "out/2#.html")).read_text() == "<script>alert(2)</script>"
    assert saved(page, button(outputs, "Standard output")).read_text() == "line 1\nline 2\n"
    assert "line 2" in saved(page, button(outputs, "Report")).read_text()
    with tarfile.open(saved(page, button(outputs, "All files"))) as archive:
        assert {"out/1#.html", "out/2#.html"} <= set(archive.getnames())
    assert page.url.endswith(app)
    assert len(page.context.pages) == 1


def test_a_workflow_is_a_graph_of_its_steps(page: Page, cluster: Cluster) -> None:
    cluster.wait(cluster.submit_file(WORKFLOW))
    visit(page, f"apps/{cluster.wait(cluster.submit_file(WORKFLOW))}")
    steps = {name: page.get_by_title(name, exact=True) for name in ("count", "check", "archive")}
    expect(steps["count"]).to_contain_text("succeeded3 of 3 tasks3 reused")
    expect(steps["check"]).to_contain_text("1 failed, 1 reused")
    expect(steps["check"]).to_contain_text("ms")
    expect(steps["archive"]).to_contain_text("skipped")
    expect(card(page, "Steps").locator("path")).to_have_count(5)
    names = card(page, "Finished tasks").locator("tbody td:first-child")
    expect(names.first).to_have_text("split 1")
    photograph(page, "workflow")
    steps["count"].click()
    page.reload()
    expect(names).to_have_text(["count 1", "count 2", "count 3"])
    expect(page.get_by_role("article")).to_have_count(3)
    steps["check"].click()
    expect(card(page, "Log")).to_contain_text("No recent task")


def test_only_those_who_may_modify_are_offered_actions(page: Page, cluster: Cluster) -> None:
    cluster.add_user("viewer")
    hungry = cluster.wait(
        cluster.submit("--array 1 --memory 16MiB --view viewer", "allocate 32 then true {}")
    )
    sleeper = cluster.submit("--view viewer", "sleep")
    visit(page, f"apps/{sleeper}")
    button(page, "Priority").click()
    page.get_by_role("spinbutton").fill("7")
    page.keyboard.press("Enter")
    expect(card(page, "About")).to_contain_text("at priority 7")

    visit(page, f"apps/{hungry}")
    button(page, "Retry").click()
    page.get_by_label("Memory").fill("plenty")
    button(page, "Retry it").click()
    expect(page.get_by_role("dialog")).to_contain_text("plenty")
    page.get_by_label("Memory").fill("64MiB")
    button(page, "Retry it").click()
    expect(card(page, "Finished tasks").locator(".badge")).to_have_text(["succeeded"])
    expect(card(page, "About")).to_contain_text("Retried")

    cluster.run("kill", killed := cluster.submit("--view viewer", "sleep"))
    sign_in(page, cluster, "viewer")
    expect(page.locator("#who")).to_contain_text("viewer")
    for app in sleeper, killed:
        visit(page, f"apps/{app}")
        expect(page.locator("main > .row")).to_contain_text(app)
        expect(page.locator("main > .row").get_by_role("button")).to_have_count(0)


def test_the_address_holds_the_view(page: Page, cluster: Cluster) -> None:
    visit(page, f"apps/{cluster.wait(cluster.submit('--array 0-30', 'warn oops {} then exit {}'))}")
    finished = card(page, "Finished tasks")
    button(finished, "Failed").click()
    button(finished, "Next").click()
    button(finished, "14").click()
    expect(page.locator(".log")).to_be_in_viewport(ratio=1)
    expect(card(page, "Log").locator("p.failed")).to_be_in_viewport()
    page.reload()
    expect(page.locator(".log")).to_have_text("oops 14\n")
    expect(finished).to_contain_text("13–24 of 30")
    page.go_back()
    expect(page.locator(".log")).to_have_count(31)
    page.go_back()
    expect(finished).to_contain_text("1–12 of 30")


def test_long_items_show_the_part_that_differs(page: Page, cluster: Cluster) -> None:
    items = [f"/{'deep/' * 30}sample-{name}/{'more/' * 30}reads.txt" for name in ("a", "b")]
    (cluster.root / "items").write_text("\n".join(items))
    visit(page, f"apps/{cluster.wait(cluster.submit('--each-line items', 'true {}'))}")
    row(card(page, "Finished tasks"), "…/sample-b/").get_by_role("button").click()
    expect(card(page, "Log")).to_contain_text(items[1])


def test_a_missing_log_gives_the_reason(page: Page, cluster: Cluster) -> None:
    app = cluster.submit("--array 1-3 --max-running 1", "sleep then true {}")
    for task, reason in ("9", "has no task 9"), ("x", "by its number"), ("3", "has not started"):
        visit(page, f"apps/{app}?log={task}")
        expect(card(page, "Log")).to_contain_text(reason)
    cluster.run("kill", app)
    expect(card(page, "Log")).to_contain_text("never finished")
    expect(card(page, "Progress")).to_contain_text("3 unfinished")
    assert "3 unfinished" in cluster.run("status", app)
    expect(page.get_by_role("alert")).to_be_hidden()


def test_a_long_log_shows_its_end_its_error_and_its_colours(page: Page, cluster: Cluster) -> None:
    script = "print 24000000 then echo END then warn \x1b[1;31mboom\x1b[0m\x1b[K! then exit 3"
    visit(page, f"apps/{cluster.wait(cluster.submit('--retries 2', script))}")
    expect(page.locator(".log.stdout")).to_contain_text("xEND")
    expect(page.locator(".log.stderr")).to_have_text("boom!\n")
    expect(page.locator(".log .red.bold")).to_have_text("boom")
    # Three attempts are one task.
    expect(card(page, "Finished tasks").locator("tbody tr")).to_have_count(1)
    expect(card(page, "Progress")).to_contain_text("1 of 1 task")
    photograph(page, "long-log")


def test_an_array_with_no_room_waits(page: Page, cluster: Cluster) -> None:
    blocker = cluster.submit("--cpu 4", "sleep")
    wait_until(lambda: cluster.state(blocker) == "running")
    app = cluster.submit("--array 1-3", "sleep then true {}")
    visit(page, f"apps/{app}")
    expect(card(page, "Attempts")).to_contain_text("running")
    expect(page.locator(".badge").first).to_have_text("accepted")
    expect(card(page, "About")).to_contain_text("all of it waiting")
    visit(page, "")
    expect(page.locator(".tile").first).to_contain_text("1 running1 waiting")
    cluster.run("kill", blocker)
    visit(page, f"apps/{app}")
    expect(card(page, "About")).to_contain_text("of which it waited")
    apps = {it["id"]: it for it in json.loads(cluster.run("ls", "--json"))}
    assert apps[app]["started"] >= apps[blocker]["ended"]


def test_selected_text_stays_while_a_log_grows(page: Page, cluster: Cluster) -> None:
    app = cluster.submit("", "echo tick then sleep 0.5 then " * 400 + "sleep")
    visit(page, f"apps/{app}")
    page.locator(".log").select_text()
    selected = page.evaluate("getSelection().toString()")
    assert "tick" in selected
    await_updates(page, f"apps/{app}/excerpts?*")
    assert page.evaluate("getSelection().toString()") == selected
    page.evaluate("getSelection().empty()")
    expect(card(page, "Log")).to_contain_text("Following")


def test_eight_pages_follow_logs_at_once(page: Page, cluster: Cluster) -> None:
    visit(page, f"apps/{cluster.submit('', 'echo awake then sleep')}")
    for _ in range(7):
        other = page.context.new_page()
        other.goto(page.url)
        expect(other.locator(".log")).to_have_text("awake\n")
