"""Lets commands share a group of options, declared once as the fields of a dataclass."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import wraps
from inspect import Parameter, Signature, signature


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Return a wrapper of `command` whose signature has each dataclass parameter replaced by its fields.

    Typer derives a command's options from its signature, and has no option groups. The wrapper receives the
    fields' values from typer, and passes `command` an instance of the dataclass.
    """
    group_types: dict[str, type] = {}
    parameters: list[Parameter] = []
    for name, parameter in signature(command).parameters.items():
        if isinstance(parameter.annotation, type) and is_dataclass(parameter.annotation):
            group_types[name] = parameter.annotation
            parameters += [
                Parameter(field.name, Parameter.KEYWORD_ONLY, default=field.default, annotation=field.type)
                for field in fields(parameter.annotation)
            ]
        else:
            parameters.append(parameter.replace(kind=Parameter.KEYWORD_ONLY))

    @wraps(command)
    def invoke_command(**arguments: object) -> None:
        groups = {
            name: group_type(**{field.name: arguments.pop(field.name) for field in fields(group_type)})
            for name, group_type in group_types.items()
        }
        command(**groups, **arguments)

    vars(invoke_command)["__signature__"] = Signature(parameters)
    return invoke_command
