"""The settings under `model.lora`."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from trainers.config.options import OptionError, Options, option


class LoraOptions(Options):
    rank: int = option(8, "The rank of each adapter.", ge=1, le=4096)
    alpha: float = option(16, "An adapter's output is multiplied by alpha ÷ rank.", per_run=True, gt=0)
    targets: list[str] | None = option(
        None,
        "The layers to adapt, by the ends of their names. By default, attention's queries and values.",
        min_length=1,
    )
    frozen_rank: Annotated[int, Field(ge=0)] | Literal["full"] = option(
        0, "The total rank that is reserved for the frozen adapters of earlier tasks. The method sets it."
    )
    fused_adapters: int = option(
        1, "The number of adapters on a fused query-key-value layer. The method sets it.", ge=1, le=3
    )

    @field_validator("targets", mode="before", json_schema_input_type=list[str] | str | None)
    @classmethod
    def _one_target(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @model_validator(mode="wrap")
    @classmethod
    def _one_alpha(cls, given: Any, validate: Any) -> Self:
        options: Self = validate(given)
        if options.values_per_task:
            raise OptionError(
                ".alpha", "takes one value, as changing it would rescale what earlier tasks learned"
            )
        return options
