"""The overview, and the lists of applications, queues and nodes."""

from playwright.sync_api import Page, expect

from creel import Cluster, wait_until
from pages import await_updates, button, card, photograph, row, sign_in, visit

SHORT_EXPIRY = '[timing]\nnode-expiry = "10s"\n'


def test_a_queue_shows_its_amounts_as_set_and_who_uses_it(page: Page, cluster: Cluster) -> None:
    ml = "[queues.ml]\nlimit = { cpu = 4 }\nguarantee = { cpu = 2, disk = '8GiB' }\n"
    cluster.add_manager(config=f"{ml}[queues.gpu]\nguarantee = {{ cpu = 2 }}\n[queues.web]\n")
    cluster.add_node("n1", cpu=16)
    cluster.add_user("ana")
    cluster.submit("--name training --queue ml --array 1-9", "sleep then true {}", user="ana")
    cluster.submit("--name report.html --queue web", "true")
    sign_in(page, cluster)
    visit(page, "queues")
    cells = row(page, "ml").get_by_role("cell")
    expect(cells).to_contain_text(["at its limit", "2 vcores, 8GiB of disk", "4 vcores", "ana 4"])
    assert cells.locator("b").get_attribute("style") == "left: 12.5%;"
    assert "2 vcores, 8GiB of disk  4 vcores" in cluster.run("queues")
    photograph(page, "queues")
    page.get_by_role("link", name="ml", exact=True).click()
    expect(page.locator("tbody td:first-child")).to_have_text(["training"])
    button(page, "Queue ml ×").click()
    expect(page.locator("tbody tr")).to_have_count(2)


def test_a_queue_that_waits_for_its_guarantee_is_marked(page: Page, cluster: Cluster) -> None:
    cluster.add_manager(config='[queues.a]\nguarantee = "50%"\n[queues.b]\nguarantee = "50%"\n')
    cluster.add_node("n1")
    first = cluster.submit("--queue a --cpu 1", "sleep")
    wait_until(lambda: cluster.state(first) == "running")
    cluster.submit("--queue b --cpu 2", "sleep")
    sign_in(page, cluster)
    expect(row(card(page, "Queues"), "below its guarantee").get_by_role("link")).to_have_text("b")


def test_nodes_give_their_reasons_and_the_totals_add_up(page: Page, cluster: Cluster) -> None:
    cluster.add_manager(config=SHORT_EXPIRY)
    for name in "dead", "drained", "excluded", "well":
        cluster.add_node(name)
    app = cluster.submit("--array 1-8", "sleep then true {}")
    wait_until(lambda: cluster.status(app)["tasks"]["running"] == 8)
    cluster.run("admin", "drain", "drained")
    sign_in(page, cluster)
    expect(page.locator(".tile").filter(has_text="Vcores")).to_contain_text("8 of 8")

    cluster.run("admin", "exclude", "excluded")
    cluster.kill("dead")
    visit(page, "nodes")
    expect(row(page, "dead")).to_contain_text("it has stopped answering")
    expect(row(page, "drained it")).to_have_count(1)
    expect(row(page, "excluded it")).to_have_count(1)
    photograph(page, "troubled-nodes")
    cluster.run("admin", "drain", "dead")
    visit(page, "nodes/dead")
    expect(page.locator(".notice")).to_contain_text("drained it, and it has stopped answering")
    expect(card(page, "Health")).to_contain_text("Checksunknown")


def test_a_restart_leaves_a_gap_and_invents_no_time(page: Page, cluster: Cluster) -> None:
    cluster.add_manager(config=SHORT_EXPIRY)
    for name in "n1", "n2":
        cluster.add_node(name)
    app = cluster.submit("--array 1-4", "sleep then true {}")
    wait_until(lambda: cluster.status(app)["tasks"]["running"] == 4)
    sign_in(page, cluster)
    expect(card(page, "Vcores")).to_contain_text("4 in use")
    cluster.kill("m0")
    cluster.kill("n2")
    cluster.restart_manager()
    other = page.context.new_page()
    other.goto(f"{page.url}nodes")
    expect(row(other, "n2")).to_contain_text("not by this manager")
    other.close()
    lines = card(page, "Vcores").locator("path.accent:not(.area)")
    expect(lines).to_have_count(2)
    # The chart's floor is at 100.
    assert " 100.0" not in (lines.last.get_attribute("d") or "")


