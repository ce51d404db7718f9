"""The capabilities of the live version that a new version lacks. They never block promotion."""

from collections.abc import Iterable, Iterator

from hyperset_core.bundle.manifest import (
    ClassifierManifest,
    ClassifierMetrics,
    Manifest,
    MatcherManifest,
    MultilabelFitMetrics,
)
from hyperset_core.options import Negatives

MAX_LISTED_NAMES = 10
CLASS_METRICS = ClassifierMetrics, MultilabelFitMetrics
CONTENT_SOURCE_DESCRIPTIONS = {
    "ids": "the character trigrams of its id",
    "text": "the sentence embedding of its text",
    "features": "its features",
}


def list_lost_capabilities(candidate: Manifest, live: Manifest) -> list[str]:
    """Return a phrase for each capability that `live` has and `candidate` lacks.

    Each is a predicate, such as "cannot predict these classes: 'spam'".
    """
    losses: list[str] = []
    if isinstance(candidate, MatcherManifest) and isinstance(live, MatcherManifest):
        losses += _find_matcher_losses(candidate, live)
    if isinstance(candidate, ClassifierManifest) and isinstance(live, ClassifierManifest):
        losses += _find_classifier_losses(candidate, live)
        losses += _find_link_losses(candidate, live)
    if _supports_audit(live) and not _supports_audit(candidate):
        losses.append("does not support audit")
    if candidate.format == 1 and live.format > 1:
        losses.append("has bundle format 1, which has no embeddings and no ONNX export")
    return losses


def _supports_audit(manifest: Manifest) -> bool:
    return manifest.format > 1 and manifest.architecture != "paper"


def _find_matcher_losses(candidate: MatcherManifest, live: MatcherManifest) -> Iterator[str]:
    for side in live.settings.cold_sides:
        if side not in candidate.settings.cold_sides:
            yield f"cannot score a pair whose {side} set has only unseen nodes"
    for source in live.settings.described_by:
        if source not in candidate.settings.described_by:
            yield f"does not represent a node by {CONTENT_SOURCE_DESCRIPTIONS.get(source, source)}"
    if live.settings.negatives == Negatives.NEW_SETS != candidate.settings.negatives:
        yield "was not trained to reject implausible sets"
    if live.settings.layers and not candidate.settings.layers:
        yield "has no attention weights in its explanations"


def _find_classifier_losses(
    candidate: ClassifierManifest, live: ClassifierManifest
) -> Iterator[str]:
    if isinstance(candidate.metrics, CLASS_METRICS) and isinstance(live.metrics, CLASS_METRICS):
        classes = live.metrics.class_sizes.keys() - candidate.metrics.class_sizes.keys()
        if classes:
            yield f"cannot predict these classes: {_format_names(classes)}"
    candidate_types, live_types = _get_feature_types(candidate), _get_feature_types(live)
    if features := live_types.keys() - candidate_types.keys():
        yield f"does not accept these features: {_format_names(features)}"
    for name, live_type in live_types.items():
        if candidate_types.get(name, live_type) != live_type:
            yield f"reads the feature {name!r} as {candidate_types[name]}, not as {live_type}"
    if live.settings.text_encoder and not candidate.settings.text_encoder:
        yield "has no sentence encoder, so it cannot match unseen words by meaning"


def _find_link_losses(candidate: ClassifierManifest, live: ClassifierManifest) -> Iterator[str]:
    for link_type in ("edges", "hyperedges"):
        if live.counts.get(link_type) and candidate.counts.get(link_type) == 0:
            yield f"was trained without {link_type}"
    if edge_types := live.settings.edge_types.keys() - {"", *candidate.settings.edge_types}:
        yield f"does not know these edge types: {_format_names(edge_types)}"
    if live.settings.directed and not candidate.settings.directed:
        yield "ignores the direction of edges"
    schema, live_schema = candidate.table_schema, live.table_schema
    if group_columns := set(live_schema.group_columns) - set(schema.group_columns):
        yield f"makes no hyperedges from these group columns: {_format_names(group_columns)}"
    if live_schema.time_column and not schema.time_column:
        yield f"has no time column, so a node may read nodes with a later {live_schema.time_column}"


def _get_feature_types(manifest: ClassifierManifest) -> dict[str, str]:
    """Return the type of each feature that a request may send."""
    vector_types = {
        modality.name: f"a vector of {modality.dim} dimensions"
        for modality in manifest.settings.modalities
        if not modality.name.startswith(" ")  # those are derived from columns
    }
    return vector_types | dict(manifest.settings.kinds)


def _format_names(names: Iterable[str]) -> str:
    sorted_names = sorted(names)
    text = ", ".join(map(repr, sorted_names[:MAX_LISTED_NAMES]))
    omitted_count = len(sorted_names) - MAX_LISTED_NAMES
    return f"{text} and {omitted_count:,} more" if omitted_count > 0 else text
