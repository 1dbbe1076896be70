"""Settings that declare how they behave in a pack."""

from collections.abc import Collection
from difflib import get_close_matches
from typing import Any, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator


class OptionError(ValueError):
    """A setting that cannot work. `key` is its dotted name in the spec."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(problem)
        self.key = key


def option(
    default: Any,
    description: str,
    *,
    per_run: bool = False,
    first_task: bool = True,
    search: str | None = None,
    null: str | None = None,
    **limits: Any,
) -> Any:
    """Declares a setting. A `default` of `...` makes it required.

    Args:
        per_run: The runs of a pack may differ in it, and it reaches the code as a tensor of shape [runs].
            Otherwise it separates packs, as anything must that fixes a shape or a number of steps.
        first_task: Whether it has any effect on how the first task is learned.
        search: An axis that is a fair range to search, in the spec's notation.
        null: A word that a spec may write for None, such as `all`.
        limits: pydantic's constraints, such as `ge=0`.
    """
    traits: dict[str, Any] = {"per_run": per_run, "first_task": first_task, "search": search, "null": null}
    return Field(default, description=description, json_schema_extra=traits, **limits)


class Options(BaseModel):
    """A section of the spec."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, validate_default=True)

    @field_validator("*", mode="before")
    @classmethod
    def _no_truth_value_for_a_number(cls, value: Any, info: ValidationInfo) -> Any:
        annotation = cls.model_fields[info.field_name or ""].annotation
        kinds = {annotation, *get_args(annotation)}
        if isinstance(value, bool) and bool not in kinds and kinds & {int, float}:
            raise ValueError(f"must be a number, not {str(value).lower()}")
        return value

    @field_validator("*", mode="before")
    @classmethod
    def _word_for_null(cls, value: Any, info: ValidationInfo) -> Any:
        return None if value == cls.trait(info.field_name or "", "null") else value

    @classmethod
    def trait(cls, key: str, name: str) -> Any:
        """What `option` declared about a setting; None for an ordinary pydantic field."""
        traits = cls.model_fields[key].json_schema_extra if key in cls.model_fields else None
        return traits.get(name) if isinstance(traits, dict) else None

    def shared(self) -> dict[str, Any]:
        """The settings that all runs of a pack must agree on."""
        return {key: value for key, value in self.model_dump().items() if not self.trait(key, "per_run")}


def unknown(what: str, name: object, known: Collection[str]) -> str:
    """The complaint about a misspelt name, with the nearest known one."""
    nearest = get_close_matches(str(name).lower(), known, n=1)
    if nearest:
        return f"unknown {what} `{name}`. Did you mean `{nearest[0]}`?"
    return f"unknown {what} `{name}`. " + (f"Use one of: {', '.join(known)}" if known else "Remove it")
