"""The console's models view."""

from playwright.sync_api import expect

from tests.end_to_end.browser.console_helpers import API_KEY, get_card, open_view


def test_models_are_listed_after_rejected_key_is_corrected(page, client, trained):
    open_view(page, client, "models", "wrong")
    expect(page.get_by_text("That key was not accepted.")).to_be_visible()
    page.get_by_label("Key", exact=True).fill(API_KEY)
    page.keyboard.press("Enter")
    dishes = get_card(page, "dishes")
    expect(dishes).to_contain_text("Version 2 runs on the")
    expect(dishes.locator("tbody td:first-child")).to_have_text(["2live", "1"])
    expect(dishes).to_contain_text(f"{trained()[1].model.auc:.1%}")
    [version] = client.get("/models/tickets").json()["details"]
    accuracy = version["manifest"]["metrics"]["model"]["accuracy"]
    expect(get_card(page, "tickets").locator("td").nth(1)).to_have_text(f"{accuracy:.1%}")
    expect(get_card(page, "tickets").locator("td").last).to_have_text("not stored")
    [hypergraph] = client.get("/hypergraphs").json()
    cells = page.get_by_role("group", name="Hypergraphs").locator("td")
    expect(cells).to_contain_text(
        ["dishes", "pairs", str(hypergraph["nodes"]), str(hypergraph["hyperedges"])]
    )


def test_imbalanced_classifier_shows_auc(page, client):
    model_details = client.get("/models/tickets").json()
    metrics = model_details["details"][0]["manifest"]["metrics"]
    metrics["commonest_class"] = 0.95
    metrics["model"]["auc"] = 0.812
    metrics["label_propagation"]["auc"] = 0.734
    metrics["logistic_regression"]["auc"] = 0.6
    metrics["boosted_trees"] = None
    page.route("**/models/tickets", lambda route: route.fulfill(json=model_details))
    open_view(page, client, "models")
    expect(get_card(page, "tickets").locator("th, td")).to_contain_text(["AUC", "81.2%", "73.4%"])
