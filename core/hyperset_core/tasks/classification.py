"""What the tasks whose output is a probability for each class have in common."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from hyperset_core.data.ragged import Floats
from hyperset_core.errors import InputError
from hyperset_core.tasks.base import AblationEffects, ExplainedOutput, NodeTask

LOG_ODDS_TOLERANCE = 1e-4
MIN_PROBABILITY = 1e-30
MAX_INVERTIBLE_PROBABILITY = 1 - 1e-6  # above this, the logit of a float32 is imprecise


def compute_entropies(probabilities: Floats) -> Floats:
    """Return the sum of `-p log p` over each row of `probabilities`."""
    return -(probabilities * np.log(probabilities.clip(MIN_PROBABILITY))).sum(1)


class ClassificationTask(NodeTask):
    output_name = "probabilities"

    @property
    def probability_columns(self) -> dict[str, type]:
        return {f"probability_{name}": float for name in self.classes}

    def get_confidence(self, prediction: Mapping[str, Any]) -> float:
        return max(prediction["probabilities"].values())

    @abstractmethod
    def _compute_complements(self, probabilities: Floats, column: int) -> Floats:
        """Return, for each row of `probabilities`, the probability of not having `column`."""

    def select_explained_output(self, output: Floats, label: str | None) -> ExplainedOutput:
        column = int(output.argmax()) if label is None else self.class_indices.get(label)
        if column is None:
            raise InputError(
                f"label: The model's labels are: {', '.join(self.classes):.300}. Not {label!r:.50}."
            )
        return ExplainedOutput(column, float(output[column]), self.classes[column])

    def compute_effects(self, outputs: Floats, explained: ExplainedOutput) -> AblationEffects:
        from scipy import special  # deferred, as importing data does not need it

        column, reported, _ = explained
        # An ablation that has no usable input left gets the class priors.
        probabilities = np.where(np.isnan(outputs), self._arrays["class_shares"], outputs)
        probabilities = probabilities.clip(MIN_PROBABILITY)
        complements = self._compute_complements(probabilities, column)
        log_odds = np.log(probabilities[:, column] / complements)
        is_invertible = 0 < reported <= MAX_INVERTIBLE_PROBABILITY
        reported_log_odds = special.logit(reported) if is_invertible else log_odds[0]
        log_odds_effects = log_odds[0] - log_odds[1:]
        ablated_probabilities = special.expit(reported_log_odds - log_odds_effects)
        effects = special.expit(reported_log_odds) - ablated_probabilities
        return AblationEffects(effects, log_odds_effects, LOG_ODDS_TOLERANCE)

    def summarize_outputs(self, outputs: Floats) -> str | None:
        if np.isnan(outputs).all():
            return None
        return self.classes[np.nansum(outputs, 0).argmax()]
