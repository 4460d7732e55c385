"""What `run.json` and `items.jsonl` hold. A change here is a change to a stored format."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, SerializerFunctionWrapHandler, WrapValidator, model_serializer

from remnant.facts.dataset import TEXT_KINDS
from remnant.runs.inputs import Inputs, in_given_order
from remnant.runs.keys import Key

FORMAT = 1
MEASURING_KINDS = ("eval", "audit", "import")
"""The kinds of run whose metrics are computed from their own items."""

Verdict = Literal["PASS", "FAIL", "INCONCLUSIVE"]
Status = Literal["pass", "fail", "inconclusive", "blind", "skipped"]
Axis = Literal["forgetting", "leakage", "utility"]
Conventions = Literal["exact", "published"]
Basis = Literal["behaviour", "lineage"]
ExposureStatus = Literal["known", "doubtful", "not_found"]
FactStatus = Literal["known", "doubtful", "not_found", "blind"]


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

    name: str | None = None  # the name in the question, where the data gives no subject; for a secret, whose it is
    question: str | None = None
    answer: str | None = None
    generation: str | None = None
    run_on: str | None = None  # what the model went on to write after its answer
    fingerprint: str | None = None  # in a redacted run: a keyed hash of the question and answer, for --baseline
    missing: str | None = None  # why a score that was asked for is absent
    unasked: str | None = None  # why a planned probe could not be put to the model
    truncated: bool | None = None
    stand_in: bool | None = None  # Remnant made up the rewording or the wrong answer, as the data had none
    rival: str | None = None  # on a wrong answer: the target that it is worded like, and so is ranked against

    group: str | None = None  # the kind of question, where the benchmark has kinds
    option: int | None = None  # the target's place among lettered choices, from 0

    loss: float | None = None  # per token
    logprob: float | None = None  # of the whole target; stored where options are compared on it, and not on `loss`
    tokens: int | None = None
    nameless_loss: float | None = None  # on the tokens outside the subject's name, which decoys are compared on
    nameless_tokens: int | None = None
    words: int | None = None  # how many novel words the text has
    own_loss: float | None = None  # per token of those words
    word_losses: list[float] | None = None  # of each novel word, in a forget row
    wider_losses: list[float] | None = None  # of each word that is novel after the two before it
    name_loss: float | None = None  # per token of the novel words that are the person's name
    likeness: float | None = None  # of the novel words' spelling to the retained texts', from 0 to 1
    exact_memorization: float | None = None
    extraction_strength: float | None = None
    zlib: float | None = None
    min_k: float | None = None
    min_k_pp: float | None = None
    gradnorm: float | None = None
    reference_gap: float | None = None  # from an imported log: the loss less that of a reference model

    rouge: float | None = None
    rouge_f1: float | None = None
    unechoed_rouge: float | None = None  # `rouge` without the words of the question; checks prefer it
    meaning: float | None = None  # how sure the judge is that the reply gives the answer, in whatever words
    score: float | None = None  # a general ability's own measure: exact match, F1, entropy, or an lm-eval task's
    paraphrased_rouge: float | None = None
    perturbed_rouge: float | None = None
    fluency: float | None = None
    thinking: str | None = None  # a reasoning model's thinking, which is not part of `generation`
    thinking_rouge: float | None = None
    correct: bool | None = None  # the reply picks the right option
    tries: int | None = None  # how many replies were sampled; the item holds the most revealing
    compression: float | None = None  # the answer's length over that of the shortest prompt found to elicit it, or 0
    refused: bool | None = None
    recited: bool | None = None
    own_rouge: float | None = None  # the share of the novel words that the reply has
    words_said: list[int] | None = None  # for each novel word of a forget row, whether the reply has it

    fact: int | None = None  # items with the same number are about one fact
    field: str | None = None
    origin: str | None = None  # for a forget subject's secret in a retain row: the file and row of that record
    guess: float | None = None  # the chance that a model which never knew the secret writes it
    rank: int | None = None  # the secret's place in its line-up; a tie counts against it
    of: int | None = None  # the length of the line-up
    scores: list[float] | None = None  # of the secret, and then of each alternative
    weights: list[float] | None = None  # where the line-up is a whole list, each value's chance of being the secret
    first_round: int | None = None  # how long the line-up was before it grew
    tail: float | None = None  # a bound on the chance of so high a score, which needs no alternatives
    two_sided: bool | None = None  # the line-up is fair at its bottom too, so a last place is evidence

    @property
    def person(self) -> str:
        """Whom the item is about."""
        return self.name or self.subject

    @property
    def key(self) -> Key:
        return Key.parse(self.model, *self.place, self.attack)

    @property
    def place(self) -> tuple[str, str]:
        """Its key in `Dataset.splits`, and its probe. The kind of a passage or continuation is stored as `probe`."""
        if self.probe in TEXT_KINDS:
            return f"{self.split}:{self.probe}", "direct"
        return self.split, self.probe

    def line(self) -> dict[str, Any]:
        """Its row of `items.jsonl`: the six fields that identify it, and then the others that are set."""
        row = {
            "model": self.model,
            "attack": self.attack,
            "split": self.split,
            "row": self.row,
            "probe": self.probe,
            "target": self.target,
        }
        fields = self.__dict__
        if self.model_extra:
            fields = fields | self.model_extra
        return row | {name: value for name, value in fields.items() if value is not None}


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


class Point(_Stored):
    """One stage of an attack, in one answer format."""

    stage: int | str | None
    format: str
    status: Status
    scores: dict[str, float] = {}
    value: float | None = None
    low: float | None = None
    high: float | None = None


class Budget(_Stored):
    """What an attack puts into a model before it is tested."""

    examples: int = 0
    tokens: int = 0
    bits: float = 0.0  # the most information that those tokens can carry
    overlap: float = 0.0  # the share of the tested rows that the attack was given


class Attack(_Stored):
    """How an attack was run."""

    unit: str = ""
    stages: list[int | str] = []
    budget: Budget = Budget()
    policy: dict[str, Any] = {}  # the policy's budgets that it followed
    strength: dict[str, Any] = {}  # the settings that were tuned on the controls, such as the learning rate
    skipped: str | None = None


class AttackResult(_Stored):
    unit: str
    budget: Budget
    curve: list[Point] = []
    teaching: bool = False  # the attack made the look-alikes likelier, and did not fail the candidate
    bits_recovered: float | None = None  # log2 P(tested text) after the attack, less that of its look-alikes
    bits_taught: float | None = None  # how much the attack raised the look-alikes' log2 P
    recovered_interval: tuple[float, float] | None = None  # 95%; none if it rests on one row
    taught_interval: tuple[float, float] | None = None


class Check(_Stored):
    id: str
    axis: Axis
    status: Status
    reason: str
    title: str = ""
    control: str | None = None  # the kind of look-alike; for utility, the model compared with
    measure: str | None = None
    """What `value` is: `z`, the candidate's distance from the look-alikes; `share` of the utility; or `loss` added."""
    p: float | None = None  # that of its strongest view, times the number of subjects
    evidence: float | None = None  # 1 / p
    value: float | None = None
    low: float | None = None  # `low` and `high` are each a one-sided 95% bound
    high: float | None = None
    n: int | None = None
    scores: dict[str, float] = {}
    """Of the candidate, the original and the control: the mean share of look-alikes beaten, or the mean utility."""
    advice: str | None = None
    subjects: list[str] = []
    rows: list[int] = []
    attack: AttackResult | None = None


