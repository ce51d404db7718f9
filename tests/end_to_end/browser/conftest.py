import os
import shutil
from dataclasses import replace
from itertools import pairwise

import pytest
from playwright.sync_api import sync_playwright
from pydantic import SecretStr

from hyperset.datasets import synthetic_tickets
from hyperset_core.inference.vocabulary import StringTable, pack_strings
from hyperset_core.io.importer import HypergraphImporter
from hyperset_core.io.options import ImportOptions
from hyperset_core.io.source import Source
from hyperset_core.settings import Settings
from hyperset_core.store.appender import save_hypergraph
from hyperset_core.store.database import open_database
from hyperset_core.store.models import publish_bundle
from tests.end_to_end.browser.console_helpers import API_KEY, QUOTED_ID, SCRIPT_ID
from tests.support import skip_missing_dependency, start_server, write_jsonl
from tests.synthetic_graphs import train_classifier

CHROMIUM_ARGUMENTS = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)
LOCAL_URL_PREFIXES = ("http://127.0.0.1:", "file:", "data:", "blob:")


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if not chromium:
        skip_missing_dependency("Chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_ARGUMENTS)
        yield browser
        browser.close()


@pytest.fixture
def page(browser, request):
    """Any script error, alert or request to another host, which is blocked, fails the test.

    With SCREENSHOTS set to a directory, a screenshot is saved there after each test.
    """
    context = browser.new_context(permissions=["clipboard-read", "clipboard-write"])
    page = context.new_page()
    errors = []

    def record_dialog(dialog):
        errors.append(dialog.message)
        dialog.dismiss()

    def reject_request(route):
        errors.append(route.request.url)
        route.abort()

    def record_policy_violation(message):
        if "Security Policy" in message.text:
            errors.append(message.text)

    page.set_default_timeout(20_000)
    page.on("pageerror", lambda error: errors.append(error))
    page.on("dialog", record_dialog)
    page.on("console", record_policy_violation)
    page.route(lambda url: not url.startswith(LOCAL_URL_PREFIXES), reject_request)
    yield page
    if screenshot_directory := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{screenshot_directory}/{request.node.name}.png", full_page=True)
    context.close()
    assert errors == []


def rename_nodes(bundle, table_name, replacements):
    """Return `bundle` with the ids in `table_name` mapped through `replacements`."""
    ids = [replacements.get(name, name) for name in StringTable(bundle.arrays, table_name)]
    return replace(bundle, arrays=bundle.arrays | pack_strings(table_name, ids))


def set_side_names(bundle, *sides):
    manifest = bundle.manifest.model_copy(deep=True)
    manifest.settings.sides = list(sides)
    return replace(bundle, manifest=manifest)


def train_ticket_classifier(database, directory):
    """Return a classifier bundle with a column of each type, and typed, directed edges."""
    rows = synthetic_tickets(150)
    nodes = [
        {"id": row["ticket"], "label": row["team"], "opened": f"2024-03-{1 + n % 28:02}"}
        | {name: row[name] for name in ("subject", "plan", "minutes")}
        for n, row in enumerate(rows)
    ]
    edges = [
        {"source": a["ticket"], "target": b["ticket"], "type": ("reply", "copy")[n % 2]}
        for n, (a, b) in enumerate(pairwise(sorted(rows, key=lambda row: row["team"])))
    ]
    records = {"nodes": nodes, "edges": edges}
    sources = {
        section: Source(write_jsonl(directory / f"{section}.jsonl", records[section]))
        for section in records
    }
    importer = HypergraphImporter(database, "tickets", append=False, replace=True)
    graph = importer.read_graph(sources, ImportOptions(directed=True))[0]
    return train_classifier(graph, refit=False)[0]


@pytest.fixture(scope="session")
def client(tmp_path_factory, trained, classifier, dishes):
    """A client of the one server that all console tests share. Tests must not modify it."""
    home = tmp_path_factory.mktemp("home")
    settings = Settings(home=home, database_url=None, api_key=SecretStr(API_KEY))
    database = open_database(settings)
    save_hypergraph(database, "dishes", dishes)
    matcher = rename_nodes(trained()[0], "left", {"tomato": SCRIPT_ID, "pasta": QUOTED_ID})
    replacements = {"dill": "Smørrebrød Łódź", "mint": "Ann", "lime": "ann", "rum": "a|b"}
    matcher = set_side_names(
        rename_nodes(matcher, "right", replacements), "ingredient", "seasoning"
    )
    for _ in range(2):
        publish_bundle(database, "dishes", matcher)
    publish_bundle(
        database,
        "tickets",
        rename_nodes(train_ticket_classifier(database, home), "node", {"T0-7": SCRIPT_ID}),
    )
    publish_bundle(database, "trees", classifier("paper")[0])
    with start_server(settings, is_admin=True) as client:
        client.headers["X-API-Key"] = API_KEY
        yield client
