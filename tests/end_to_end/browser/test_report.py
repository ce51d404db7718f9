"""The training report, as the command writes it and Chromium shows it."""

import re
import shlex
from base64 import b64decode
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from playwright.sync_api import expect

from hyperset_core.errors import InputError
from hyperset_core.evaluation.metrics import compute_significant_sign
from hyperset_core.store.appender import save_hypergraph
from hyperset_core.store.database import open_database
from hyperset_training.report.charts.common import plot_learning_curves
from hyperset_training.report.verdicts import common as verdict
from hyperset_training.run import CurvePoint
from tests.event_table import make_event_graph
from tests.synthetic_graphs import make_node_graph

SCRIPT = "<script>alert(1)</script>"


FIND_CLIPPED_TEXT_JS = """(svg) => {
  const container = document.body.appendChild(document.createElement("div"));
  container.innerHTML = svg;
  const frame = container.querySelector("svg").getBoundingClientRect();
  const clipped = [...container.querySelectorAll("text")].filter((text) => {
    const { left, right } = text.getBoundingClientRect();
    return left < frame.left - 1 || right > frame.right + 1;
  });
  container.remove();
  return clipped.map((text) => text.textContent);
}"""


def read_chart_texts(page):
    """Return each chart's texts by title, asserting that all are legible at phone width."""
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto(Path("report.html").resolve().as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
    texts_by_title = {}
    for image in page.locator("img").all():
        svg = b64decode(image.get_attribute("src").partition(",")[2])
        assert page.evaluate(FIND_CLIPPED_TEXT_JS, svg.decode()) == []
        svg_root = ElementTree.fromstring(svg)
        texts = [element.text.strip() for element in svg_root.findall(".//{*}text")]
        scale = image.bounding_box()["width"] / float(svg_root.get("viewBox").split()[2])
        for element in svg_root.findall(".//{*}text"):
            assert scale * float(re.search(r"([\d.]+)px", element.get("style"))[1]) >= 11
        texts_by_title[image.get_attribute("alt").removeprefix("Chart: ")] = texts
    return texts_by_title


def test_pair_report_shows_verdict_and_reproducing_command(page, run, local, dishes):
    save_hypergraph(open_database(local), "dishes", dishes)
    result = run("train catsetmat dishes --preset pooled --no-refit --seed 3 --report report.html")
    chart_texts = read_chart_texts(page)
    metrics = result["metrics"]
    assert len(chart_texts) == 8
    assert f"{metrics['ranking']['hit_at_5']:.0%}" in chart_texts["Ranking"]
    assert any(text.startswith("chosen: step ") for text in chart_texts["Learning curves"])
    assert {"model", "co-occurrence"} <= {*chart_texts["ROC"]} & {
        *chart_texts["Precision and recall"]
    }
    counts = [int(text[4:]) for text in chart_texts["By set size"] if text.startswith("n = ")]
    assert sum(counts) == metrics["test_pairs"] + metrics["test_negatives"]
    verdict_section = page.locator("#verdict")
    expect(verdict_section).to_contain_text(f"higher {metrics['model']['auc']:.1%} of the time")
    expect(verdict_section).to_contain_text(f"does so {metrics['baseline']['auc']:.1%} of the time")
    command = page.locator("pre").inner_text()
    expected_flags = "--preset pooled --reset-options --no-refit --seed 3"
    assert command == f"hyperset train catsetmat dishes {expected_flags}"
    assert run(shlex.join(shlex.split(command)[1:]))["metrics"] == metrics


def test_node_report_escapes_class_names_without_truncation(page, run, local):
    graph = make_node_graph()
    names = [f"{SCRIPT} with a long name, {end}" for end in ("_$x^$ 日本", "one", "two")]
    for node_index, node in enumerate(graph.nodes):
        class_index = node_index % 3
        if class_index == 0 and node_index >= 60:  # makes class 0 rare
            class_index = 1
        node.label = names[class_index]
    save_hypergraph(open_database(local), "trees", graph)
    accuracy = run("train dhgnn trees --report report.html")["metrics"]["model"]["accuracy"]
    chart_texts = read_chart_texts(page)
    [version] = run("models show trees")["details"]
    epoch = version["manifest"]["settings"]["best_epoch"]
    assert f"chosen: epoch {epoch}" in chart_texts["Learning curves"]
    assert {"model", "chance"} <= {*chart_texts["Precision and recall"]}
    expect(page.locator("figcaption", has_text="positive class")).to_contain_text(names[0])
    assert {*names[1:]} <= {*page.locator(".legend li").all_inner_texts()}
    matrix = page.locator("#confusion tbody")
    assert {text[3:] for text in matrix.locator("th").all_inner_texts()} == {*names}
    counts = np.reshape([int(text or 0) for text in matrix.locator("td").all_inner_texts()], (3, 3))
    assert (counts.sum(), counts.trace()) == (120, round(120 * accuracy))
    expect(page.locator("#verdict")).to_contain_text(f"{accuracy:.1%} of 120 nodes")


@pytest.mark.parametrize(
    ("task", "chart_title", "finding"),
    [
        ("multilabel", "Average precision by label", "mean average precision"),
        ("regression", "Interval coverage", "mean absolute error"),
    ],
)
def test_report_suits_the_task(page, run, local, task, chart_title, finding):
    save_hypergraph(open_database(local), "events", make_event_graph(task))
    run("train dhgnn events --no-refit --report report.html")
    assert chart_title in read_chart_texts(page)
    expect(page.locator("#verdict")).to_contain_text(finding)
    expect(page.locator("#confusion")).to_have_count(0)
    expect(page.locator("body")).to_contain_text("The model is an ensemble")


@pytest.mark.parametrize("name", ["data.csv", "nowhere/report.html"])
def test_invalid_report_path_is_rejected_before_training(run, name):
    with pytest.raises(InputError, match=r"--report must be an \.html file"):
        run(f"train dhgnn missing --report {name}")


def test_verdict_depends_on_standard_errors():
    headlines = [
        verdict.format_headline(compute_significant_sign(difference, 0.012, 0.016), "x")
        for difference in (0.05, 0.03, -0.05)
    ]
    assert [text.split()[4] for text in headlines] == ["better", "measurably", "worse"]
    assert "expect 83.3% to 100.0%" in verdict.format_confidence_interval(
        1, 0, 20
    )  # Wilson's, at two deviations
    assert "ranking" in verdict.format_calibration_summary(0.09, 0.04)
    assert "chance alone" in verdict.format_calibration_summary(0.09, 0.12)
    # One bin of 100 coin flips: 1.96 deviations of 0.05.
    assert verdict.simulate_calibration_error_threshold(
        np.full(100, 0.5), np.ones(100)
    ) == pytest.approx(0.098, abs=0.02)


def test_narrow_accuracy_range_keeps_tick_precision(page):
    curve = [CurvePoint(4, 0.7, 0.949), CurvePoint(44, 0.2, 0.98333), CurvePoint(80, 0.1, 0.967)]
    svg = plot_learning_curves(curve, 44, "epoch", "accuracy").svg.decode()
    assert ">0.98<" in svg
    assert page.evaluate(FIND_CLIPPED_TEXT_JS, svg) == []
