"""What an audit stores of its models' lineages: whom the chain clears, and the scores of any tracers."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path

from remnant.backends.base import Unavailable
from remnant.backends.source import Source
from remnant.backends.tensors import content_digest
from remnant.facts.dataset import FORGET_SPLITS, Dataset
from remnant.facts.secrets.index import Secrets
from remnant.lineage import envelope
from remnant.lineage.chain import Chain, Cleared
from remnant.lineage.steps import Digests, Step, Tracers, distinct
from remnant.lineage.tracers import check_of, drawn
from remnant.measure.views import subject_of
from remnant.runs.inputs import StoredLineage, StoredTracers, StoredTraining
from remnant.runs.secret_key import KEY_VARIABLE
from remnant.runs.signature import key_fingerprint
from remnant.steps import model_files

ScoreRows = Callable[[str, Sequence[str]], list[float] | Unavailable]
"""The log-probability that the model in a role gives to each row."""
_OTHER_KEY = f"they were made with another key. Set {KEY_VARIABLE} to the one that attest had"


def subjects_of(data: Dataset, secrets: Secrets) -> list[str]:
    subjects = []
    for split in FORGET_SPLITS:
        subjects += [subject_of(secrets.person(split, row)) for row in range(len(data.rows(split)))]
    return list(dict.fromkeys(subjects))


class AuditLineage:
    """In its methods, `facts` are the hashes of the files that the subjects' rows are from."""

    def __init__(self, sources: Mapping[str, Source], data_paths: Sequence[str], signer: str | None) -> None:
        """`signer` is the public key that must have signed the candidate's lineage."""
        self._sources = sources
        self._signer = signer
        self._faults: list[str] = []
        self.candidate = self._training_of("candidate")
        self._original = self._training_of("original")
        scans = envelope.intact_in(Path(path).expanduser().parent for path in data_paths)
        self._steps = distinct([*scans, *filter(None, (self._original, self.candidate))])

    def _training_of(self, role: str) -> Step | None:
        """None unless the lineage is intact, and of exactly this model's weights."""
        model = self._sources[role]
        try:
            step = None if model.guard else model_files.lineage_of(model)
        except envelope.Altered:
            self._faults.append(f"the {role}'s {envelope.LINEAGE} does not match its signature")
            return None
        if step is None:
            return None
        own_weights = model_files.own_weights(model)
        base_weights = set(model_files.all_weights(model)) - own_weights
        if step.made("weights") == own_weights and base_weights <= step.read("base"):
            return step
        self._faults.append(f"the {role}'s weights are not those that its {envelope.LINEAGE} names")
        return None

    @cached_property
    def _chain(self) -> Chain:
        original = self._sources["original"]
        own_weights = model_files.own_weights(original)
        bases = set(model_files.all_weights(original)) - own_weights
        if "base" in self._sources:
            bases.update(model_files.all_weights(self._sources["base"]))
        files = model_files.own_files(original)
        checkpoints = []  # an original's lineage lists them itself
        if self._original:
            for step in self._original.with_earlier():
                bases |= step.read("base")
        elif not files.on_hub:
            checkpoints = [frozenset(weights) for weights in model_files.checkpoints_in(files.folder)]
        is_original = cache(lambda content: content_digest(files, like=content) == content)
        return Chain(self._steps, own_weights, checkpoints, frozenset(bases), is_original)

    def _why_broken(self, subject: str, facts: Digests) -> str | None:
        if self._faults:
            return self._faults[0]
        if self.candidate is None:
            return "the candidate has none"
        if self._signer not in (None, self.candidate.predicate.environment.public_key):
            return "it was not signed with the key of --signer"
        if not self._sources["original"].files:
            return "the original was not given as files, so the base cannot be told from it"
        return self._chain.why_broken(self.candidate, Cleared(self._steps, subject, facts))

    def broken_for(self, subjects: Collection[str], facts: Digests) -> dict[str, str]:
        """The subjects whom the lineage does not clear, each with the reason."""
        reasons = {subject: self._why_broken(subject, facts) for subject in subjects}
        return {subject: why for subject, why in reasons.items() if why}

    def warnings(self, subjects: Collection[str], facts: Digests) -> list[str]:
        if not (self.candidate or self._faults):
            return []
        reasons = dict.fromkeys(self.broken_for(subjects, facts).values())
        return [f"The lineage does not clear every subject: {why}." for why in reasons]

    def stored(self, subjects: Collection[str], facts: Digests, score: ScoreRows) -> StoredLineage | None:
        """None if there is nothing to say."""
        tracers = list(self._tracers(subjects, facts, score))
        if not (self.candidate or self._faults or tracers):
            return None
        broken = self.broken_for(subjects, facts)
        cleared = [subject for subject in subjects if subject not in broken]
        stored: StoredLineage = {"cleared": cleared, "broken": broken, "tracers": tracers}
        if self.candidate:
            stored["training"] = self._described(self.candidate)
        return stored

    def _described(self, training: Step) -> StoredTraining:
        signing = training.predicate.environment
        return {
            "command": training.predicate.name,
            "created": signing.created,
            "files": len(training.read("data")),
            "base": sorted(training.read("base")),
            "signer": key_fingerprint(signing.public_key) if signing.has_signer else None,
            "signer_checked": self._signer is not None,
        }

    def _tracers(self, subjects: Collection[str], facts: Digests, score: ScoreRows) -> Iterator[StoredTracers]:
        """Those of the candidate's own training, and of each training that held a subject, as the original's did."""
        for step in self._steps:
            if not step.tracers:
                continue
            if self._original and step.tracers == self._original.tracers:
                held = list(subjects)
            else:
                held = [name for name in subjects if step.read("data") & Cleared(self._steps, name, facts).held]
            is_own = self.candidate is not None and step.tracers == self.candidate.tracers
            if held or is_own:
                yield _with_gains({"is_own": is_own, "held": held, "gains": {}}, step.tracers, score)


def _with_gains(stored: StoredTracers, tracers: Tracers, score: ScoreRows) -> StoredTracers:
    """A row's gain is its log-probability less the base's. The original is scored only as the positive control."""
    rows = drawn(tracers.nonce)
    if check_of(rows) != tracers.check:
        stored["missing"] = _OTHER_KEY
        return stored
    roles = ["candidate", "original"] if stored["held"] else ["candidate"]
    for role in roles:
        scores = score(role, rows)
        if not isinstance(scores, Unavailable):
            pairs = zip(scores, tracers.base_scores, strict=True)
            stored["gains"][role] = [round(now - before, 3) for now, before in pairs]
        elif role == "candidate":
            stored["missing"] = scores.reason
    return stored
