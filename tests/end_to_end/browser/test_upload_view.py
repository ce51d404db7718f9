"""The console's upload view."""

import csv

import pytest
from playwright.sync_api import expect

from tests.end_to_end.browser.console_helpers import (
    get_card,
    open_view,
)


def test_uploaded_file_is_downloaded_with_scores(page, client, tmp_path):
    file = tmp_path / "new.csv"
    file.write_text("food,right\ntofu|udon,miso\nzzz,basil\n")
    open_view(page, client, "file/dishes")
    page.get_by_label("File", exact=True).set_input_files(file)
    page.get_by_role("button", name="Score the file").click()
    expect(page.get_by_role("alert")).to_contain_text("new.csv needs a header row")
    page.get_by_label("Column of the ingredient set").fill("food")
    page.keyboard.press("Enter")
    expect(get_card(page, "Done")).to_contain_text("2 rows, by version 2")
    expect(get_card(page, "Done")).to_contain_text("No answer for 1 row")
    with page.expect_download() as download:
        page.get_by_role("link", name="new-scored.csv").click()
    rows = list(csv.DictReader(download.value.path().read_text().splitlines()))
    pairs = [{"left": ["tofu", "udon"], "right": ["miso"]}]
    [response] = client.post("/predict/bipartite", json={"pairs": pairs}).json()["predictions"]
    assert float(rows[0]["score"]) == pytest.approx(response["score"], abs=1e-4)
