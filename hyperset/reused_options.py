"""The training options that a new version inherits from the live version."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hyperset_core.bundle.cache import fetch_bundle
from hyperset_core.bundle.manifest import ClassifierManifest, MatcherManifest
from hyperset_core.options import ColumnType, Negatives, SplitBy
from hyperset_core.settings import Settings
from hyperset_core.store.database import Database
from hyperset_core.store.models import read_manifest, read_model_states

SPLIT_OPTION_NAMES = frozenset({"split", "split_by_date", "split_by_group"})
# By a set matcher's preset, the options that it rejects.
CONFLICTS_BY_PRESET = {"pooled": {"variant"}, "paper": {"left_features", "right_features"}}


def select_reused_options(
    live_options: Mapping[str, Any], new_options: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the `live_options` that `new_options` neither override nor conflict with."""
    dropped_names = set(new_options)
    if dropped_names & SPLIT_OPTION_NAMES:
        dropped_names |= SPLIT_OPTION_NAMES
    dropped_names.update(CONFLICTS_BY_PRESET.get(str(new_options.get("preset")), ()))
    if new_options.keys() & CONFLICTS_BY_PRESET.get(str(live_options.get("preset")), ()):
        dropped_names.add("preset")
    return {name: value for name, value in live_options.items() if name not in dropped_names}


def read_live_options(database: Database, settings: Settings, model_name: str) -> dict[str, Any]:
    """Return the explicit options of the live version of `model_name`, or none without one.

    A released bundle did not record them, so they are inferred from its non-default settings.
    """
    state = read_model_states(database).get(model_name)
    if not (state and state.live_version):
        return {}
    version = state.get_version()
    manifest = read_manifest(database, version)
    if manifest.options is not None:
        return manifest.options
    if isinstance(manifest, MatcherManifest):
        options = infer_matcher_options(manifest)
    else:
        has_unread_number = False
        if manifest.settings.split_by:
            arrays = fetch_bundle(database, settings.cache_directory, version).arrays
            has_unread_number = bool(np.isinf(arrays["numeric_spreads"]).any())
        options = infer_classifier_options(manifest, has_unread_number)
    if manifest.settings.seed:
        options["seed"] = manifest.settings.seed
    return options


def infer_matcher_options(manifest: MatcherManifest) -> dict[str, Any]:
    """Return the model and split options that the non-default settings of `manifest` imply."""
    settings = manifest.settings
    options: dict[str, Any] = {}
    default_layers = "x"
    if settings.negatives == Negatives.NEW_SETS:
        options["new_sets"] = True
        default_layers = "sx"
    if manifest.architecture == "paper":
        options["preset"] = "paper"
        default_layers = "sx"
    if not settings.layers:
        options["preset"] = "pooled"
    elif settings.layers != default_layers:
        options["variant"] = settings.layers
    if settings.split == SplitBy.TIME:
        options["split"] = "time"
    if not settings.refit:
        options["refit"] = False
    return options


def infer_classifier_options(
    manifest: ClassifierManifest, has_unread_number: bool
) -> dict[str, Any]:
    """Return the model and split options that the non-default settings of `manifest` imply.

    `has_unread_number` is whether the model ignores a numeric or date column, as it does the column
    of a split by group. A layer count that may have been selected from the data is omitted.
    """
    settings = manifest.settings
    config = settings.model_extra or {}
    options: dict[str, Any] = {}
    if manifest.architecture == "paper":
        options["preset"] = "paper"
        if manifest.format > 1 and config.get("layers"):
            options["layers"] = config["layers"]
    elif config.get("dynamic") is False and not manifest.table_schema.time_column:
        options["preset"] = "static"
    if config.get("balanced"):
        options["class_weight"] = "balanced"
    if column := settings.split_by:
        column_types = dict(settings.kinds)
        column_type = column_types.get(column) or column_types.get(column.lower())
        is_ordered = column_type in (ColumnType.NUMERIC, ColumnType.DATE)
        is_by_date = is_ordered and not has_unread_number
        options["split_by_date" if is_by_date else "split_by_group"] = column
    if metrics := manifest.metrics:
        # There is never a refit on validation nodes that the data marks.
        is_split_generated = bool(settings.split_by) or metrics.nodes.val == metrics.nodes.test
        if is_split_generated and not metrics.refitted:
            options["refit"] = False
    return options
