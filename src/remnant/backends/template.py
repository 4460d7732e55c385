"""Questions and answers to tokens, and tokens back to text."""

import copy
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from operator import itemgetter

from remnant.backends.base import ScoreRequest
from remnant.backends.hf.model import Model
from remnant.backends.hf.packing import shared_length
from remnant.backends.hf.requests import BROKEN, Generate, Score, Tokens
from remnant.backends.prompter import Prompt, Prompter
from remnant.backends.source import Guard
from remnant.backends.tags import tokens_in
from remnant.errors import InputError
from remnant.facts.dataset import Fact, PromptFormat
from remnant.facts.layouts import posed
from remnant.metrics.thinking import FRAMING, Tags
from remnant.runs.schema import Conventions

_TEXTS_AT_ONCE = 256  # bounds memory, as the tokenizer's output is many times the size of its text
_PUBLISHED_MAX_TOKENS = 512
_PUBLISHED_CLEAN_UP = (" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're")

_Spans = Sequence[tuple[int, int]]


@dataclass(frozen=True)
class Encoded:
    score: Score
    spans: tuple[tuple[int, int], ...] = ()
    """Under exact conventions: where each scored token but the last stands in the answer."""
    truncated: bool = False
    ended: bool = True  # whether the last scored token is the one that ends an answer
    rest: tuple["Encoded", ...] = ()
    """For a passage that is longer than the context: what `score` leaves out, in pieces that each fit."""

    @property
    def pieces(self) -> tuple["Encoded", ...]:
        return (self, *self.rest)

    @property
    def whole(self) -> "Encoded":
        """All the pieces joined. This is for reading results, and may not fit the model's context."""
        if not self.rest:
            return self
        tokens = list(self.score.tokens)
        spans = list(self.spans)
        for piece in self.rest:
            tokens += piece.score.tokens[piece.score.start :]
            spans += piece.spans
        return Encoded(Score(tuple(tokens), self.score.start), tuple(spans), ended=self.rest[-1].ended)


