"""Selecting and naming the best of a matcher's baselines, for pair scores and for suggestions."""

from statistics import fmean

from hyperset_core.bundle.manifest import (
    COOCCURRENCE,
    FREQUENCY_LOOKUP,
    NEAREST_NEIGHBORS,
    MatcherMetrics,
    SuggestionRecall,
)

PHRASE_BY_BASELINE = {
    COOCCURRENCE: "counting co-occurrences",
    FREQUENCY_LOOKUP: "a frequency lookup",
    "ridge": "a ridge regression",
}


def find_best_baseline(metrics: MatcherMetrics) -> str:
    """Return the name of the baseline with the highest test AUC in `metrics`."""
    return max(metrics.baselines, key=lambda name: metrics.baselines[name].auc)


def format_baseline_name(name: str, is_time_split: bool) -> str:
    """Return the baseline `name` as a phrase. Neighbors decay only if `is_time_split`."""
    if name == NEAREST_NEIGHBORS and is_time_split:
        return f"time-decayed {name}"
    return PHRASE_BY_BASELINE.get(name, name)


def list_suggestion_recalls(recall: SuggestionRecall) -> dict[str, float]:
    """Return the values in `recall` of "model" and of each baseline that was run, by name."""
    values = {
        "model": recall.model,
        "ridge": recall.ridge,
        COOCCURRENCE: recall.cooccurrence,
        FREQUENCY_LOOKUP: recall.lookup,
        NEAREST_NEIGHBORS: recall.neighbors,
        "popularity": recall.popularity,
    }
    return {name: value for name, value in values.items() if value is not None}


def format_suggestion_comparison(recalls: list[SuggestionRecall], is_time_split: bool) -> str:
    """Return a sentence with the mean of `recalls` for the model and for the best baseline."""
    rows = [list_suggestion_recalls(recall) for recall in recalls]
    mean_recalls = {name: fmean(row[name] for row in rows) for name in rows[0]}
    model_recall = mean_recalls.pop("model")
    best_name = max(mean_recalls, key=mean_recalls.__getitem__)
    return (
        f"Its suggestions have a mean recall@10 of {model_recall:.1%}. The best baseline for them, "
        f"{format_baseline_name(best_name, is_time_split)}, has {mean_recalls[best_name]:.1%}."
    )
