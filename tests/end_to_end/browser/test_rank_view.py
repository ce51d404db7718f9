"""The console's rank view."""

from urllib.parse import urlencode

from playwright.sync_api import expect

from tests.end_to_end.browser.console_helpers import expect_members, get_card, open_view, select_id


def format_probability(probability):
    if probability < 1e-5:
        return "<0.001%"
    digits = 1 if probability >= 0.01 else 3
    return f"{probability:.{digits}%}"


def test_long_candidates_are_truncated_and_unknown_ids_reported(page, client):
    lines = "basil|oregano|thyme|miso|dashi|mirin|wasabi|honey\nBASIL|origano"
    open_view(page, client, "rank/dishes?" + urlencode({"left": "tofu", "candidates": lines}))
    matches = get_card(page, "Best matches")
    expect(matches).to_contain_text("Not seen in training: origano. ")
    matches.get_by_role("link", name="basil | oregano | thyme | miso | dashi and 3 more").click()
    expect_members(page, "tofu", *lines.split()[0].split("|"))


def test_candidates_are_listed_in_rank_order(page, client):
    open_view(page, client, "rank")
    page.get_by_role("combobox", name="Ingredient set").focus()
    select_id(page, "tofu", "tofu")
    expect(get_card(page, "Best matches").locator("tbody tr")).to_have_count(20)
    page.get_by_label("Candidates").fill("basil|oregano\n\nMISO | dashi\nthyme")
    page.get_by_role("button", name="Rank").click()
    page.reload()
    query = {"left": ["tofu"], "candidates": [["basil", "oregano"], ["miso", "dashi"], ["thyme"]]}
    matches = client.post("/rank/bipartite", json=query).json()["matches"]
    cells = [
        text
        for n, match in enumerate(matches, 1)
        for text in (
            f"{n}",
            " | ".join(match["nodes"]),
            format_probability(match["probability"]),
            f"{match['score']:.3f}",
        )
    ]
    expect(get_card(page, "Best matches").locator("td")).to_have_text(cells)
    page.get_by_role("link", name="miso | dashi").click()
    expect(page.locator(".score")).to_have_text(cells[3])
