"""Who is signed in, and what a page says when its manager goes away."""

import signal

from playwright.sync_api import Page, expect

from creel import Cluster, free_port
from pages import card, photograph, row, sign_in, visit
from proxy import Proxy


def test_a_stopped_manager_is_announced_in_view(page: Page, cluster: Cluster) -> None:
    cluster.add_manager()
    cluster.submit("", "sleep")
    sign_in(page, cluster)
    page.set_viewport_size({"width": 1000, "height": 400})
    card(page, "Queues").scroll_into_view_if_needed()
    assert page.evaluate("scrollY") > 100
    cluster.daemons["m0"].send_signal(signal.SIGSTOP)
    expect(page.get_by_role("alert")).to_contain_text("not answering. This page is as of")
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)
    photograph(page, "stale")
    cluster.daemons["m0"].send_signal(signal.SIGCONT)
    expect(page.get_by_role("alert")).to_be_hidden()


def test_the_header_follows_a_sign_in_from_another_tab(page: Page, cluster: Cluster) -> None:
    cluster.add_manager()
    for user in "ana", "ben":
        cluster.add_user(user)
        cluster.submit(f"--name work-of-{user}", "true", user=user)
    sign_in(page, cluster, "ana")
    expect(row(page, "work-of-ana")).to_be_visible()
    sign_in(page.context.new_page(), cluster, "ben")
    expect(row(page, "work-of-ben")).to_be_visible()
    assert page.locator("#who").inner_text().startswith("ben on")
    assert row(page, "work-of-ana").count() == 0


def test_a_failed_first_request_signs_nobody_out(page: Page, cluster: Cluster) -> None:
    cluster.add_manager()
    sign_in(page, cluster)
    page.route("**/session", lambda route: route.abort())
    page.reload()
    expect(page.get_by_role("alert")).to_contain_text("not answering")
    assert page.get_by_text("Sign in to Creel").count() == 0
    page.unroute("**/session")
    expect(card(page, "Queues")).to_be_visible()


def test_a_session_outlasts_a_failover_behind_one_https_url(page: Page, cluster: Cluster) -> None:
    with Proxy() as proxy:
        url = f"https://127.0.0.1:{proxy.server_address[1]}"
        for _ in range(3):
            proxy.ports.append(free_port())
            options = ["--http", f"0.0.0.0:{proxy.ports[-1]}", "--http-url", url]
            cluster.add_manager(*options, config=f"storage.url = 'file://{cluster.root}/blobs'")

        app = cluster.submit("", "echo after the failover")
        sign_in(page, cluster)
        visit(page, f"apps/{app}")
        expect(card(page, "Log")).to_contain_text("Following")
        cluster.kill("m0")
        cluster.add_node("n1")
        expect(page.locator(".log")).to_have_text("after the failover\n")
        expect(page.get_by_role("alert")).to_be_hidden()
        proxy.shutdown()
