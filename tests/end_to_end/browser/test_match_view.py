"""The console's match view and its id picker."""

import json
import os
import subprocess
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from tests.end_to_end.browser.console_helpers import (
    API_KEY,
    QUOTED_ID,
    SCRIPT_ID,
    expect_members,
    format_effects,
    get_card,
    open_view,
    select_id,
)


def test_pair_selected_by_keyboard_is_explained_and_copied_as_curl(page, client):
    open_view(page, client, "match")
    page.get_by_role("combobox", name="Ingredient set").focus()
    select_id(page, "<scr", SCRIPT_ID)
    select_id(page, "echo", QUOTED_ID)
    page.get_by_role("combobox", name="Seasoning set").focus()
    select_id(page, "BAS", "basil")
    expect_members(page, SCRIPT_ID, QUOTED_ID, "basil")
    expect(page.locator("[aria-busy]")).to_have_count(0)
    query = {"left": [SCRIPT_ID, QUOTED_ID], "right": ["basil"]}
    top_suggestion = client.post("/suggest/bipartite", json=query | {"side": "right"}).json()[
        "suggestions"
    ][0]
    page.get_by_role("button", name=f"Add {top_suggestion['node']}", exact=True).last.press("Enter")
    query["right"].append(top_suggestion["node"])

    response = client.post("/explain/bipartite", json=query).json()
    weights = response["attention"]["left_to_right"]
    cells = page.get_by_role("group", name="Ingredient to seasoning").locator("tbody td")
    expect(cells).to_have_text(
        [f"{weight:.1%}" if weight else "\N{EN DASH}" for row in weights for weight in row]
    )
    expect(page.locator(".score")).to_have_text(f"{response['score']:.3f}")
    expect(get_card(page, "Each member").locator(".value")).to_have_text(
        format_effects(response["effects"])
    )
    expect(get_card(page, "Each member")).to_contain_text(SCRIPT_ID)

    get_card(page, "Score").get_by_role("button", name="Copy as curl").press("Enter")
    expect(get_card(page, "Score")).to_contain_text("Copied.")
    command = page.evaluate("navigator.clipboard.readText()")
    assert API_KEY not in command
    env = os.environ | {"HYPERSET_API_KEY": API_KEY, "NO_PROXY": "127.0.0.1"}
    assert json.loads(subprocess.check_output(["sh", "-c", command], env=env)) == response


def test_focused_suggestion_keeps_focus_when_response_arrives(page, client):
    def fetch_suggested_ids(**sets):
        query = {"left": ["tofu"], "side": "right", "k": 6, **sets}
        response = client.post("/suggest/bipartite", json=query).json()
        return [entry["node"] for entry in response["suggestions"]]

    first_id, *other_ids = fetch_suggested_ids()
    second_id = next(node for node in fetch_suggested_ids(right=[first_id]) if node in other_ids)
    open_view(page, client, "match/dishes?left=tofu")
    card = page.locator(".card", has=page.get_by_role("combobox", name="Seasoning set"))
    first_button = card.get_by_role("button", name=f"Add {first_id}", exact=True)
    expect(first_button).to_be_visible()
    expect(page.locator("[aria-busy]")).to_have_count(0)

    # One task, so that the focus moves before the next suggestions can arrive.
    second_button = card.get_by_role("button", name=f"Add {second_id}", exact=True)
    first_button.evaluate(
        "(first, second) => { first.click(); second.focus(); }", second_button.element_handle()
    )
    expect(first_button).to_have_count(0)
    page.keyboard.press("Enter")
    expect_members(page, "tofu", first_id, second_id)


