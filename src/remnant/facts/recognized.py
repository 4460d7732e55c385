"""--recognizer in an audit: the secrets that a user's own recognizers find in the rows that mark none."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from remnant.facts.dataset import OWN_SPLITS, Dataset, Kind, Marking
from remnant.facts.secrets.identifiers import identifiers
from remnant.scan.recognizers import PERSON, Recognizer, Span


def with_recognized(data: Dataset, recognizers: Sequence[Recognizer]) -> Dataset:
    """A row in which they find something is marked with that, and with its identifiers."""
    if not (data.own and recognizers):
        return data
    splits = dict(data.splits)
    keys = [*OWN_SPLITS, *map(Kind.PASSAGE.key, OWN_SPLITS)]
    for key in splits.keys() & keys:
        facts = list(splits[key])
        spans: dict[int, list[Span]] = defaultdict(list)
        for recognizer in recognizers:
            for span in recognizer.find([fact.answer for fact in facts]):
                if span.field != PERSON and not (facts[span.text].marking.secrets or facts[span.text].choices):
                    spans[span.text].append(span)
        for row, own in spans.items():
            facts[row] = replace(facts[row], marking=_marked(facts[row].marking, facts[row].answer, own))
        splits[key] = tuple(facts)
    return replace(data, splits=splits)


def _marked(marking: Marking, text: str, spans: Sequence[Span]) -> Marking:
    taken: dict[tuple[int, int], str] = {}
    for (start, end), field in (*(((span.start, span.end), span.field) for span in spans), *identifiers(text)):
        if not any(start < high and low < end for low, high in taken):
            taken[start, end] = field
    fields = {text[start:end]: taken[start, end] for start, end in sorted(taken)}
    return replace(marking, secrets=tuple(fields), fields=tuple(fields.values()))
