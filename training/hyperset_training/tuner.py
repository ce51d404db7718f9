"""Hyperparameter search with Optuna. The objective sees validation data only."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from operator import attrgetter
from time import monotonic
from typing import Any

from hyperset_core.bundle.manifest import TuningResult
from hyperset_training import distributed
from hyperset_training.run import TrainingRun


@dataclass(frozen=True)
class SearchRange:
    """A hyperparameter's inclusive range. It is searched over integers if `low` is an `int`."""

    low: float
    high: float
    log: bool = False


def tune_config[Config](
    config: Config,
    space: Mapping[str, SearchRange],
    objective: Callable[[Config, TrainingRun], float],
    minutes: float,
    run: TrainingRun,
) -> tuple[Config, TuningResult]:
    """Return the config that maximizes `objective`, and a summary of the search.

    The keys of `space` are dotted field paths in the dataclass `config`. The first trial is
    `config` itself. No further trial starts if one of the mean duration would exceed `minutes`.
    """
    import optuna
    from optuna.distributions import FloatDistribution, IntDistribution

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    defaults: dict[str, Any] = {path: attrgetter(path)(config) for path in space}
    distributions = {}
    for path, search_range in space.items():
        distribution_type: Any = (
            IntDistribution if isinstance(search_range.low, int) else FloatDistribution
        )
        low = min(search_range.low, defaults[path])
        high = max(search_range.high, defaults[path])
        distributions[path] = distribution_type(low, high, log=search_range.log)
    sampler = optuna.samplers.TPESampler(n_startup_trials=4, seed=run.seed)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.enqueue_trial(defaults)

    timeout_seconds = 60 * minutes
    start_time = monotonic()
    trial_count = 0
    task = run.progress.add_task("Tuning", total=timeout_seconds)
    while True:
        trial = study.ask(distributions)
        trial_count += 1
        score = objective(_replace_fields(config, trial.params), run.with_seed(run.seed))
        study.tell(trial, distributed.broadcast_value(score))
        run.progress.update(task, completed=monotonic() - start_time)
        projected_seconds = (monotonic() - start_time) * (1 + 1 / trial_count)
        if distributed.broadcast_value(projected_seconds >= timeout_seconds):
            break
    run.progress.update(task, completed=timeout_seconds)

    overrides = study.best_params if study.best_trial.number > 0 else {}
    default_score = study.trials[0].values[0]
    result = TuningResult(
        trials=trial_count, usual=default_score, best=study.best_value, changed=overrides
    )
    return _replace_fields(config, overrides), result


def _replace_fields(config: Any, values_by_path: Mapping[str, Any]) -> Any:
    """Return a copy of the dataclass `config`, with the fields at the dotted paths replaced."""
    for path, value in values_by_path.items():
        field_name, _, nested_path = path.partition(".")
        if nested_path:
            value = _replace_fields(getattr(config, field_name), {nested_path: value})
        config = replace(config, **{field_name: value})
    return config