def test_what_is_empty_or_left_out_says_so(page: Page, cluster: Cluster) -> None:
    cluster.add_manager(config="".join(f"[queues.q{number:02}]\n" for number in range(14)))
    cluster.add_user("guest")
    cluster.submit("--queue q00", "true")
    sign_in(page, cluster, "guest")
    expect(page.locator(".notice")).to_contain_text("creel admin invite node")
    expect(card(page, "Newest applications").locator(".empty")).to_have_text(
        "There is no application that you may view."
    )
    page.get_by_role("link", name="All 14 queues").click()
    expect(row(page, "q13")).to_be_visible()


def test_a_pool_shows_its_pending_starts_and_its_error(page: Page, cluster: Cluster) -> None:
    failing = "start = ['sh', '-c', 'echo \"<b>no quota</b>\" >&2; exit 1']"
    pools = {"cloud": failing, "slurm": "start = ['true']"}
    config = "".join(
        f"[pools.{name}]\n{it}\ncpu = 1\nmax-nodes = 2\n" for name, it in pools.items()
    )
    cluster.add_manager(config=config)
    cluster.submit("--array 1-9", "true")
    sign_in(page, cluster)
    for address in "", "nodes":
        visit(page, address)
        expect(row(card(page, "Pools"), "cloud")).to_contain_text("<b>no quota</b>")
        expect(row(card(page, "Pools"), "slurm")).to_contain_text("0 of 22, since")
    photograph(page, "pools")


def test_a_list_keeps_its_focus_and_its_page(page: Page, cluster: Cluster) -> None:
    cluster.add_manager()
    for number in range(52):
        cluster.submit(f"--name job-{number}", "true")
    sign_in(page, cluster)
    visit(page, "apps")
    page.get_by_role("link", name="job-50").focus()
    cluster.submit("--name newest", "true")
    expect(row(page, "newest")).to_be_visible()
    await_updates(page, "apps?*")
    expect(page.locator(":focus")).to_have_text("job-50")

    names = page.locator("tbody td:first-child")
    button(page, "Older").click()
    page.reload()
    expect(names).to_have_text(["job-2", "job-1", "job-0"])
    page.get_by_role("link", name="job-0").click()
    expect(card(page, "About")).to_be_visible()
    page.go_back()
    expect(names).to_have_count(3)
    button(page, "Newer").click()
    expect(names.first).to_have_text("newest")


def test_a_narrow_window_keeps_names_and_states_in_view(page: Page, cluster: Cluster) -> None:
    cluster.add_manager()
    node = "compute-node-17.rack-4.building-b.research.example"
    cluster.add_node(node)
    app = cluster.submit(
        "--name nightly-recalibration-of-all-the-detectors --array 1-2", "sleep then true {}"
    )
    sign_in(page, cluster)
    page.set_viewport_size({"width": 400, "height": 800})
    for name, address in [
        ("overview", ""),
        ("apps", "apps"),
        ("nodes", "nodes"),
        ("app", f"apps/{app}"),
        ("node", f"nodes/{node}"),
    ]:
        visit(page, address)
        page.reload()
        state = page.locator("tbody .badge").last
        expect(state).to_have_text("running")
        photograph(page, f"narrow-{name}")
        for badge in page.locator("tbody .badge").all():
            box = badge.bounding_box()
            assert box
            assert box["x"] + box["width"] <= 400, name
            assert box["height"] < 30, name
        assert page.evaluate("document.documentElement.scrollWidth") <= 400, name
