"""The console's node classification view."""

from playwright.sync_api import expect

from tests.end_to_end.browser.console_helpers import (
    API_KEY,
    SCRIPT_ID,
    format_effects,
    get_card,
    open_view,
    select_id,
)
from tests.support import ADMIN_KEY


def expect_node_explanation(page, client, model, node, key=API_KEY):
    """Assert that `page` shows the API's explanation of `node`, and return that response."""
    query = {"model": model, "node": node}
    headers = {"X-API-Key": key}
    response = client.post("/explain/nodes", json=query, headers=headers).json()
    percentages = [
        f"{probability:.1%}"
        for probability in sorted(response["probabilities"].values(), reverse=True)
    ]
    expect(get_card(page, "Class of").locator(".value")).to_have_text(percentages)
    expect(page.locator(".score")).to_have_text(response["label"])
    for title, section in (("Features that", "features"), ("Links that", "neighbors")):
        visible_effects = [entry for entry in response[section] if abs(entry["log_odds"]) >= 0.0005]
        expect(get_card(page, title).locator(".value")).to_have_text(
            format_effects(visible_effects)
        )
    return response


def test_stored_node_shows_features_links_and_similar_nodes(page, client):
    open_view(page, client, "classify", ADMIN_KEY)
    page.get_by_role("combobox", name="Stored node").focus()
    select_id(page, "alert", SCRIPT_ID)
    response = expect_node_explanation(page, client, "tickets", {"id": SCRIPT_ID}, ADMIN_KEY)
    word = next(entry["word"] for entry in response["features"] if entry["word"])
    expect(get_card(page, "Features that")).to_contain_text(f"“{word}”in subject")
    link = response["neighbors"][0]
    expect(get_card(page, "Links that").locator("li").first).to_contain_text(
        link["id"] + link["label"]
    )
    similar = get_card(page, "Similar nodes").locator("li")
    expect(similar).to_have_text([entry["id"] + entry["label"] for entry in response["similar"]])
    similar.get_by_role("link").first.click()
    expect(get_card(page, f"Class of {response['similar'][0]['id']}")).to_be_visible()
    page.get_by_role("combobox", name="Stored node").fill("nobody at all")
    page.get_by_role("option", name="as typed").click()
    expect(get_card(page, "No class")).to_contain_text("No stored node has this id")


def test_new_node_form_is_restored_from_url(page, client):
    open_view(page, client, "classify/tickets")
    page.get_by_text("Or describe a new node").click()
    page.get_by_role("button", name="Classify").click()
    expect(page.get_by_role("alert")).to_contain_text("Give at least one feature or link")
    features = {"subject": "refund, please", "plan": "pro", "minutes": 25, "opened": "2024-03-09"}
    for name, value in features.items():
        page.get_by_label(name).fill(str(value))
    page.get_by_role("combobox", name="Linked to").focus()
    select_id(page, "t0-12", "T0-12")
    page.get_by_label("Type of").select_option("copy")
    page.get_by_label("Direction of").select_option("in")
    page.get_by_label("Weight of").fill("2.5")
    with page.expect_request("**/explain/nodes") as request_info:
        page.get_by_role("button", name="Classify").click()
    links = [{"id": "T0-12", "type": "copy", "direction": "in", "weight": 2.5}]
    assert request_info.value.post_data_json["node"]["neighbors"] == links
    page.reload()
    expect_node_explanation(page, client, "tickets", {"features": features, "neighbors": links})
    expect(page.get_by_label("opened")).to_have_value("2024-03-09")
    expect(page.get_by_label("Direction of")).to_have_value("in")
    page.get_by_label("minutes").fill("soon")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("minutes: Should be a number")


def test_paper_model_accepts_vector_and_draws_hyperedges(page, client):
    open_view(page, client, "classify/trees")
    page.get_by_text("Or describe a new node").click()
    page.get_by_label("size").fill("50, 52 50 5e1")
    page.get_by_label("In the hyperedges").fill("e1|e4|nowhere")
    page.keyboard.press("Enter")
    node = {"features": {"size": [50, 52, 50, 50]}, "hyperedges": ["e1", "e4", "nowhere"]}
    response = expect_node_explanation(page, client, "trees", node)
    expect(get_card(page, "Class of")).to_contain_text("never saw them: nowhere")
    weights = [f"{n}: {entry['weight']:.0%}" for n, entry in enumerate(response["hyperedges"], 1)]
    assert weights
    expect(page.locator("svg text")).to_have_text(weights)


def test_stored_node_explanation_requires_admin_key(page, client):
    open_view(page, client, "classify/tickets?id=T0-12")
    expect(get_card(page, "Class of T0-12")).to_be_visible()
    expect(get_card(page, "Features that")).to_have_count(0)
    page.get_by_role("button", name="Enter the admin key").click()
    page.keyboard.type(f"{ADMIN_KEY}\n")
    expect(get_card(page, "Features that")).to_be_visible()
    expect(page.get_by_role("button", name="Enter the admin key")).to_have_count(0)
