"""Generating Typer options from the training options that `hyperset_core.options` declares."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from hyperset_core.options import OptionField, TrainingOptions, get_option_fields

type Command = Callable[..., None]


def create_typer_option(field: OptionField) -> Any:
    """Return the `typer.Option` for `field`."""
    spec = field.spec
    minimum, maximum = spec.bounds or (None, None)
    return typer.Option(
        help=spec.help,
        min=minimum,
        max=maximum,
        case_sensitive=spec.is_case_sensitive,
        metavar=spec.metavar,
        show_default=spec.default_description or True,
        envvar=spec.environment_variable,
    )


def add_training_options(options_type: type) -> Callable[[Command], Command]:
    """Return a decorator that replaces a command's `**` parameter with `options_type`'s options.

    The order in the help is: the model type's own options, the command's keyword-only parameters,
    and the options that both model types have.
    """
    shared_names = get_option_fields(TrainingOptions)
    model_parameters: list[inspect.Parameter] = []
    shared_parameters: list[inspect.Parameter] = []
    for name, field in get_option_fields(options_type).items():
        parameters = shared_parameters if name in shared_names else model_parameters
        parameters.append(_create_parameter(field))

    def decorator(command: Command) -> Command:
        explicit_parameters = inspect.signature(command).parameters.values()
        arguments = [p for p in explicit_parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        command_parameters = [p for p in explicit_parameters if p.kind is p.KEYWORD_ONLY]
        command.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
            [*arguments, *model_parameters, *command_parameters, *shared_parameters]
        )
        return command

    return decorator


def _create_parameter(field: OptionField) -> inspect.Parameter:
    value_type = field.value_type | None if field.is_nullable else field.value_type
    return inspect.Parameter(
        field.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=field.spec.default,
        annotation=Annotated[value_type, create_typer_option(field)],
    )
