"""Settings that declare how they behave in a pack."""

from collections.abc import Callable, Collection, Mapping
from functools import reduce
from typing import Any, Self, get_args

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PrivateAttr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from trainers.config.spelling import spelling_advice

SECTIONS = ("benchmark", "model", "method", "train")
DEFAULT_NAMES = {"model": "mlp", "method": "naive"}
_MOST_LISTED = 100


class OptionError(ValueError):
    """An invalid setting. `key` is its dotted name in the spec, where the section may be left blank."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(problem)
        self.key = key


def option(
    default: Any,
    description: str,
    *,
    per_run: bool = False,
    first_task: bool = True,
    next_task: bool = False,
    needs: str | None = None,
    search: str | None = None,
    null: str | None = None,
    **limits: Any,
) -> Any:
    """Declares a setting. A `default` of `...` makes it required.

    Args:
        per_run: The runs of a pack may differ in this option, and the code gets it as a tensor [runs].
            Otherwise runs that differ in it go into separate packs. Leave this false for an option that
            fixes a shape or a number of steps.
        first_task: Whether it has any effect on how the first task is learned.
        next_task: The option only changes what is kept of a task, so its effect shows from the next task on.
        needs: Another option of the section. If that option is false or 0, this one has no effect.
        search: The range that `tune: true` searches, written as an axis of a spec.
        null: A word that a spec may write for None, such as `all`.
        limits: pydantic's constraints, such as `ge=0`.
    """
    traits: dict[str, Any] = {"per_run": per_run, "first_task": first_task, "search": search, "null": null}
    traits |= {"next_task": next_task, "needs": needs}
    return Field(default, description=description, json_schema_extra=traits, **limits)


class Options(BaseModel):
    """A section of the spec. A setting that is given as `{per_task: [...]}` holds the first task's value."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, validate_default=True)
    _per_task: dict[str, list[Any]] = PrivateAttr(default={})

    @model_validator(mode="wrap")
    @classmethod
    def _values_per_task(cls, given: Any, validate: Callable[[Any], Self]) -> Self:
        entries = given.items() if isinstance(given, dict) else ()
        lists = {
            key: value["per_task"] for key, value in entries if is_per_task(value) and key in cls.model_fields
        }
        if not lists:
            return validate(given)
        for key, values in lists.items():
            if not cls.trait(key, "per_run"):
                problem = (
                    "cannot take a value per task, as only per-run options can, such as a rate or a strength"
                )
                raise OptionError(f".{key}", problem)
            if not isinstance(values, list) or not values:
                raise OptionError(f".{key}", "`per_task` takes a list of values, as in {per_task: [1, 2, 5]}")
        checked = {
            key: [getattr(validate(given | _at_task(lists, task)), key) for task in range(len(values))]
            for key, values in lists.items()
        }
        options = validate(given | _at_task(lists, 0))
        options._per_task = checked
        return options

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
        """Returns a trait that `option` declared for a setting, or None for an ordinary pydantic field."""
        traits = cls.model_fields[key].json_schema_extra if key in cls.model_fields else None
        return traits.get(name) if isinstance(traits, dict) else None

    def idle_options(self, benchmark: Any, train: Any, info: Any) -> dict[str, str]:
        """Returns the options that do nothing with these sections and this data, each with the reason."""
        return {}

    @property
    def values_per_task(self) -> dict[str, list[Any]]:
        return self._per_task

    def at_task(self, task: int) -> Self:
        """Returns the settings that apply in a task."""
        options = self.model_copy(update=_at_task(self._per_task, task))
        options._per_task = {}
        return options

    def written(self) -> dict[str, Any]:
        """Returns every setting, as a spec would give it."""
        return self.model_dump() | {key: {"per_task": values} for key, values in self._per_task.items()}

    def shared(self) -> dict[str, Any]:
        """Returns the settings that all runs of a pack must agree on."""
        return {key: value for key, value in self.model_dump().items() if not self.trait(key, "per_run")}


def is_per_task(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {"per_task"}


def _at_task(lists: dict[str, list[Any]], task: int) -> dict[str, Any]:
    """Returns each list's value for a task. Tasks past the end of a list get its last value."""
    return {key: values[min(task, len(values) - 1)] for key, values in lists.items()}


def unknown(what: str, name: object, known: Collection[str]) -> str:
    """Returns the message for an unknown name: the name that it misspells, or else the known names."""
    names = list(dict.fromkeys(known))
    listed = ", ".join(names[:_MOST_LISTED])
    if len(names) > _MOST_LISTED:
        listed += f", and {len(names) - _MOST_LISTED:,} more"
    advice = spelling_advice(name, names) or (f"Use one of: {listed}" if names else "Remove it")
    return f"unknown {what} `{name}`. {advice}"


def nested(params: Mapping[str, Any]) -> dict[str, Any]:
    """Returns settings with dotted keys as nested sections."""
    sections: dict[str, Any] = {}
    for dotted, value in params.items():
        *path, key = dotted.split(".")
        reduce(lambda section, name: section.setdefault(name, {}), path, sections)[key] = value
    return sections
