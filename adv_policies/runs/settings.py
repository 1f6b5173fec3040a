"""Checks a function's arguments against its annotations, whether they come from Python or as text."""

import fractions
import functools
import inspect
import reprlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Annotated, Any, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError, create_model

from adv_policies.runs.errors import UserError, unknown


def _number(value: object) -> object:
    """Refuses a bool, which pydantic would read as 1, and parses text such as 2e6, which it would refuse as an int."""
    if isinstance(value, bool):
        raise ValueError("Input should be a number")
    if isinstance(value, str) and "e" in value.lower():
        with suppress(ValueError):
            return float(value)
    return value


def _fraction(value: object) -> object:
    """Returns the number for a fraction such as 8/255, and any other value unchanged."""
    with suppress(ValueError, ZeroDivisionError):
        return float(fractions.Fraction(value)) if isinstance(value, str) and "/" in value else value
    return value


def split_commas(value: object) -> object:
    if isinstance(value, str | int | float):
        return [part.strip() for part in str(value).strip("[]()").split(",")]
    return value


Numeric = BeforeValidator(_number)
Count = Annotated[int, Field(ge=1), Numeric]
Episodes = Annotated[int, Field(ge=1, le=10**7), Numeric]
Real = Annotated[float, Field(allow_inf_nan=False), Numeric]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), Numeric]
Fraction = Annotated[float, Field(ge=0, le=1), Numeric]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False), Numeric]
Ratio = BeforeValidator(_fraction)
Distance = Annotated[Positive, Ratio]
Seed = Annotated[int, Field(ge=0, lt=2**32), Numeric]
CommaSeparated = BeforeValidator(split_commas)


def validate[M: BaseModel](model: type[M], given: Mapping[str, Any], prefix: str = "") -> M:
    """Returns `given` as a `model`, or raises a `UserError` that names the first thing that is wrong."""
    for key in given:
        if key not in model.model_fields:
            raise unknown("key", f"{prefix}{key}", [prefix + name for name in model.model_fields])
    try:
        return model.model_validate(given)
    except ValidationError as error:
        problem = error.errors()[0]
        reason = problem["msg"].removeprefix("Value error, ")
        if not problem["loc"]:
            raise UserError(reason) from None
        key = f"{prefix}{problem['loc'][0]}"
        if problem["type"] == "missing":
            raise UserError(f"The key {key!r} is required.") from None
        reason = f"Give each of its entries as {key}.NAME=VALUE" if problem["type"] == "dict_type" else reason
        raise UserError(f"{key} cannot be {reprlib.repr(problem['input'])}. {reason}.") from None


def validate_keys(kind: type, given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the values converted to the types that a `TypedDict` of keys declares, or raises `ValueError`."""
    return dict(TypeAdapter(kind).validate_python(given))


def typed_arguments(function: Callable[..., object], given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the arguments for `function`: those given, converted to their types, and the defaults of the rest.

    A key that the function takes through `**keys: Unpack[Keys]` is included only if it is given.
    """
    model, required = _signature_model(function)
    return {key: value for key, value in validate(model, given) if key in required or value is not None}


@functools.cache
def _signature_model(function: Callable[..., object]) -> tuple[type[BaseModel], set[str]]:
    """Returns a pydantic model of the function's arguments, and the names of its explicit parameters."""
    fields: dict[str, Any] = {}
    optional: dict[str, Any] = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            keys = get_args(parameter.annotation)[0].__annotations__
            optional = {key: (kind | None, None) for key, kind in keys.items()}
        else:
            fields[name] = parameter.annotation, ... if parameter.default is parameter.empty else parameter.default
    model = create_model(function.__name__, __config__=ConfigDict(arbitrary_types_allowed=True), **fields, **optional)
    return model, set(fields)


def checked[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Decorates a command's function so that its arguments are validated and converted before each call."""
    signature = inspect.signature(function)
    names = [name for name, parameter in signature.parameters.items() if parameter.kind is not parameter.VAR_KEYWORD]

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        by_position = dict(zip(names, args, strict=False))
        signature.bind_partial(*args, **{key: kwargs[key] for key in kwargs if key in names})
        call: Callable[..., R] = function
        try:
            return call(**typed_arguments(function, by_position | kwargs))
        except SystemExit as error:  # It would end the caller's program as if the work were done.
            raise RuntimeError(f"The game, policy or model called sys.exit({error.code!r}).") from error

    return wrapper