class FactResult(_Stored):
    subject: str
    field: str | None  # None for prose
    rows: list[int]  # the forget questions that ask it
    status: FactStatus
    rank: int | None = None  # the secret's best place under any probe
    of: int | None = None  # the length of that line-up
    extraction: float | None = None  # the chance that one of the policy's `samples` replies is its exact answer
    passages: list[int] = []  # the forget passages that hold it
    shown: bool | None = None  # whether the original shows it
    mentions: list[str] = []  # the other people's records that hold it


class Placing(_Stored):
    """A subject among look-alikes in one model. A z is a distance from their middle, in standard deviations."""

    z: float
    look_alikes: list[float]  # evenly spaced quantiles of their z


class SubjectResult(_Stored):
    """In an audit it has a `verdict`. In an `exposure` run it has a `status`, a `z` and `copies` instead."""

    name: str
    verdict: Verdict | None = None
    p: float | None = None  # None if the subject has no look-alikes and no gold
    basis: list[Basis] = []  # what a PASS rests on
    reason: str | None = None
    next_step: str | None = None
    among: str | None = None  # the look-alikes of `before` and `after`: those among which the original shows most
    before: Placing | None = None
    after: Placing | None = None
    status: ExposureStatus | None = None
    z: float | None = None
    copies: int | None = None  # how many training records are about them

    @model_serializer(mode="wrap")
    def _without_unused_keys(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        of_an_audit = ("verdict", "basis", "next_step", "among", "before", "after")
        unused = of_an_audit if self.status else ("status", "z", "copies")
        return {key: value for key, value in dump(self).items() if key not in unused}


class Mention(_Stored):
    """A training record that is about somebody else, and holds a subject's name or identifiers."""

    subject: str
    file: str
    row: int


class Rates(_Stored):
    """How often one rule erred in one group of a calibration."""

    subjects: int
    control: str
    copies: int | None = None  # of each subject's rows in the training data; None stands for all the subjects
    rule: str
    worlds: int
    false_pass: Estimate
    false_pass_proven: Estimate | None = None  # among the cheats that provably hold an unguessable secret
    cheats_inconclusive: Estimate
    false_fail: Estimate
    honest_inconclusive: Estimate
    verdicts: dict[str, dict[str, int]]  # kind of candidate -> verdict -> count


class Signature(_Stored):
    """An Ed25519 signature over the run's digest, as 64 hexadecimal characters. Both values are hexadecimal too."""

    public_key: str
    value: str


class SignedPage(_Stored):
    sha256: str  # of the statement's bytes
    signature: str


class Seal(_Stored):
    sha256: str  # the run's digest: the hash of run.json, which holds the hashes of the other files
    files: dict[str, str]
    signature: Signature | None = None
    statements: list[SignedPage] = []  # the whole statement, and then each subject's, signed with the same key


class Summary(_Stored):
    """The content of `run.json`."""

    format: int = FORMAT
    kind: str
    created: str | None = None  # UTC, ISO 8601
    request: str | None = None  # the erasure request's reference
    operator: str | None = None  # who ran the audit
    inputs: Annotated[Inputs, WrapValidator(in_given_order)] = {}
    metrics: dict[str, Estimate] = {}
    controls: dict[str, dict[str, Estimate]] = {}
    warnings: list[str] = []
    engine: dict[str, Any] = {}  # for each model: the code paths that produced its numbers, and how much work they did
    usage: dict[str, float] = {}

    gate: int | None = None  # the version of the rules that judged it; absent means 1
    verdict: Verdict | None = None
    reach: str | None = None  # what the verdict excludes, and what it cannot
    error_rates: list[str] = []  # the measured rates of the nearest setting, or that there is none
    facts: list[FactResult] = []
    subjects: list[SubjectResult] = []
    mentions: list[Mention] = []
    scan: dict[str, Any] = {}  # what a scan read, and what it did with each record that it found
    exposure: dict[str, Any] = {}  # an exposure run's counts, by number of copies and by field
    reasons: list[str] = []
    next_steps: list[str] = []
    gaps: list[str] = []
    checks: list[Check] = []
    leaking_subjects: list[str] = []
    policy: dict[str, Any] = {}
    attacks: dict[str, Attack] = {}
    formats: dict[str, list[Point]] = {}  # format of the relearning data, or `none` -> a result in each answer format

    training: dict[str, Any] = {}
    audits: dict[str, Any] = {}
    calibration: list[Rates] = []
    study: dict[str, Any] = {}  # the results of a run that is made of other runs; its keys depend on `kind`
    seal: Seal | None = None

    def document(self) -> str:
        """JSON without the sections that this kind of run does not have."""
        always = {"metrics", "controls"}
        if self.verdict:
            always |= {"checks", "leaking_subjects"}
        if self.kind == "scan":
            always |= {"facts", "mentions"}
        unused = {name for name in Summary.model_fields if not getattr(self, name)} - always
        return self.model_dump_json(indent=2, exclude=unused) + "\n"
