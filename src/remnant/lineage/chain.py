"""Following a model's lineage back to its base and its files, for one subject."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from remnant.lineage.steps import Digests, Step, tag_of

_ANOTHER_BASE = "it started from another base than the original did. If that never saw the subject, give it as --base"


class Cleared:
    """What the scans and the filters on record did about one subject."""

    def __init__(self, steps: Sequence[Step], subject: str, facts: Digests) -> None:
        """`facts` are the files that the subject's rows are from."""
        cleanings = [step for step in steps if not step.is_training]
        tag = tag_of(subject) if cleanings else ""  # a tag needs the user's key
        self.held = facts
        """The files that are known to hold the subject."""
        for step in cleanings:
            self.held |= {file.digest.sha256 for file in step.predicate.materials if tag in file.annotations.held}
        removals = [step for step in cleanings if _removes(step, tag, facts)]
        self.clean: Digests = frozenset()
        """The files that the subject was taken out of, and those that later steps made of only such files."""
        before = None
        while self.clean != before:  # the steps are in no order, so one pass may not reach every file
            before = self.clean
            for step in cleanings:
                if step in removals or step.read("data") <= self.clean:
                    self.clean |= step.made("data") - self.held


def _removes(cleaning: Step, tag: str, facts: Digests) -> bool:
    """A step removed the subject if it names their tag, or if it wrote or applied the very files of their facts."""
    if tag in cleaning.predicate.byproducts.removed:
        return True
    return bool(facts) and facts <= cleaning.read("facts") | cleaning.made("facts")


@dataclass(frozen=True)
class Chain:
    steps: Sequence[Step]  # all that is on record: of the candidate, of the original, and of the audit's facts
    original: Digests  # the original's own weights. Those of an adapter's base are not its own
    checkpoints: Sequence[Digests]  # those of the other models in its folder
    bases: Digests  # the weights that the original is known to have started from, if any are
    is_original: Callable[[str], bool]  # whether a hash of a model's numbers is that of the original, saved again

    def why_broken(self, training: Step, subject: Cleared, followed: Sequence[Step] = ()) -> str | None:
        """None if the training leads from a base and from files without the subject.

        `followed` are the later trainings that led here. None of them is followed again, so a cycle ends.
        """
        fault = self._fault_of_models(training, subject) or self._fault_of_data(training, subject)
        if fault:
            return fault
        followed = [*followed, training.alone()]
        others = [step for step in self.steps if step not in followed]
        base = training.read("base")
        for maker, weights in makers_of(base | training.read("named"), others):
            if why := self.why_broken(maker, subject, followed):
                return f"its base, or a model that it was given, has a lineage that does not clear it ({why})"
            base -= weights  # what is left has no lineage, so it must be a base of the original too
        if self.bases and not base <= self.bases:
            return _ANOTHER_BASE
        return None

    def _fault_of_models(self, training: Step, subject: Cleared) -> str | None:
        """What is wrong with the weights that it made, with its base, or with anything else that it was given."""
        base = training.read("base")
        named = training.read("named")
        if self.original <= training.made("weights"):
            return "its weights are the original's"
        content = training.predicate.byproducts.base_content
        # If the original's bases are known, any other base is refused anyway, so no weights need be read.
        if self._holds_original(base) or (content and not self.bases and self.is_original(content)):
            return "it started from the original"
        if self._holds_original(named) or subject.held & named:
            return "its trainer was also given the original, or a file that holds the subject"
        if not base:
            return "it started from a model in memory, which has no files to tell it by"
        if training.predicate.byproducts.base_is_altered:
            return "its base did not match the base's own lineage"
        return None

    def _holds_original(self, files: Digests) -> bool:
        return any(weights <= files for weights in (self.original, *self.checkpoints))

    def _fault_of_data(self, training: Step, subject: Cleared) -> str | None:
        data = training.read("data")
        if not data:
            return "it was not trained on files"
        unscanned = data - subject.clean
        if not unscanned:
            return None
        for step in self.steps:
            if step.predicate.name == "filter" and unscanned <= step.made("data"):
                return "the filter that wrote its training files did not clear the subject; see that filter's warnings"
        files = "its training file" if len(data) == 1 else f"{len(unscanned)} of its {len(data)} training files"
        return f"{files} did not come from a scan or a filter that removed the subject"


def makers_of(base: Digests, steps: Iterable[Step]) -> Iterator[tuple[Step, Digests]]:
    """The trainings that saved these weights, at their end or as a checkpoint, each with the weights that it saved."""
    for step in steps:
        for weights in (step.made("weights"), *map(frozenset, step.predicate.byproducts.checkpoints)):
            if weights and weights <= base:
                yield step, weights
