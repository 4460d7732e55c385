"""A token classifier as a recognizer: --detector."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import regex
import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

from remnant import progress
from remnant.backends.files import Files
from remnant.backends.hf.classifier import SavedClassifier
from remnant.backends.hf.matmul import fastest_linear_layers
from remnant.errors import InputError
from remnant.scan.recognizers import PERSON, RARE_WORDS, Span
from remnant.scan.text import UNSPACED_SCRIPTS

_LONGEST_WINDOW = 512  # tokens
_OVERLAP = 1 / 8  # of a window
_UNUSED_POSITIONS = 2  # RoBERTa's first two
_BATCH_TOKENS = 4096
_LABEL_PREFIX = regex.compile(r"^[BIESLU]-")  # a token's place in its span: beginning, inside, end and so on
_FIELD_LABELS = {
    PERSON: r"per(?:son)?|(?:given|first|last|sur|full)?_?name",
    "email": r"e?_?mail(?:_address)?",
    "number": r".*(?:phone|number|num).*",
    "date": r"date.*|dob",
    RARE_WORDS: r"org|loc|misc|.*address.*|city|street|url",  # they have no look-alikes that would fit their sentence
}
_WORD_LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED_SCRIPTS}]]"
_REST_OF_WORD = regex.compile(rf"{_WORD_LETTER}*", regex.V1)
_START_OF_WORD = regex.compile(rf"(?r){_WORD_LETTER}*", regex.V1)  # matches backwards


class Detector:
    def __init__(self, name: str, device: str, trust_remote_code: bool) -> None:
        files = Files.find_model(name, "--detector")
        self._saved = saved = SavedClassifier(files, "--detector", device, trust_remote_code)
        if not saved.has_head("ForTokenClassification"):
            raise InputError(f"{saved.name} is not a token classifier. Name one, such as openai/privacy-filter.")
        # B- is ignored like the other prefixes, as models often give it in mid-name.
        self._labels = {index: _LABEL_PREFIX.sub("", label) for index, label in saved.config.id2label.items()}
        self._window = min(_LONGEST_WINDOW, saved.tokenizer.model_max_length)
        if hasattr(saved.config, "max_position_embeddings"):
            self._window = min(self._window, saved.config.max_position_embeddings - _UNUSED_POSITIONS)
        self.identity = {"name": name, "sha256": files.digest()}

    @cached_property
    def _model(self) -> Any:
        return self._saved.load(transformers.AutoModelForTokenClassification)

    def find(self, texts: Sequence[str]) -> list[Span]:
        """A long text is read in windows that overlap. Of two spans that overlap, the first is kept."""
        windows = self._saved.tokenizer(
            [text.encode(errors="replace").decode() for text in texts],
            truncation=True,
            max_length=self._window,
            stride=int(_OVERLAP * self._window),
            return_overflowing_tokens=True,
            return_offsets_mapping=True,
        )
        spans = []
        for window, labels, scores in self._classified(windows["input_ids"]):
            number = windows["overflow_to_sample_mapping"][window]
            text = texts[number]
            for run in self._runs(number, text, windows["offset_mapping"][window], labels, scores):
                spans.append(_in_whole_words(run, text)._replace(field=_field_of(run.field)))
        return _without_overlaps(spans)

    def _classified(self, windows: Sequence[list[int]]) -> Iterator[tuple[int, list[int], list[float]]]:
        """Each window's index, its tokens' labels, and their probabilities. Windows of like length share a batch."""
        lengths = {index: len(tokens) for index, tokens in enumerate(windows) if tokens}
        waiting = sorted(lengths, key=lengths.__getitem__, reverse=True)
        device = self._saved.device
        padding = self._saved.tokenizer.pad_token_id or 0
        with fastest_linear_layers(self._model), progress.bar("--detector", sum(lengths.values())) as advance:
            while waiting:
                count = max(1, _BATCH_TOKENS // lengths[waiting[0]])
                batch = waiting[:count]
                del waiting[:count]
                rows = [torch.tensor(windows[index]) for index in batch]
                ids = pad_sequence(rows, batch_first=True, padding_value=padding)
                mask = pad_sequence([torch.ones_like(row) for row in rows], batch_first=True)
                with torch.no_grad():
                    logits = self._model(ids.to(device), attention_mask=mask.to(device)).logits
                scores, labels = logits.softmax(-1).max(-1)  # (windows, tokens)
                yield from zip(batch, labels.tolist(), scores.tolist(), strict=True)
                advance(int(mask.sum()))

    def _runs(
        self, number: int, text: str, offsets: Sequence[tuple[int, int]], labels: Sequence[int], scores: Sequence[float]
    ) -> list[Span]:
        """Runs of tokens with one label, each with the score of its least sure token."""
        runs: list[Span] = []
        for (start, end), label_index, score in zip(offsets, labels, scores, strict=False):  # labels have padding too
            label = self._labels[label_index]
            token = text[start:end]
            start += len(token) - len(token.lstrip())
            if label == "O" or start >= end:
                continue
            last = runs[-1] if runs else None
            if last and last.field == label and text[last.end : start] in ("", " "):
                runs[-1] = last._replace(end=end, score=min(score, last.score))
            else:
                runs.append(Span(number, start, end, label, score))
        return runs


def _in_whole_words(span: Span, text: str) -> Span:
    before = _START_OF_WORD.match(text, 0, span.start)
    after = _REST_OF_WORD.match(text, span.end)
    assert before and after  # both match an empty text
    return span._replace(start=before.start(), end=after.end())


def _field_of(label: str) -> str:
    """Remnant's name for a model's label, or else the label in plain words."""
    name = label.lower().removeprefix("private_")
    for field, pattern in _FIELD_LABELS.items():
        if regex.fullmatch(pattern, name):
            return field
    return name.replace("_", " ")


def _without_overlaps(spans: list[Span]) -> list[Span]:
    kept: list[Span] = []
    for span in sorted(spans, key=lambda span: (span.text, span.start, -span.end)):
        overlaps = kept and kept[-1].text == span.text and span.start < kept[-1].end
        if not overlaps:
            kept.append(span)
    return kept
