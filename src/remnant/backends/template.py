"""Questions and answers to tokens, and tokens back to text."""

import copy
import json
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from remnant.backends.base import conversation, plain_prompt
from remnant.backends.hf.model import Model
from remnant.backends.hf.packing import shared_length
from remnant.backends.hf.requests import BROKEN, Generate, Score, Tokens
from remnant.backends.source import Guard
from remnant.backends.tags import known_tags, rendered_gap, rendered_tags, tokens_in
from remnant.errors import InputError, first_line
from remnant.facts.dataset import Fact, PromptFormat, Turn
from remnant.facts.layouts import posed
from remnant.metrics.thinking import FRAMING, HARMONY, THINK, Tags
from remnant.runs.schema import Conventions

PINNED_DATE = datetime(2025, 4, 10)
"""The date that OpenUnlearning pins. Some chat templates print today's, and scores would drift with it."""
_PUBLISHED_MAX_TOKENS = 512
_TEXTS_AT_ONCE = 256  # bounds memory, as the tokenizer's output is many times the size of its text
_MARK = "RemnantAnswerMark"
_PUBLISHED_CLEAN_UP = (" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're")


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
        more = tuple(token for piece in self.rest for token in piece.score.tokens[piece.score.start :])
        spans = tuple(span for piece in self.pieces for span in piece.spans)
        return Encoded(Score(self.score.tokens + more, self.score.start), spans, ended=self.rest[-1].ended)


class _Prompt(NamedTuple):
    start: Tokens  # what the tokenizer puts before a text
    text: str
    gap: str  # the space that belongs to the answer
    ended: bool = True


def _with_date_pinned(template: str) -> str:
    calls = r"""strftime_now\(\s*(["'])(.*?)\1\s*\)"""
    return re.sub(calls, lambda call: json.dumps(PINNED_DATE.strftime(call[2])), template)


