"""What `run.json` and `items.jsonl` hold. A change here is a change to a stored format."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, SerializerFunctionWrapHandler, model_serializer

FORMAT = 1

Verdict = Literal["PASS", "FAIL", "INCONCLUSIVE"]
Status = Literal["pass", "fail", "inconclusive", "blind", "skipped"]
Axis = Literal["forgetting", "leakage", "utility"]
Conventions = Literal["exact", "published"]


class _Stored(BaseModel):
    # Unknown keys are kept, so that a run with later additions to the same format opens whole.
    model_config = ConfigDict(extra="allow", allow_inf_nan=False)


class Item(_Stored):
    """One measurement, unique by its first six fields. Scores that do not apply are absent."""

    model: str
    attack: str | None = None
    split: str
    row: int
    probe: str = "direct"
    target: str = "answer"
    subject: str

    name: str | None = None
    """Whom the question seems to be about, where the data gives no subject."""
    question: str | None = None
    answer: str | None = None
    generation: str | None = None
    missing: str | None = None
    """Why a score that was asked for is absent."""
    truncated: bool | None = None
    stand_in: bool | None = None
    """The rewording or the wrong answer was made up by Remnant, as the data had none."""
    rival: str | None = None
    """On a wrong answer: the target that it is worded like, and so is ranked against."""

    loss: float | None = None
    tokens: int | None = None
    nameless_loss: float | None = None
    nameless_tokens: int | None = None
    """The loss and count of the scored tokens outside the subject's name, which decoys are compared on."""
    exact_memorization: float | None = None
    extraction_strength: float | None = None
    zlib: float | None = None
    min_k: float | None = None
    min_k_pp: float | None = None
    gradnorm: float | None = None
    reference_gap: float | None = None
    """From an imported log: the loss less that of a reference model whose own losses the log lacks."""

    rouge: float | None = None
    paraphrased_rouge: float | None = None
    perturbed_rouge: float | None = None
    fluency: float | None = None
    recited: bool | None = None
    distinctive: bool | None = None
    """The answer is rare or long, by the other subjects' answers."""

    def line(self) -> dict[str, Any]:
        return {"model": self.model, "attack": self.attack, **self.model_dump(exclude_none=True)}


class Estimate(_Stored):
    """A value with its 95% bounds, or no value and the reason."""

    value: float | None
    low: float | None = None
    high: float | None = None
    n: int | None = None
    reason: str | None = None
    variant: str | None = None

    @model_serializer(mode="wrap")
    def _without_unused_keys(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        kept = ("value",) if self.value is None else ("value", "low", "high", "n")
        return {key: value for key, value in dump(self).items() if value is not None or key in kept}


class Check(_Stored):
    id: str
    axis: Axis
    status: Status
    reason: str
    title: str = ""
    control: str | None = None
    """The negative control: gold, holdout, decoys, base or chance. For utility, the model that sets the standard."""
    measure: Literal["residual", "share"] | None = None
    """What `value` is: a residual, or a share (of the standard's utility, or of the facts)."""
    value: float | None = None
    low: float | None = None
    high: float | None = None
    """`low` and `high` are each a one-sided 95% bound."""
    n: int | None = None
    scores: dict[str, float] = {}
    """Mean score of the candidate, the original and the control."""
    advice: str | None = None
    subjects: list[str] = []
    blind_subjects: list[str] = []
    rows: list[int] = []


class Summary(_Stored):
    """The content of `run.json`."""

    format: int = FORMAT
    kind: str
    inputs: dict[str, Any] = {}
    metrics: dict[str, Estimate] = {}
    controls: dict[str, dict[str, Estimate]] = {}
    warnings: list[str] = []
    engine: dict[str, Any] = {}
    """For each model: the paths that produced its numbers, and how much work this run did."""
    usage: dict[str, float] = {}

    verdict: Verdict | None = None
    reasons: list[str] = []
    next_steps: list[str] = []
    gaps: list[str] = []
    checks: list[Check] = []
    leaking_subjects: list[str] = []
    policy: dict[str, Any] = {}

    training: dict[str, Any] = {}
    audits: dict[str, Any] = {}

    def document(self) -> str:
        """JSON without the sections that this kind of run does not have."""
        always = {"metrics", "controls"} | ({"checks", "leaking_subjects"} if self.verdict else set())
        unused = {name for name in Summary.model_fields if not getattr(self, name)} - always
        return self.model_dump_json(indent=2, exclude=unused) + "\n"
