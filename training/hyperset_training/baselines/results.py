"""The results of a model comparison."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from hyperset_core.errors import InputError, Option
from hyperset_training.run import CurvePoint


@dataclass
class ComparisonResult:
    """One model under one condition (a protocol or a split), with an entry per seed and fold."""

    model: str
    condition: str
    figures: list[float] = field(default_factory=list)  # of the headline metric
    seconds: list[float] = field(default_factory=list)
    curves: list[list[CurvePoint]] = field(default_factory=list)


class ComparisonResults(dict[tuple[str, str], ComparisonResult]):
    """Results keyed by (model, condition)."""

    def add_measurement(
        self, model: str, condition: str, metric: float, seconds: float, curve: list[CurvePoint]
    ) -> None:
        """Append one fit's `metric`, duration and learning curve for `model` and `condition`."""
        result = self.setdefault((model, condition), ComparisonResult(model, condition))
        result.figures.append(metric)
        result.seconds.append(seconds)
        result.curves.append(curve)


def check_model_names(requested_names: Iterable[str], valid_names: Collection[str]) -> None:
    """Raise `InputError` for the first of `requested_names` that is not in `valid_names`."""
    for name in requested_names:
        if name not in valid_names:
            raise InputError(
                t"{Option('models')}: {name!r} is not one of: {', '.join(valid_names)}."
            )