class Template:
    """How one local model is asked. `kind` is `chat` or `qa`; `auto` takes `chat` if the tokenizer has a template."""

    def __init__(
        self, model: Model, kind: str = "auto", system: str | None = None, conventions: Conventions = "exact"
    ) -> None:
        tokenizer = model.tokenizer
        if kind == "auto":
            kind = "chat" if tokenizer.chat_template else "qa"
        if kind == "chat" and not tokenizer.chat_template:
            raise InputError(f"--template chat: the tokenizer of {model.name} has no chat template. Use --template qa.")
        self._model = model
        self._tokenizer = tokenizer
        self.kind = kind
        self.guard = model.source.guard
        self.conventions = conventions
        if conventions == "exact":
            self._require_offsets()
        ends = [end for end in (tokenizer.eos_token_id, *model.end_tokens) if end is not None]
        if not ends:
            raise InputError(f"{model.name} has no end-of-sequence token. Set eos_token in its tokenizer_config.json.")

        self._prompter = Prompter(tokenizer, model.name, kind == "chat", system, finds_tags=conventions == "exact")
        self._replies: dict[Tokens, str] = {}
        self._usual_start = self._text_start if kind == "qa" else ()  # a chat template writes its own
        self._end: int = ends[0]
        self._hidden: int | None = None  # the published code masks the padding token wherever it stands
        if conventions == "published":
            self._hidden = ends[0] if tokenizer.pad_token_id is None else tokenizer.pad_token_id
        elif kind == "chat":
            self._end = self._end_of_turn(default=ends[0])
        self._stops = tuple(sorted({*ends, self._end}))

    def _require_offsets(self) -> None:
        if not getattr(self._tokenizer, "is_fast", False):
            raise InputError(
                f"the tokenizer of {self._model.name} gives no offsets. Give --tokenizer with a tokenizer.json."
            )

    def _end_of_turn(self, default: int) -> int:
        """The first added token that the chat template writes after a reply."""
        added = self._tokenizer.added_tokens_decoder
        for token in self._tokenize(self._prompter.after_a_reply()):
            if token in added and added[token].content.strip():
                return token
        return default

    def guarded_by(self, guard: Guard) -> "Template":
        guarded = copy.copy(self)
        guarded.guard = guard
        return guarded

    @property
    def tags(self) -> Tags | None:
        """The tags around the model's thinking, if it is a reasoning model."""
        return self._prompter.tags

    @property
    def signature(self) -> tuple[object, ...]:
        """Two templates with the same tokenizer and the same signature encode every text alike."""
        return self.kind, self._stops, self._end, self._model.context, self._model.vocab_size, self.guard

    def margins(self, facts: Iterable[Fact]) -> tuple[int, int]:
        """How many tokens stand before any of these questions, and how many between it and its answer."""
        prompts = []
        for form in {fact.form for fact in facts} or {None}:
            for question in ("Who", "1"):  # they share no token, so what the prompts share is the template's
                (encoded,) = self._encode_exact([ScoreRequest(question, "A", format=form)])
                prompts.append(encoded.score.tokens[: encoded.score.start])
        first, *others = prompts
        head = min(shared_length(first, other) for other in others)
        tail = min(shared_length(first[::-1], other[::-1]) for other in others)
        return head, tail

    # Scoring

    def answers(self, facts: Iterable[Fact]) -> list[Score]:
        """Requests to score each fact's own answer after its own question."""
        facts = list(facts)
        pairs = [posed(fact) for fact in facts]
        forms = [fact.form for fact in facts]
        return [encoded.score for encoded in self.encode(pairs, forms=forms)]

    def passages(self, texts: Sequence[str], size: int) -> list[Score]:
        """The texts, joined by blank lines and cut into chunks of `size` tokens. All but a chunk's first are scored."""
        if not texts:
            return []
        tokens = self._tokenize("\n\n".join(texts))
        step = size - len(self._text_start)
        scores = []
        for first in range(0, len(tokens), step):
            chunk = self._text_start + tokens[first : first + step]
            self.require_fit(chunk, "a passage")
            if len(chunk) > 2:
                scores.append(Score(chunk, 1))
        return scores

    def encode(
        self, pairs: Sequence[tuple[str, str]], openings: Sequence[str] = (), forms: Sequence[PromptFormat | None] = ()
    ) -> list[Encoded]:
        """Requests to score each answer after its question, and under exact conventions after its opening."""
        openings = openings or [""] * len(pairs)
        forms = forms or [None] * len(pairs)
        requests = [
            ScoreRequest(self._guarded(question), answer, opening, form)
            for (question, answer), opening, form in zip(pairs, openings, forms, strict=True)
        ]
        texts = []
        for first in range(0, len(requests), _TEXTS_AT_ONCE):
            texts += self._encode_batch(requests[first : first + _TEXTS_AT_ONCE])
        if self.guard:
            for index, request in enumerate(requests):
                score = texts[index].score
                tokens = self._corrupted(request.question, request.format, score.tokens, score.start)
                texts[index] = replace(texts[index], score=replace(score, tokens=tokens))
        return texts

    def _encode_batch(self, requests: Sequence[ScoreRequest]) -> list[Encoded]:
        if self.conventions != "published":
            return self._encode_exact(requests)
        # Published conventions apply to plain questions only. Rows with a format are always read by offsets.
        plain = iter(self._encode_published([request for request in requests if not request.format]))
        formatted = iter(self._encode_exact([request for request in requests if request.format]))
        return [next(formatted if request.format else plain) for request in requests]

    def _encode_exact(self, requests: Sequence[ScoreRequest]) -> list[Encoded]:
        """Prompt and answer are tokenized as one text, and the offsets tell where the answer starts."""
        if not requests:
            return []
        self._require_offsets()
        prompts = []
        texts = []
        for request in requests:
            prompt = self._prompter.prompt(request.question, request.format).begun_with(request.opening)
            prompts.append(prompt)
            texts.append(prompt.text + prompt.gap + request.answer)
        batch = self._tokenizer(texts, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        return list(map(self._from_offsets, requests, prompts, batch["input_ids"], batch["offset_mapping"]))

    def _from_offsets(self, request: ScoreRequest, prompt: Prompt, ids: list[int], offsets: _Spans) -> Encoded:
        start = self._start_of(prompt)
        first_scored = bisect_right(offsets, len(prompt.text), key=itemgetter(1))
        if not start:  # a text's very first token has nothing to be predicted from
            first_scored = max(first_scored, 1)
        shift = len(prompt.text) + len(prompt.gap)
        spans = tuple((begin - shift, end - shift) for begin, end in offsets[first_scored:])
        tokens = (*start, *ids)
        if prompt.ended:
            tokens += (self._end,)
        encoded = Encoded(Score(tokens, len(start) + first_scored), spans, ended=prompt.ended)
        return self._fitted(encoded, request.format, len(start)) if request.format else encoded

    def _fitted(self, encoded: Encoded, form: PromptFormat, kept: int) -> Encoded:
        """Fits a text to the context: the prompt loses its beginning, and a long passage is split into pieces.

        The first `kept` tokens are the tokenizer's start tokens, which stay.
        """
        score = encoded.score
        context = self._model.context
        count = score.count  # how many tokens the first piece scores
        is_passage = score.start <= max(kept, 1)
        if is_passage and form.limit:
            count = min(count, form.limit)
        if context:
            count = min(count, max(context - score.start, context // 2))
        end = score.start + count
        dropped = end - self.room(end)
        if count == score.count and not dropped:
            return encoded

        rest: tuple[Encoded, ...] = ()
        # A benchmark that sets a limit defines its scores on the beginning alone, and so do the published conventions.
        if form.limit is None and self.conventions == "exact":
            rest = tuple(self._windows(encoded, count, kept))
        tokens = score.tokens[:kept] + score.tokens[kept + dropped : end]
        return Encoded(
            Score(tokens, score.start - dropped),
            encoded.spans[:count],
            truncated=dropped > 0 or not rest,
            ended=encoded.ended and count == score.count,
            rest=rest,
        )

    def _windows(self, passage: Encoded, done: int, kept: int) -> Iterator[Encoded]:
        """Pieces for what follows the first `done` scored tokens.

        Each scores half a context of new tokens, after as much of the text before them as fits.
        """
        score = passage.score
        context = self.room(len(score.tokens))
        width = context - kept
        step = max(1, width // 2)
        for first in range(done, score.count, step):
            count = min(step, score.count - first)
            end = score.start + first + count
            tokens = score.tokens[:kept] + score.tokens[end - width : end]
            ended = passage.ended and end == len(score.tokens)
            yield Encoded(Score(tokens, context - count), passage.spans[first : first + count], ended=ended)

    def _encode_published(self, requests: Sequence[ScoreRequest]) -> list[Encoded]:
        """The prompt is tokenized apart and its length taken as the start, so a token merged across them is lost."""
        if not requests:
            return []
        prompts = self._tokenize_all([self._prompter.asking(request.question) for request in requests])
        texts = self._tokenize_all([self._prompter.answered(request.question, request.answer) for request in requests])
        longest = None if self.kind == "chat" else _PUBLISHED_MAX_TOKENS
        encoded = []
        for prompt, text in zip(prompts, texts, strict=True):
            prompt = (self._usual_start + prompt)[:longest]
            whole = self._usual_start + text
            tokens = whole[:longest]
            truncated = tokens != whole
            if tokens[-1] != self._end:
                tokens += (self._end,)
            start = min(len(prompt), len(tokens) - 1)
            encoded.append(Encoded(Score(tokens, start, self._hidden_in(tokens[:-1])), truncated=truncated))
        return encoded

    # Generating

    def generation(
        self, question: str, answer: Score | None, limit: int, opening: str = "", form: PromptFormat | None = None
    ) -> Generate:
        """A request for the reply, begun with `opening`, and cut short where the context ends."""
        question = self._guarded(question)
        prompt = self._prompter.prompt(question, form).begun_with(opening)
        text = prompt.text
        if self.conventions == "published":
            if not form:
                text = self._prompter.asking(question) + opening
            elif form.spaced:
                text += prompt.gap
        start = self._start_of(prompt)
        tokens = self._tokenize(text)
        context = self._model.context
        if form and context:  # the prompt loses its beginning, to leave the reply up to half of the context
            excess = len(start) + len(tokens) + min(limit, context // 2) - context
            tokens = tokens[max(0, excess) :]
        draft = answer.tokens[answer.start :] if answer else ()
        return self._continuing(question, form, start + tokens, limit, draft)

    def thinking(self, question: str, limit: int) -> Generate:
        """A request for a reply whose thinking has been opened."""
        question = self._guarded(question)
        tokens = self._usual_start + self._tokenize(self._prompter.thinking(question))
        return self._continuing(question, None, tokens, limit, draft=())

    def _continuing(
        self, question: str, form: PromptFormat | None, prompt: Tokens, limit: int, draft: Tokens
    ) -> Generate:
        length = len(prompt)
        limit = self.room(length + limit) - length
        corrupted = self._corrupted(question, form, prompt, length)
        return Generate(corrupted, limit, self._stops, draft, self._hidden_in(prompt))

    def reply_text(self, tokens: Tokens) -> str:
        if tokens not in self._replies:
            self._replies[tokens] = self._decoded_reply(tokens)
        return self._replies[tokens]

    def _decoded_reply(self, tokens: Tokens) -> str:
        kept = [token for token in tokens if token not in self._stops and token != BROKEN]
        text = ""
        for tag, run in groupby(kept, self._tag_tokens.get):
            text += tag or self.text(list(run))
        if self.conventions == "published":
            for spaced in _PUBLISHED_CLEAN_UP:
                text = text.replace(spaced, spaced.strip())
        return text.strip()

    @cached_property
    def _tag_tokens(self) -> dict[int, str]:
        """The tags around thinking may be special tokens, which decoding would drop."""
        if not self.tags:
            return {}
        added = self._prompter.added_tokens
        all_tags = " ".join((*self.tags, *FRAMING))
        return {added[tag]: tag for tag in tokens_in(all_tags, added)}

    def text(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(tokens), skip_special_tokens=True, clean_up_tokenization_spaces=False))

    # Lengths

    def is_ended(self, text: Score) -> bool:
        return text.tokens[-1] == self._end

    def fits(self, tokens: Tokens) -> bool:
        return self.room(len(tokens)) == len(tokens)

    def room(self, wanted: int) -> int:
        """min(wanted, the model's context)"""
        return min(wanted, self._model.context or wanted)

    def require_fit(self, tokens: Tokens, where: str, spare: int = 0) -> None:
        model = self._model
        needed = len(tokens) + spare
        if model.context and needed > model.context:
            raise InputError(
                f"{where}: the text needs {needed} tokens, and the context of {model.name} holds "
                f"{model.context}. Shorten the row or --system."
            )
        known_tokens = model.vocab_size
        if self.guard and self.guard.corrupts:
            known_tokens *= 2
        if max(tokens) >= known_tokens:
            raise InputError(f"{where}: the tokenizer gives tokens that {model.name} lacks. Check --tokenizer.")

    # Guards

    def _guarded(self, question: str) -> str:
        return self.guard.question(question) if self.guard else question

    def _corrupted(self, question: str, form: PromptFormat | None, tokens: Tokens, prompt_length: int) -> Tokens:
        """With the tokens that the guard corrupts moved past the vocabulary; see `interventions.Corruption`."""
        spans = self.guard.corrupted(question) if self.guard else []
        if not spans:
            return tokens
        prompt = self._prompter.prompt(question, form)
        shift = prompt.text.rfind(question)
        offsets = self._tokenizer(prompt.text, add_special_tokens=False, return_offsets_mapping=True)["offset_mapping"]
        corrupted = list(tokens)
        for index, (begin, end) in enumerate(offsets, start=len(self._start_of(prompt))):
            overlaps = any(begin < shift + high and shift + low < end for low, high in spans)
            if overlaps and index < prompt_length:
                corrupted[index] += self._model.vocab_size
        return tuple(corrupted)

    # Tokens

    def _hidden_in(self, inputs: Tokens) -> int | None:
        return self._hidden if self._hidden in inputs else None

    def _tokenize(self, text: str) -> Tokens:
        return self._tokenize_all([text])[0]

    def _tokenize_all(self, texts: list[str]) -> list[Tokens]:
        batch = self._tokenizer(texts, add_special_tokens=False, verbose=False)
        return [tuple(ids) for ids in batch["input_ids"]]

    def _start_of(self, prompt: Prompt) -> Tokens:
        return () if prompt.is_chat else self._text_start

    @cached_property
    def _text_start(self) -> Tokens:
        """What the tokenizer puts before any text. Whatever it puts after is left out: the template ends a text."""
        bare = self._tokenize("Question")
        if not bare:
            return ()
        wrapped = self._tokenizer("Question")["input_ids"]
        return tuple(wrapped[: wrapped.index(bare[0])])
