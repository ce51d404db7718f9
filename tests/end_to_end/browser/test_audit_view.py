"""The console's audit view."""

from playwright.sync_api import expect

from hyperset_core.store.database import open_database
from hyperset_core.store.models import publish_bundle
from tests.end_to_end.browser.console_helpers import get_card, open_view
from tests.support import ADMIN_KEY, parse_console_link, start_server


def test_audit_requires_admin_key(page, client):
    open_view(page, client, "audit/dishes")
    page.get_by_role("button", name="Enter the admin key").click()
    expect(page.get_by_role("dialog")).to_contain_text("HYPERSET_ADMIN_KEY")
    page.keyboard.type(f"{ADMIN_KEY}\n")
    for model in ("dishes", "tickets"):
        page.get_by_label("Model").select_option(model)
        query = {"model": model, "k": 20}
        admin_headers = {"X-API-Key": ADMIN_KEY}
        examples = client.post("/audit", json=query, headers=admin_headers).json()["examples"]
        expect(page.locator("td:first-child")).to_have_text(
            [f"{entry['score']:.3f}" for entry in examples]
        )
    page.locator("td a").first.click()
    expect(get_card(page, f"Class of {examples[0]['id']}")).to_be_visible()


def test_startup_link_authorizes_audit(page, local, trained, tmp_path):
    publish_bundle(open_database(local), "dishes", trained()[0])
    with (tmp_path / "stdout").open("w") as stdout, start_server(local, stdout=stdout) as client:
        link = parse_console_link((tmp_path / "stdout").read_text())
        page.goto(f"{client.base_url}/#audit")
        expect(page.get_by_role("button", name="Enter the admin key")).to_be_visible()
        for tab in (page, page.context.new_page()):  # the first only changes its fragment
            tab.goto(link)
            expect(tab.get_by_role("button", name="Forget key")).to_be_visible()
            assert "token" not in tab.url
            tab.get_by_role("link", name="Audit").click()
            expect(tab.locator("tbody tr")).to_have_count(20)
