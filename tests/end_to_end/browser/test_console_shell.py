"""Behavior common to all console views, and the API page."""

import signal

import pytest
from playwright.sync_api import expect

from hyperset_core.errors import OverloadedError
from hyperset_core.store.appender import save_hypergraph
from hyperset_core.store.database import open_database
from hyperset_core.store.models import publish_bundle
from tests.end_to_end.browser.console_helpers import API_KEY, get_card, open_view
from tests.support import start_server


@pytest.mark.parametrize("view", ["models", "match", "classify", "rank/dishes?left=tofu", "file"])
def test_narrow_viewport_has_no_horizontal_overflow(page, client, view):
    page.set_viewport_size({"width": 360, "height": 700})
    open_view(page, client, view)
    if view in ("match", "classify"):
        page.get_by_role("button", name="Try an example").click()
    expect(page.locator("table, .bars, main > form").first).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_missing_model_does_not_fall_back_to_another(page, client):
    open_view(page, client, "match/gone")
    expect(get_card(page, "No live model is named gone")).to_contain_text("dishes")


def test_api_page_is_self_hosted_and_loads_examples_with_key(page, client):
    page.goto(f"{client.base_url}/docs")
    expect(page.get_by_text("to see them")).to_be_visible()
    page.get_by_role("button", name="Authorize", exact=True).click()
    page.locator(".modal-ux input").fill(API_KEY)
    page.get_by_role("button", name="Apply credentials").click()
    expect(page.get_by_text("to see them")).to_be_hidden()
    page.get_by_role("button", name="Close").last.click()
    page.locator("[data-path='/predict/bipartite']").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text('"model": "dishes"')


def test_status_429_is_retried_before_error_is_shown(page, client):
    intercepted_requests = []

    def reject_first_requests(route):
        intercepted_requests.append(route.request)
        if len(intercepted_requests) > 4:
            return route.fallback()
        body = {"detail": str(OverloadedError())}
        return route.fulfill(status=429, headers={"Retry-After": "0.1"}, json=body)

    page.route("**/explain/bipartite", reject_first_requests)
    open_view(page, client, "match/dishes?left=tofu&right=miso")
    expect(page.get_by_role("alert")).to_contain_text("Too many requests are waiting")
    assert len(intercepted_requests) == 3
    page.get_by_role("button", name="Try again").click()
    expect(page.locator(".score")).to_be_visible()


def test_page_tracks_server_from_empty_to_stopped(page, local, dishes, trained):
    page.clock.install()
    main = page.locator("main")
    with start_server(local) as client:
        database = open_database(local)
        page.goto(f"{client.base_url}/#classify")
        expect(main).to_contain_text("hyperset samples samples")
        expect(main).to_contain_text("hyperset train dhgnn tickets")
        save_hypergraph(database, "mine", dishes)
        page.goto(f"{client.base_url}/#match/mine?left=tofu&right=basil")
        expect(main.locator("pre")).to_have_text("hyperset train catsetmat mine")
        for version, preset in enumerate(("default", "pooled"), 1):
            publish_bundle(database, "mine", trained(preset)[0])
            expect(get_card(page, "Score")).to_contain_text(f"by version {version}")
        response = client.post("/explain/bipartite", json={"left": ["tofu"], "right": ["basil"]})
        expect(page.locator(".score")).to_have_text(f"{response.json()['score']:.3f}")

        client.server.send_signal(signal.SIGSTOP)
        try:
            with page.expect_request("**/models"):
                page.get_by_role("link", name="Models").click()
            page.clock.fast_forward(30_000)
            expect(page.get_by_role("alert")).to_contain_text("has not answered in 30 seconds")
        finally:
            client.server.send_signal(signal.SIGCONT)
        page.get_by_role("button", name="Try again").click()
        expect(get_card(page, "mine")).to_contain_text("Version 2 runs")
    page.get_by_role("link", name="Match sets").click()
    expect(page.get_by_role("alert")).to_contain_text("The server does not answer")
