"""Publication of a trained version, and the decision whether to promote it."""

from collections.abc import Callable
from dataclasses import dataclass

from hyperset_core.bundle.format import Bundle
from hyperset_core.bundle.manifest import ClassifierManifest, Comparison, Manifest
from hyperset_core.data.hypergraph import Hypergraph
from hyperset_core.data.ids import check_name
from hyperset_core.evaluation.acceptance import (
    find_regression,
    find_significance_failure,
    find_task_change,
    is_comparable,
)
from hyperset_core.evaluation.capabilities import list_lost_capabilities
from hyperset_core.evaluation.promotion import MIN_HOLDOUT_SIZE, Holdout, split_holdout
from hyperset_core.inference.loader import load_predictor, start_predictor
from hyperset_core.options import Device, Promotion, Task
from hyperset_core.settings import Settings
from hyperset_core.store import models
from hyperset_core.store.database import Database


@dataclass(frozen=True)
class Publication:
    model: str
    version: int
    live: int | None  # the live version after publication
    reasons: list[str]  # why the version was or was not promoted
    warnings: list[str]  # never block promotion; a lost capability is one


class Publisher:
    """Stores one new version of `model`, and promotes it according to `promotion`.

    Construct it before training, so that an invalid name or `model_type` is rejected early.
    """

    def __init__(
        self,
        database: Database,
        settings: Settings,
        model: str,
        model_type: str,
        promotion: Promotion,
    ) -> None:
        check_name(model)
        self._database = database
        self._model_name = model
        self._promotion = promotion
        self._settings = settings.model_copy(update={"device": Device.CPU})
        state = models.read_model_states(database).get(model)
        if state:
            models.check_model_type(model, state.model_type, model_type)
        self._live_version = state.get_version() if state and state.live_version else None
        self._holdout: Holdout | None = None
        self._live_metric = 0.0
        self._live_source_version: int | None = None

    def read_live_manifest(self) -> Manifest | None:
        """Return the manifest of the version that was live at construction, if there was one."""
        if self._live_version is None:
            return None
        return models.read_manifest(self._database, self._live_version)

    def split_holdout(
        self, graph: Hypergraph, seed: int, notify: Callable[[str], object] = str
    ) -> Hypergraph:
        """Return the part of `graph` that the new version may train on.

        That is all of it, unless the version must outperform the live one: then a holdout is
        sampled with `seed` and removed. `notify` receives a message if there are too few examples
        for one.
        """
        if self._live_version and self._promotion == Promotion.IF_BETTER:
            live_manifest = self.read_live_manifest()
            task = graph.schema.task or Task.MULTICLASS
            if isinstance(live_manifest, ClassifierManifest) and live_manifest.task != task:
                return graph  # `find_task_change` blocks it
            live_predictor = load_predictor(self._database, self._settings, self._live_version)
            self._live_source_version = live_predictor.manifest.source_version
            graph, self._holdout = split_holdout(graph, live_predictor, seed)
            if self._holdout.example_count:
                self._live_metric = self._holdout.compute_metric(live_predictor)
            else:
                reason = _format_small_holdout_reason(self._live_version.version)
                notify(f"{reason} The new version will not go live.")
        return graph

    def publish(self, bundle: Bundle, hypergraph_uid: str | None = None) -> Publication:
        """Store `bundle` as the next version, promote it if it qualifies, and return the outcome.

        `hypergraph_uid` identifies the stored hypergraph that it was trained on, if any.
        """
        failure, warnings = self._check_manifest(bundle.manifest)
        should_promote = self._promotion != Promotion.NEVER
        reasons = []
        if failure and self._promotion == Promotion.ALWAYS:
            warnings.insert(0, f"Promotion was forced. {failure}")
        elif failure:
            should_promote = False
            reasons.append(failure)

        expected_live_version = None
        if self._live_version and self._holdout:
            # A refresh during training keeps the weights, so it does not invalidate the comparison.
            expected_live_version = self._live_source_version or self._live_version.version
            is_better, reason = self._compare_on_holdout(
                bundle, self._holdout, self._live_version.version
            )
            should_promote = should_promote and is_better
            reasons.append(reason)

        version = models.publish_bundle(
            self._database,
            self._model_name,
            bundle,
            should_promote,
            expected_live_version,
            hypergraph_uid,
        )
        state = models.read_model_states(self._database)[self._model_name]
        if should_promote and state.is_pinned:
            reasons.append("A rollback holds.")
        return Publication(self._model_name, version, state.live_version, reasons, warnings)

    def _check_manifest(self, manifest: Manifest) -> tuple[str | None, list[str]]:
        """Return the reason to block the version of `manifest`, if any, and its warnings."""
        failure = find_significance_failure(manifest)
        # The live version may have changed during training.
        state = models.read_model_states(self._database).get(self._model_name)
        if not (state and state.live_version):
            return failure, []
        live_manifest = models.read_manifest(self._database, state.get_version())
        if task_change := find_task_change(manifest, live_manifest, state.live_version):
            return " ".join(filter(None, (failure, task_change))), []
        warnings = [
            f"Unlike version {state.live_version}, it {loss}."
            for loss in list_lost_capabilities(manifest, live_manifest)
        ]
        if not is_comparable(manifest, live_manifest):
            warnings.append(
                f"Its metrics were not compared with those of version {state.live_version}, "
                "which was measured with other split options or negatives, or without times."
            )
        return failure or find_regression(manifest, live_manifest, state.live_version), warnings

    def _compare_on_holdout(
        self, bundle: Bundle, holdout: Holdout, live_version: int
    ) -> tuple[bool, str]:
        """Return whether `bundle` outperforms `live_version` on `holdout`, and the explanation.

        Also records the comparison in the manifest of `bundle`.
        """
        if not holdout.example_count:
            return False, _format_small_holdout_reason(live_version)
        candidate_metric = holdout.compute_metric(start_predictor(bundle, Device.CPU))
        assert bundle.manifest.metrics
        bundle.manifest.metrics.comparison = Comparison(
            version=live_version,
            live=self._live_metric,
            new=candidate_metric,
            examples=holdout.example_count,
        )
        explanation = (
            f"On {holdout.example_count:,} examples that neither learned from, its "
            f"{holdout.metric_name} is {100 * candidate_metric:.1f}, and version {live_version}'s "
            f"is {100 * self._live_metric:.1f}."
        )
        return candidate_metric > self._live_metric, explanation


def _format_small_holdout_reason(live_version: int) -> str:
    return (
        f"Too few examples to compare on: under {MIN_HOLDOUT_SIZE}, test labels aside, are new to "
        f"the live version {live_version}."
    )
