"""A row has the same features in an import, alone in a CSV, in a frame and in a request."""

import csv
import json
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st

import hyperset

ROW_COUNT = 60
START = datetime(2024, 1, 1, tzinfo=UTC)
AUCKLAND = timezone(timedelta(hours=12))

# From an integer to a cell. Row 0 has the integer 1, whose cell is often ambiguous by itself.
CELL_FORMATS = {
    "decimal_comma": lambda value: f"{value},250" if value % 2 else f"{value},5",
    "thousands_comma": lambda value: f"{value},250" if value % 2 else f"{value},250.5",
    "thousands_point": lambda value: f"{value}.250" if value % 2 else f"{value}.250,5",
    "money": lambda value: f"${value}.50",
    "percentage": lambda value: f"{value}%",
    "day_first": lambda value: f"{value:02}/02/2024",
    "month_first": lambda value: f"02/{value:02}/2024",
    "instant": lambda value: (START + timedelta(hours=13 * value)).astimezone(AUCKLAND).isoformat(),
    "boolean": lambda value: ["False", "True"][value % 2],
    "postcode": lambda value: f"0{1230 + value % 4}",
    "version": lambda value: ["2.1", "2.0", "beta", "3"][value % 4],
    "text": lambda value: f"parcel {value} came 👍 退款 word{value % 5}",
}


def write_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


@pytest.mark.usefixtures("run")
@settings(
    max_examples=4,
    phases=[Phase.explicit, Phase.generate],
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    names=st.lists(st.sampled_from(sorted(CELL_FORMATS)), min_size=1, max_size=4, unique=True),
    seed=st.integers(0, 2**16),
)
@example(names=sorted(CELL_FORMATS), seed=0)
def test_a_row_gets_the_same_prediction_on_every_path(tmp_path, names, seed):
    values = [1, 2, 27, 28, *np.random.default_rng(seed).integers(1, 29, ROW_COUNT - 4).tolist()]
    cell_rows = [{name: CELL_FORMATS[name](value) for name in names} for value in values]
    training_rows = [
        {"id": f"n{index}", "label": f"c{values[index] % 2}", **cells}
        for index, cells in enumerate(cell_rows)
    ]
    training_path = write_csv(tmp_path / "training.csv", training_rows)
    hyperset.import_data("data", nodes=training_path, replace=True)
    hyperset.export_data("data", nodes=tmp_path / "stored.jsonl")
    stored_lines = (tmp_path / "stored.jsonl").read_text().splitlines()
    model = hyperset.NodeClassifier.fit("data", progress=False)

    def classify_features(features):
        return model.classify([{"features": features}])[0]["probabilities"]["c1"]

    expected = [classify_features(json.loads(line)["features"]) for line in stored_lines[:4]]
    assert len(set(expected)) > 1
    for cells, probability in zip(cell_rows, expected, strict=False):
        row = {"id": "new", **cells}
        model.classify_file(write_csv(tmp_path / "row.csv", [row]), tmp_path / "output.jsonl")
        actual = {
            "csv": json.loads((tmp_path / "output.jsonl").read_text())["probability_c1"],
            "frame": model.classify(pd.DataFrame([row]))["probability_c1"][0],
            "request": classify_features(cells),
        }
        assert actual == pytest.approx(dict.fromkeys(actual, probability), abs=1e-6)
