"""The command and Python derive their training options from one declaration."""

import shlex
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

import hyperset
from hyperset.arguments import ClassifierTrainKwargs, ImportKwargs, MatcherTrainKwargs
from hyperset.cli.main import app
from hyperset.cli.options import format_flag
from hyperset.cli.train import _format_repeat_command
from hyperset_core.errors import InputError, Option
from hyperset_core.options import (
    ClassifierOptions,
    ClassWeight,
    Device,
    MatcherOptions,
    MatchingPreset,
    NodePreset,
    SplitBy,
    Variant,
    get_option_fields,
)

MODEL_TYPES = ("catsetmat", "dhgnn")
SHARED_DEFAULTS = {"refit": True, "text_encoder": None, "tune": 0, "seed": 0, "device": "auto"}
VALID_SHARED_VALUES = [
    ("refit", False),
    ("text_encoder", "none"),
    ("text_encoder", Path("encoders/small")),
    ("tune", 0.5),
    ("tune", 10_000),
    ("seed", 2**32 - 1),
    ("seed", np.int64(3)),
    ("device", "cpu"),
    ("device", Device.CUDA),
]
INVALID_SHARED_VALUES = [
    ("tune", -0.5),
    ("tune", 10_001),
    ("tune", float("nan")),
    ("tune", float("inf")),
    ("seed", -1),
    ("seed", 2**32),
    ("seed", 1.5),
    ("seed", "one"),
    ("device", "gpu"),
    ("device", "CPU"),
]


class JobCapturedError(Exception):
    """Stops a front end where training would start. Its argument is the `TrainingJob`."""


@pytest.fixture(autouse=True)
def stubbed_training(run, monkeypatch):
    def capture_job(job):
        raise JobCapturedError(job)

    monkeypatch.delenv("HYPERSET_DEVICE", raising=False)
    monkeypatch.setattr(
        "hyperset.train.train_and_publish", lambda name, job, **options: capture_job(job)
    )
    monkeypatch.setattr(
        "hyperset.api.fitting.fit_graph", lambda graph, entry, job, *rest: capture_job(job)
    )


def parse_with_command(model_type, values):
    """Return the options that `hyperset train` resolves `values` to, or None if it rejects them."""
    flags = " ".join(format_flag(Option(name, value)) for name, value in values.items())
    result = CliRunner().invoke(app, ["train", model_type, "data", *shlex.split(flags)])
    if isinstance(result.exception, JobCapturedError):
        return result.exception.args[0].options
    assert result.exit_code == 2 or isinstance(result.exception, InputError), result.exception
    return None


def parse_with_python(model_type, values):
    """Return the options that `fit` resolves `values` to, or None if it rejects them."""
    if model_type == "catsetmat":
        model_class, records = hyperset.SetMatcher, [{"left": ["a"], "right": ["b"]}]
    else:
        model_class, records = hyperset.NodeClassifier, [{"id": "a", "label": "b"}]
    with pytest.raises((JobCapturedError, InputError)) as error_info:
        model_class.fit(records, progress=False, **values)
    return error_info.value.args[0].options if error_info.type is JobCapturedError else None


@pytest.mark.parametrize(
    ("model_type", "name", "value"),
    [
        *((model_type, *case) for model_type in MODEL_TYPES for case in VALID_SHARED_VALUES),
        ("catsetmat", "preset", "pooled"),
        ("catsetmat", "variant", "sxs"),
        ("catsetmat", "variant", "SX"),
        ("catsetmat", "split", "time"),
        ("catsetmat", "new_sets", True),
        ("dhgnn", "preset", "static"),
        ("dhgnn", "layers", 1),
        ("dhgnn", "layers", 100),
        ("dhgnn", "class_weight", "balanced"),
        ("dhgnn", "split_by_date", "day"),
        ("dhgnn", "split_by_group", "customer"),
    ],
)
def test_command_and_python_accept_the_same_values(model_type, name, value):
    options = parse_with_command(model_type, {name: value})
    assert options == parse_with_python(model_type, {name: value})
    assert options[name] in (value, str(value).lower())


@pytest.mark.parametrize(
    ("model_type", "name", "value"),
    [
        *((model_type, *case) for model_type in MODEL_TYPES for case in INVALID_SHARED_VALUES),
        ("catsetmat", "preset", "static"),
        ("catsetmat", "variant", "xs"),
        ("catsetmat", "split", "group"),
        ("catsetmat", "layers", 2),
        ("dhgnn", "preset", "pooled"),
        ("dhgnn", "layers", 0),
        ("dhgnn", "layers", 101),
        ("dhgnn", "class_weight", "equal"),
        ("dhgnn", "new_sets", True),
    ],
)
def test_command_and_python_reject_the_same_values(model_type, name, value):
    assert parse_with_command(model_type, {name: value}) is None
    assert parse_with_python(model_type, {name: value}) is None


@pytest.mark.parametrize("parse_options", [parse_with_command, parse_with_python])
def test_defaults_are_the_documented_ones(parse_options):
    assert parse_options("catsetmat", {}) == SHARED_DEFAULTS | {
        "preset": "default",
        "variant": None,
        "split": None,
        "new_sets": False,
    }
    assert parse_options("dhgnn", {}) == SHARED_DEFAULTS | {
        "preset": "default",
        "layers": None,
        "class_weight": "none",
        "positive_class": None,
        "split": None,
        "split_by_date": None,
        "split_by_group": None,
    }


@pytest.mark.parametrize("parse_options", [parse_with_command, parse_with_python])
def test_device_defaults_to_the_environment_variable(parse_options, monkeypatch):
    monkeypatch.setenv("HYPERSET_DEVICE", "cpu")
    assert parse_options("dhgnn", {})["device"] == "cpu"
    assert parse_options("dhgnn", {"device": "auto"})["device"] == "auto"


@pytest.mark.parametrize(
    ("options_type", "keywords_type"),
    [(MatcherOptions, MatcherTrainKwargs), (ClassifierOptions, ClassifierTrainKwargs)],
)
def test_fit_keywords_are_the_import_and_training_options(options_type, keywords_type):
    expected_keys = ImportKwargs.__optional_keys__ | set(get_option_fields(options_type))
    assert keywords_type.__optional_keys__ == expected_keys
    assert not keywords_type.__required_keys__


@pytest.mark.parametrize(
    ("options_type", "name", "enum_type"),
    [
        (MatcherOptions, "device", Device),
        (MatcherOptions, "preset", MatchingPreset),
        (MatcherOptions, "variant", Variant),
        (MatcherOptions, "split", SplitBy),
        (ClassifierOptions, "preset", NodePreset),
        (ClassifierOptions, "class_weight", ClassWeight),
    ],
)
def test_declared_choices_equal_the_enum_that_training_uses(options_type, name, enum_type):
    assert get_args(get_option_fields(options_type)[name].value_type) == tuple(enum_type)


@pytest.mark.parametrize(
    ("arguments", "expected_flags"),
    [
        ("--json --report r.html --preset default", "--reset-options --seed 0"),
        (
            "--seed 3 --no-refit --no-promote --model m --new-sets --variant SX",
            "--variant sx --new-sets --model m --no-promote --reset-options --no-refit --seed 3",
        ),
    ],
)
def test_repeat_command_has_the_seed_and_the_non_default_options(arguments, expected_flags):
    command = typer.main.get_command(app).commands["train"].commands["catsetmat"]
    context = command.make_context("catsetmat", ["data", *arguments.split()])
    repeat_command = _format_repeat_command(context, {})
    assert repeat_command == f"hyperset train catsetmat data {expected_flags}"
