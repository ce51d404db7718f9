"""Constants and page actions that the console tests share."""

from playwright.sync_api import expect

SCRIPT_ID = "<script>alert(1)</script>"
QUOTED_ID = 'it\'s "$(echo no)" <img src=x onerror=alert(2)>'
API_KEY = "a-key"

expect.set_options(timeout=20_000)


def open_view(page, client, view, key=API_KEY):
    """Open the route `view` and submit `key` in the key dialog."""
    page.goto(f"{client.base_url}/#{view}")
    page.get_by_label("Key", exact=True).fill(key)
    page.keyboard.press("Enter")


def select_id(page, typed_text, name):
    """Type `typed_text` in the focused combobox, and select the option `name` with Enter."""
    page.keyboard.type(typed_text)
    expect(page.get_by_role("option", name=name, exact=True, selected=True)).to_be_visible()
    page.keyboard.press("Enter")


def get_card(page, title):
    return page.locator(".card", has=page.get_by_role("heading", name=title))


def expect_members(page, *names):
    expect(page.get_by_role("button", name="Remove")).to_have_text([f"{n} ×" for n in names])


def format_effects(entries):
    """Return the nonzero log-odds of `entries` as displayed, by descending magnitude."""
    values = sorted(
        (entry["log_odds"] for entry in entries if entry["log_odds"]), key=abs, reverse=True
    )
    return [f"{value:+z.3f}".replace("-", "−") for value in values]