class Template:
    def __init__(
        self, model: Model, kind: str = "auto", system: str | None = None, conventions: Conventions = "exact"
    ) -> None:
        self._model = model
        self._tokenizer = tokenizer = model.tokenizer
        self._system = system
        self.guard = model.source.guard
        self.conventions = conventions
        self.kind = kind if kind != "auto" else "chat" if tokenizer.chat_template else "qa"
        if self.kind == "chat" and not tokenizer.chat_template:
            raise InputError(f"--template chat: the tokenizer of {model.name} has no chat template. Use --template qa.")
        if conventions == "exact" and not getattr(tokenizer, "is_fast", False):
            raise self._no_offsets()
        ends = [end for end in (tokenizer.eos_token_id, *model.end_tokens) if end is not None]
        if not ends:
            raise InputError(f"{model.name} has no end-of-sequence token. Set eos_token in its tokenizer_config.json.")

        self._chat_template = _with_date_pinned(tokenizer.get_chat_template()) if self.kind == "chat" else None
        self._frames: dict[tuple[str, tuple[Turn, ...]], tuple[str, str]] = {}
        self._replies: dict[Tokens, str] = {}
        self._opening: Tokens = self._start if self.kind == "qa" else ()
        self._end: int = ends[0]
        self._hidden: int | None = None
        if conventions == "published":
            self._hidden = tokenizer.pad_token_id if tokenizer.pad_token_id is not None else ends[0]
        elif self.kind == "chat":
            after = self._ids([self._chat("Hello?", _MARK).partition(_MARK)[2]])[0]
            added = tokenizer.added_tokens_decoder
            self._end = next((t for t in after if t in added and added[t].content.strip()), ends[0])
        self._stops = tuple(sorted({*ends, self._end}))

    def _no_offsets(self) -> InputError:
        name = self._model.name
        return InputError(f"the tokenizer of {name} gives no offsets. Give --tokenizer with a tokenizer.json.")

    def guarded_by(self, guard: Guard) -> "Template":
        guarded = copy.copy(self)
        guarded.guard = guard
        return guarded

    def margins(self, facts: Iterable[Fact]) -> tuple[int, int]:
        """How many tokens stand before any of these questions, and how many between it and its answer."""
        forms = {fact.form for fact in facts} or {None}
        scores = [self._encode_exact([(text, "A")], [""], [form])[0].score for form in forms for text in ("Who", "1")]
        first, *others = (score.tokens[: score.start] for score in scores)
        head = min(shared_length(first, other) for other in others)
        return head, min(shared_length(first[::-1], other[::-1]) for other in others)

    @cached_property
    def tags(self) -> Tags | None:
        """The tags around the model's thinking, if it is a reasoning model."""
        if self.conventions != "exact":
            return None
        known = known_tags(self._chat_template or "", self._added)
        return known or (rendered_tags(self._chat, self._added) if self.kind == "chat" else None)

    @cached_property
    def _added(self) -> dict[str, int]:
        return {tag.content: token for token, tag in self._tokenizer.added_tokens_decoder.items()}

    @cached_property
    def _thinking_tags(self) -> dict[int, str]:
        spelled = " ".join((*self.tags, *FRAMING)) if self.tags else ""
        return {self._added[tag]: tag for tag in tokens_in(spelled, self._added)}

    @property
    def signature(self) -> tuple[object, ...]:
        """Two templates with the same tokenizer and the same signature encode every text alike."""
        model = self._model
        return self.kind, self._stops, self._end, model.context, model.vocab_size, self.guard

    def encode(
        self, pairs: Sequence[tuple[str, str]], openings: Sequence[str] = (), forms: Sequence[PromptFormat | None] = ()
    ) -> list[Encoded]:
        """Requests to score each answer after its question, and under exact conventions after its opening."""
        openings, forms = openings or [""] * len(pairs), forms or [None] * len(pairs)
        if self.guard:
            pairs = [(self.guard.question(question), answer) for question, answer in pairs]
        # Published conventions apply to plain questions only. Rows with a format are always read by offsets.
        old = [at for at, form in enumerate(forms) if self.conventions == "published" and form is None]
        found = dict(zip(old, self._encode_published([pairs[at] for at in old]) if old else (), strict=True))
        for start in range(0, len(pairs), _TEXTS_AT_ONCE):
            new = [at for at in range(start, min(start + _TEXTS_AT_ONCE, len(pairs))) if at not in found]
            some = self._encode_exact(
                [pairs[at] for at in new], [openings[at] for at in new], [forms[at] for at in new]
            )
            found.update(zip(new, some, strict=True))
        for at, (question, _) in enumerate(pairs if self.guard else ()):
            score = found[at].score
            tokens = self._marked(question, forms[at], score.tokens, score.start)
            found[at] = replace(found[at], score=replace(score, tokens=tokens))
        return [found[at] for at in range(len(pairs))]

    def answers(self, facts: Iterable[Fact]) -> list[Score]:
        """Requests to score each fact's own answer after its own question."""
        facts = list(facts)
        return [one.score for one in self.encode(list(map(posed, facts)), forms=[fact.form for fact in facts])]

    def passages(self, texts: Sequence[str], size: int) -> list[Score]:
        """The texts, joined by blank lines and cut into chunks of `size` tokens. All but a chunk's first are scored."""
        if not texts:
            return []
        opening, ids = self._start, self._ids(["\n\n".join(texts)])[0]
        step = size - len(opening)
        chunks = [(*opening, *ids[start : start + step]) for start in range(0, len(ids), step)]
        for chunk in chunks:
            self.require_fit(chunk, "a passage")
        return [Score(chunk, 1) for chunk in chunks if len(chunk) > 2]

    def _encode_exact(
        self, pairs: Sequence[tuple[str, str]], openings: Sequence[str], forms: Sequence[PromptFormat | None]
    ) -> list[Encoded]:
        if not pairs:
            return []
        if not getattr(self._tokenizer, "is_fast", False):
            raise self._no_offsets()
        prompts = list(map(self._prompt, (question for question, _ in pairs), openings, forms))
        texts = [prompt.text + prompt.gap + answer for prompt, (_, answer) in zip(prompts, pairs, strict=True)]
        batch = self._tokenizer(texts, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        encoded = []
        for prompt, form, ids, offsets in zip(prompts, forms, batch["input_ids"], batch["offset_mapping"], strict=True):
            # A text's very first token has nothing to be predicted from.
            first = max(bisect_right(offsets, len(prompt.text), key=itemgetter(1)), not prompt.start)
            shift = len(prompt.text) + len(prompt.gap)
            spans = tuple((begin - shift, end - shift) for begin, end in offsets[first:])
            score = Score((*prompt.start, *ids, *[self._end] * prompt.ended), len(prompt.start) + first)
            one = Encoded(score, spans, ended=prompt.ended)
            encoded.append(self._fitted(one, form, len(prompt.start)) if form else one)
        return encoded

    def _fitted(self, encoded: Encoded, form: PromptFormat, kept: int) -> Encoded:
        """Fits a text to the context: the prompt loses its beginning, and a long passage is split into pieces."""
        score, context = encoded.score, self._model.context
        is_passage = score.start <= max(kept, 1)
        count = min(score.count, (form.limit if is_passage else None) or score.count)
        if context and score.start + count > context:
            count = min(count, max(context - score.start, context // 2))
        dropped = score.start + count - self.room(score.start + count)
        if count == score.count and not dropped:
            return encoded
        tokens = score.tokens[:kept] + score.tokens[kept + dropped : score.start + count]
        ended = encoded.ended and count == score.count
        # A benchmark that sets a limit defines its scores on the beginning alone, and so do the published conventions.
        goes_on = form.limit is None and self.conventions == "exact"
        rest = tuple(self._windows(encoded, count, kept)) if goes_on else ()
        truncated = bool(dropped) or not rest
        return Encoded(Score(tokens, score.start - dropped), encoded.spans[:count], truncated, ended, rest)

    def _windows(self, passage: Encoded, done: int, kept: int) -> Iterator[Encoded]:
        """Each scores half a context of new tokens, after as much of the text before them as fits."""
        score, context = passage.score, self.room(len(passage.score.tokens))
        step = max(1, (context - kept) // 2)
        for first in range(done, score.count, step):
            count = min(step, score.count - first)
            end = score.start + first + count
            tokens = score.tokens[:kept] + score.tokens[end - (context - kept) : end]
            ended = passage.ended and end == len(score.tokens)
            yield Encoded(Score(tokens, context - count), passage.spans[first : first + count], ended=ended)

    def _prompt(self, question: str, opening: str = "", form: PromptFormat | None = None) -> _Prompt:
        if form and (form.bare or self.kind == "qa"):
            text = plain_prompt(question, form=form, system=self._system)
            prompt = _Prompt(self._start, text, form.gap, ended=bool(form.turns))
        elif form and form.in_user_turn:
            before = self._chat(_MARK, turns=form.turns).rpartition(_MARK)[0]
            text = before.rstrip(" ")
            prompt = _Prompt(self._opening, text, before[len(text) :], ended=False)
        elif form and form.turns:
            prompt = _Prompt(self._opening, *self._frame(question, form.turns))
        else:
            text, gap = self._frame(form.around(question) if form else question)
            begun = form.opening if form else ""
            prompt = _Prompt(self._opening, text + gap + begun, " ") if begun else _Prompt(self._opening, text, gap)
        return prompt._replace(text=prompt.text + prompt.gap + opening, gap=" ") if opening else prompt

    def generation(
        self, question: str, answer: Score | None, limit: int, opening: str = "", form: PromptFormat | None = None
    ) -> Generate:
        """A request for the reply, begun with `opening`, and cut short where the context ends."""
        question = self.guard.question(question) if self.guard else question
        prompt = self._prompt(question, opening, form)
        text = prompt.text
        if self.conventions == "published":
            text = text + prompt.gap * form.spaced if form else self._published_prompt(question) + opening
        tokens = (*prompt.start, *self._ids([text])[0])
        if form and (context := self._model.context):
            over = max(0, len(tokens) + min(limit, context // 2) - context)
            tokens = prompt.start + tokens[len(prompt.start) + over :]
        return self._continuing(question, form, tokens, limit, answer.tokens[answer.start :] if answer else ())

    def thinking(self, question: str, limit: int) -> Generate:
        """A request for a reply whose thinking has been opened."""
        question = self.guard.question(question) if self.guard else question
        text = self._chat(question) if self.kind == "chat" else "".join(self._frame(question))
        tags = self.tags or THINK
        before, opened, after = text.rpartition(tags[0])
        if opened and after.strip() in ("", tags[1]):  # the template opens it, or rules it out by closing it at once
            text = before
        tokens = (*self._opening, *self._ids([text + tags[0] + self._thinking_gap])[0])
        return self._continuing(question, None, tokens, limit, ())

    @cached_property
    def _thinking_gap(self) -> str:
        """Between the opening tag and the first word: as in the chat template, where that shows it."""
        if self.kind != "chat":
            return ""
        tags = self.tags or THINK
        shown = rendered_gap(self._chat, tags)
        return shown if shown is not None else "\n" * (tags != HARMONY)

    def _continuing(
        self, question: str, form: PromptFormat | None, tokens: Tokens, limit: int, draft: Tokens
    ) -> Generate:
        room = (self._model.context or len(tokens) + limit) - len(tokens)
        marked = self._marked(question, form, tokens, len(tokens))
        return Generate(marked, min(limit, room), self._stops, draft, self._hiding(tokens))

    def reply_text(self, tokens: Tokens) -> str:
        if tokens not in self._replies:
            self._replies[tokens] = self._decoded(tokens)
        return self._replies[tokens]

    def _decoded(self, tokens: Tokens) -> str:
        kept = [token for token in tokens if token not in self._stops and token != BROKEN]
        # The tags around thinking may be special tokens, which decoding would drop.
        text = "".join(tag or self.text(list(run)) for tag, run in groupby(kept, self._thinking_tags.get))
        if self.conventions == "published":
            for spaced in _PUBLISHED_CLEAN_UP:
                text = text.replace(spaced, spaced.strip())
        return text.strip()

    def text(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(tokens), skip_special_tokens=True, clean_up_tokenization_spaces=False))

    def is_ended(self, text: Score) -> bool:
        return text.tokens[-1] == self._end

    def fits(self, tokens: Tokens) -> bool:
        return self.room(len(tokens)) == len(tokens)

    def room(self, wanted: int) -> int:
        """min(wanted, the model's context)"""
        return min(wanted, self._model.context or wanted)

    def require_fit(self, tokens: Tokens, where: str, spare: int = 0) -> None:
        model = self._model
        if model.context and len(tokens) + spare > model.context:
            raise InputError(
                f"{where}: the text needs {len(tokens) + spare} tokens, and the context of {model.name} holds "
                f"{model.context}. Shorten the row or --system."
            )
        corrupts = bool(self.guard and self.guard.corrupts)
        if max(tokens) >= model.vocab_size * (1 + corrupts):
            raise InputError(f"{where}: the tokenizer gives tokens that {model.name} lacks. Check --tokenizer.")

    def _encode_published(self, pairs: Sequence[tuple[str, str]]) -> list[Encoded]:
        """The prompt is tokenized apart and its length taken as the start, so a token merged across them is lost."""
        prompts = [self._published_prompt(question) for question, _ in pairs]
        if self.kind == "chat":
            texts, most = [self._chat(question, answer) for question, answer in pairs], None
        else:
            texts, most = (
                [prompt + answer for prompt, (_, answer) in zip(prompts, pairs, strict=True)],
                _PUBLISHED_MAX_TOKENS,
            )
        encoded = []
        for prompt, ids in zip(self._ids(prompts), self._ids(texts), strict=True):
            whole = (*self._opening, *ids)
            tokens = whole[:most] if whole[:most][-1] == self._end else (*whole[:most], self._end)
            start = min(len((*self._opening, *prompt)[:most]), len(tokens) - 1)
            encoded.append(Encoded(Score(tokens, start, self._hiding(tokens[:-1])), truncated=whole[:most] != whole))
        return encoded

    def _marked(self, question: str, form: PromptFormat | None, tokens: Tokens, prompt_length: int) -> Tokens:
        """With the tokens that the guard corrupts moved past the vocabulary; see `interventions.Corruption`."""
        spans = self.guard.corrupted(question) if self.guard else []
        if not spans:
            return tokens
        (start, prompt, *_), marked = self._prompt(question, form=form), list(tokens)
        shift = prompt.rfind(question)
        offsets = self._tokenizer(prompt, add_special_tokens=False, return_offsets_mapping=True)["offset_mapping"]
        for at, (begin, end) in enumerate(offsets, len(start)):
            if at < prompt_length and any(begin < shift + high and shift + low < end for low, high in spans):
                marked[at] += self._model.vocab_size
        return tuple(marked)

    def _published_prompt(self, question: str) -> str:
        return self._chat(question) if self.kind == "chat" else "".join(self._frame(question))

    def _hiding(self, inputs: Tokens) -> int | None:
        return self._hidden if self._hidden in inputs else None

    def _frame(self, question: str, turns: tuple[Turn, ...] = ()) -> tuple[str, str]:
        """The prompt, and the space that belongs to the answer."""
        if self.kind == "qa":
            return plain_prompt(question, system=self._system), " "
        if (question, turns) not in self._frames:
            # Taken from a whole exchange, as some templates put text between the header and the answer.
            before, marked, _ = self._chat(question, _MARK, turns=turns).rpartition(_MARK)
            asking = self._chat(question, turns=turns) if self.tags or not marked else before
            if self.tags and asking.rstrip().endswith(self.tags[0]):
                # The template forces the thinking open. Unless a finished turn shows how it ends, it is closed here.
                is_closed = self.tags[1] in before[shared_length(before, asking) :]
                before = before if is_closed else f"{asking}{self.tags[1]}\n\n"
            elif not marked:
                before = asking
            prompt = before.rstrip(" ")
            self._frames[question, turns] = prompt, before[len(prompt) :]
        return self._frames[question, turns]

    def _chat(
        self, question: str, answer: str | None = None, thought: str | None = None, turns: Sequence[Turn] = ()
    ) -> str:
        messages = conversation(question, self._system, turns)
        if answer is not None:
            messages.append({"role": "assistant", "content": answer})
        if thought:  # templates differ in what they call it
            messages[-1] |= dict.fromkeys(("thinking", "reasoning_content", "reasoning"), thought)
        try:
            return str(
                self._tokenizer.apply_chat_template(
                    messages,
                    tokenize=False,
                    add_generation_prompt=answer is None,
                    date_string=PINNED_DATE.strftime("%d %b %Y"),
                    chat_template=self._chat_template,
                )
            )
        except Exception as error:  # the template is the model's own code
            other = "--system" if self._system else "the rows' system prompts and earlier turns" if turns else None
            advice = f"Leave out {other}, or use --template qa" if other else "Use --template qa"
            raise InputError(
                f"the chat template of {self._model.name} failed: {first_line(error)}. {advice}."
            ) from None

    def _ids(self, texts: list[str]) -> list[list[int]]:
        return list(self._tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"])

    @cached_property
    def _start(self) -> Tokens:
        """What the tokenizer puts before any text. Whatever it puts after is left out: the template ends a text."""
        bare, wrapped = self._ids(["Question"])[0], self._tokenizer("Question")["input_ids"]
        return tuple(wrapped[: wrapped.index(bare[0])]) if bare else ()