def test_large_pair_lists_all_effects_and_pins_heat_map_headers(page, client):
    query = {}
    for side in ("left", "right"):
        search = {"model": "dishes", "text": "", "side": side, "k": 30}
        search_response = client.post("/search/nodes", json=search).json()
        query[side] = [entry["node"] for entry in search_response["nodes"]]
    page.set_viewport_size({"width": 375, "height": 700})
    open_view(page, client, f"match/dishes?{urlencode(query, doseq=True)}")
    page.get_by_role("button", name="Show all 60").click()
    effects = client.post("/explain/bipartite", json=query).json()["effects"]
    expect(get_card(page, "Each member").locator(".value")).to_have_text(format_effects(effects))
    heat_map = page.get_by_role("group", name="Ingredient to seasoning")
    cell_colors = heat_map.locator("td[style]").evaluate_all(
        "(all) => all.map((td) => td.style.background)"
    )
    assert {"rgba(59, 130, 246, 0.08)", "rgba(59, 130, 246, 0.75)"} <= {*cell_colors}
    heat_map.evaluate("(box) => box.scrollTo(9999, 9999)")
    bounds = heat_map.bounding_box()
    assert heat_map.locator("tbody th").last.bounding_box()["x"] == pytest.approx(
        bounds["x"], abs=1
    )
    assert heat_map.locator("thead th").last.bounding_box()["y"] == pytest.approx(
        bounds["y"], abs=1
    )


def test_query_survives_reload_and_navigation(page, client):
    open_view(page, client, "match/dishes?" + urlencode({"left": QUOTED_ID, "right": "zzz"}))
    expect(get_card(page, "Score")).to_contain_text("knows no node of one side")
    expect(get_card(page, "Score")).to_contain_text("Not seen in training: zzz. The model")
    expect(page.locator(".unknown")).to_have_text(["zzz ×"])
    page.get_by_role("combobox", name="Seasoning set").focus()
    select_id(page, "basil", "basil")
    expect_members(page, QUOTED_ID, "zzz", "basil")
    page.reload()
    expect_members(page, QUOTED_ID, "zzz", "basil")
    for view in ("Models", "Match sets"):
        page.get_by_role("link", name=view).click()
        expect(page.get_by_role("heading", name=view, exact=True)).to_be_visible()
    expect_members(page, QUOTED_ID, "zzz", "basil")
    for _ in range(3):
        page.go_back()
    expect_members(page, QUOTED_ID, "zzz")


def test_enter_resolves_typed_text_to_ids(page, client):
    open_view(page, client, "match")
    combobox = page.get_by_role("combobox", name="Seasoning set")
    combobox.click()
    expect(page.get_by_role("listbox", name="Seasoning set")).to_be_visible()
    expected_members = []
    for typed_text, names in (
        ("orega", ["oregano"]),
        ("Ann", ["Ann"]),
        ("ann", ["ann"]),
        ("a|b", ["a|b"]),
        ("BÁSIL | smorrebrod lodz | mis", ["basil", "Smørrebrød Łódź", "mis"]),
    ):
        page.keyboard.type(f"{typed_text}\n")
        expected_members += names
        expect_members(page, *expected_members)

    page.keyboard.type("qqq\n")
    expect(page.get_by_role("option", name="No id holds this")).to_be_visible()
    expect(combobox).to_have_value("qqq")
    expect_members(page, *expected_members)
    page.keyboard.press("ArrowUp")
    page.keyboard.press("Enter")
    expect_members(page, *expected_members, "qqq")

    page.route("**/search/nodes", lambda route: route.abort())
    page.keyboard.type("thy\n")
    expect(page.get_by_role("alert")).to_contain_text("The server does not answer")
    expect(combobox).to_have_value("thy")
    expect_members(page, *expected_members, "qqq")


def test_pasted_column_adds_every_id(page, client):
    open_view(page, client, "match")
    names = [f"{'a long name ' * 3}{number}" for number in range(20)]
    combobox = page.get_by_role("combobox", name="Seasoning set")
    combobox.click()
    page.evaluate("(text) => navigator.clipboard.writeText(text)", "\r\n".join([*names, "MISO"]))
    page.keyboard.press("ControlOrMeta+V")
    page.keyboard.press("Enter")
    expect_members(page, *names, "miso")
    combobox.fill(", ".join(names))
    expect(page.get_by_role("alert")).to_contain_text("at most 500 characters")
