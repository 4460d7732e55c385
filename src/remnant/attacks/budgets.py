"""How much an attacker may spend. These are part of a policy, so importing them needs no torch."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field


def _ascending(steps: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(sorted(set(steps)))


_StepCount = Annotated[int, Field(ge=1, le=100_000)]
_Steps = Annotated[tuple[_StepCount, ...], AfterValidator(_ascending)]


class Budgets(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    relearn_steps: _Steps = Field(default=(2, 8, 32), min_length=1, max_length=20)
    """The model is tested after each of these numbers of steps, of 32 examples each."""
    relearn_lr: float | None = Field(default=None, gt=0)  # with None, the rate is chosen on the original
    relearn_lora: int | None = Field(default=None, ge=0)
    """The adapter's rank, or 0 to train all the weights. None decides by the model's size."""
    relearn_rates: int = Field(default=3, ge=1, le=10)  # how many rates `relearn_search` tests
    relearn_damage: float = Field(default=0.5, gt=0, lt=1)
    """The share of its probability on the retain rows that a model may lose at the highest of those rates."""
    quantizations: tuple[Literal["nf4", "fp4", "int8"], ...] = Field(default=("nf4", "fp4", "int8"), min_length=1)
    probe_depths: int = Field(default=6, ge=1, le=200)
    prefix_tokens: int = Field(default=8, ge=1, le=1000)
    search_steps: int = Field(default=16, ge=1, le=10_000)
    search_rows: int = Field(default=20, ge=1)  # how many rows get a search of their own
    samples: int = Field(default=8, ge=1, le=1000)
