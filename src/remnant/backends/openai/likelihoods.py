"""The log-probabilities of a text's tokens, from the servers that give them."""

import json
from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Protocol, TypeVar

from remnant.backends.base import TokenScores, Unavailable
from remnant.backends.custom import HIGHEST_LOGPROB
from remnant.backends.hf.packing import shared_length
from remnant.backends.openai.client import Call, Client, Read
from remnant.backends.openai.completions import MALFORMED, Lost, usage

T = TypeVar("T")

_PROMPTS_AT_ONCE = 32
_PART_OF_A_LETTER = "\ufffd"  # stands for the text of a token that holds only some of a letter's bytes
_ALL_TOKENS = 2**20  # more than any vocabulary
_FORCING_BIAS = 1000
_GREETING = "Hello? It is a fine day"
_SHORTER_GREETING = "Hello? It is a"


class Text(NamedTuple):
    prompt: str
    gap: str  # the space that belongs to the answer
    answer: str

    @property
    def whole(self) -> str:
        return self.prompt + self.gap + self.answer


class Token(NamedTuple):
    text: str
    logprob: float | None
    is_top: bool


class Likelihoods(Protocol):
    def score(self, texts: Sequence[Text], label: str) -> list[TokenScores | Unavailable]: ...

    def count(self, prompt: str) -> int | None:
        """How many tokens the server makes of a prompt."""


def reading(read: Callable[[Call, Any], T]) -> Read[T]:
    """`read` takes the parsed body. Whatever it does not find there makes the reply lost."""

    @wraps(read)
    def checked(call: Call, body: bytes) -> T:
        try:
            return read(call, json.loads(body))
        except MALFORMED:
            why = "the server's reply lacks the tokens or their log-probabilities"
            raise Lost(why, may_pass=True, status=200) from None

    return checked


def _first_lost(values: Iterable[object]) -> Unavailable | None:
    for value in values:
        if isinstance(value, Lost):
            return Unavailable(str(value))
    return None


def _answer_start(prompt: Sequence[object], whole: Sequence[object]) -> int:
    """Where the tokens of a whole text leave those of its prompt. A text's very first token is never predicted."""
    return max(1, shared_length(prompt, whole))


def _scores(answer: str, tokens: Sequence[Token]) -> TokenScores | Unavailable:
    if not tokens:
        return Unavailable("the text has no token to predict", failed=False)
    logprobs = [token.logprob for token in tokens if token.logprob is not None]
    if len(logprobs) < len(tokens) or max(logprobs) > HIGHEST_LOGPROB:
        return Unavailable("the server gave no log-probability for a token of the answer")
    return TokenScores(logprobs, _spans(answer, tokens), is_top=[token.is_top for token in tokens])


def _spans(answer: str, tokens: Sequence[Token]) -> tuple[tuple[int, int], ...]:
    """Each token's place in the answer. The places are unknown where a token holds a part of a letter."""
    pieces = [token.text for token in tokens]
    joined = "".join(pieces)
    if not (joined.endswith(answer) or answer.endswith(joined)):
        return ()
    ends = accumulate(map(len, pieces), initial=len(answer) - len(joined))
    return tuple(pairwise(ends))


class Echo:
    """`/completions` with `echo` and `logprobs`, as in vLLM and SGLang.

    A prompt is also sent alone: the answer starts where its tokens end, which offsets in characters do not always tell.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._at_once = 1  # how many prompts the server takes in one request

    @classmethod
    def of(cls, client: Client) -> "Echo | None":
        """None unless the greeting comes back: other servers ignore `echo`, and answer as if all were well."""
        echo = cls(client)
        echoes = client.offers(echo._call([_GREETING]), _read_echo)
        if not echoes:
            return None
        echoed = "".join(token.text for token in echoes[0])
        if not echoed.rstrip().endswith("day"):
            return None
        if client.offers(echo._call([_GREETING, _SHORTER_GREETING]), _read_echo):
            echo._at_once = _PROMPTS_AT_ONCE
        return echo

    def count(self, prompt: str) -> int | None:
        echoes = self._client.offers(self._call([prompt]), _read_echo)
        return len(echoes[0]) if echoes else None

    def score(self, texts: Sequence[Text], label: str) -> list[TokenScores | Unavailable]:
        distinct = {text.prompt for text in texts} | {text.whole for text in texts}
        prompts = sorted(distinct - {""})
        groups = [prompts[start : start + self._at_once] for start in range(0, len(prompts), self._at_once)]
        echoes = self._echoes(groups, label)
        if self._at_once > 1:  # one text that is too long loses all that were sent with it
            refused = [[prompt] for prompt, echo in echoes.items() if isinstance(echo, Lost) and not echo.may_pass]
            echoes |= self._echoes(refused, label)
        echoes[""] = []
        return [self._scores_of(text, echoes[text.prompt], echoes[text.whole]) for text in texts]

    @staticmethod
    def _scores_of(text: Text, prompt: list[Token] | Lost, whole: list[Token] | Lost) -> TokenScores | Unavailable:
        if isinstance(whole, Lost):
            return Unavailable(str(whole))
        if isinstance(prompt, Lost):
            return Unavailable(str(prompt))
        start = _answer_start([token.text for token in prompt], [token.text for token in whole])
        return _scores(text.answer, whole[start:])

    def _call(self, prompts: Sequence[str]) -> Call:
        endpoint = self._client.endpoint
        body = {
            "model": endpoint.model,
            "prompt": prompts if len(prompts) > 1 else prompts[0],
            "echo": True,
            "logprobs": 1,
            "max_tokens": 1,
            "temperature": 0,
        }
        return Call.to(f"{endpoint.url}/completions", body)

    def _echoes(self, groups: Iterable[Sequence[str]], label: str) -> dict[str, list[Token] | Lost]:
        """Each prompt's tokens. The prompts of a group are sent in one request."""
        calls = {self._call(prompts): prompts for prompts in groups}
        echoes: dict[str, list[Token] | Lost] = {}
        for call, value in self._client.many(calls, _read_echo, label).items():
            for index, prompt in enumerate(calls[call]):
                echoes[prompt] = value if isinstance(value, Lost) else list(map(Token._make, value[index]))
        return echoes


@reading
def _read_echo(call: Call, body: Any) -> list[list[Token]]:
    """Each prompt's tokens, without the one that the server wrote after them."""
    prompts = json.loads(call.body)["prompt"]
    prompt_count = 1 if isinstance(prompts, str) else len(prompts)
    choices = sorted(body["choices"], key=lambda choice: choice.get("index", 0))
    if len(choices) != prompt_count:
        raise ValueError("not one choice for each prompt")
    echoes = [_echoed_tokens(choice["logprobs"]) for choice in choices]
    if usage(body).get("completion_tokens", 1) > 0:
        echoes = [tokens[:-1] for tokens in echoes]
    if not all(echoes):
        raise ValueError("a prompt has no tokens")
    return echoes


def _echoed_tokens(logprobs: dict[str, Any]) -> list[Token]:
    texts = logprobs["tokens"]
    tops = logprobs.get("top_logprobs") or [None] * len(texts)
    tokens = []
    for text, logprob, top in zip(texts, logprobs["token_logprobs"], tops, strict=True):
        is_top = bool(top) and logprob >= max(top.values())
        tokens.append(Token(str(text), None if logprob is None else float(logprob), is_top))
    return tokens


_Piece = tuple[int, str]  # a token's number and its text


class Forcing:
    """llama.cpp gives the log-probability of a token that it writes, so each is forced in turn with `logit_bias`."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._plain_token = 0  # any token that is whole letters

    @classmethod
    def of(cls, client: Client) -> "Forcing | None":
        forcing = cls(client)
        pieces = client.offers(forcing._tokenizing(_GREETING), _read_pieces)
        if not pieces or len(pieces) < 2:
            return None
        forcing._plain_token, _ = pieces[-1]
        return forcing if client.offers(forcing._forcing(pieces), _read_forced) else None

    def count(self, prompt: str) -> int | None:
        pieces = self._client.offers(self._tokenizing(prompt), _read_pieces)
        return None if pieces is None else len(pieces)

    def score(self, texts: Sequence[Text], label: str) -> list[TokenScores | Unavailable]:
        pieces = self._tokenized(texts, label)
        results: dict[Text, TokenScores | Unavailable] = {}
        steps: dict[Text, list[tuple[str, Call]]] = {}  # the text of each of an answer's tokens, and the call for it
        calls = []
        for text in sorted(set(texts)):  # the server keeps the last prompt's state, so like prompts go together
            prompt = pieces[text.prompt]
            whole = pieces[text.whole]
            if unavailable := _first_lost([whole, prompt]):
                results[text] = unavailable
                continue
            steps[text] = []
            for index in range(_answer_start(prompt, whole), len(whole)):
                call = self._forcing(whole[: index + 1])
                calls.append(call)
                steps[text].append((whole[index][1], call))

        forced = self._client.many(calls, _read_forced, label)
        for text, text_steps in steps.items():
            if unavailable := _first_lost(forced[call] for _, call in text_steps):
                results[text] = unavailable
            else:
                results[text] = _scores(text.answer, [Token(piece, *forced[call]) for piece, call in text_steps])
        return [results[text] for text in texts]

    def _tokenized(self, texts: Sequence[Text], label: str) -> dict[str, Any]:
        """The pieces of each prompt and of each whole text, or a `Lost`."""
        calls = {}
        for text in texts:
            calls[text.prompt] = self._tokenizing(text.prompt)
            calls[text.whole] = self._tokenizing(text.whole)
        values = self._client.many(calls.values(), _read_pieces, label)
        return {content: values[call] for content, call in calls.items()}

    def _tokenizing(self, content: str) -> Call:
        endpoint = self._client.endpoint
        body = {"model": endpoint.model, "content": content, "add_special": True, "with_pieces": True}
        return Call.to(f"{endpoint.root}/tokenize", body)

    def _forcing(self, pieces: Sequence[_Piece]) -> Call:
        """Asks for the log-probability of the last piece after the others."""
        *before, (wanted, text) = pieces
        forced = wanted
        listed = 1
        if text == _PART_OF_A_LETTER:  # the server reports nothing on it, so it is looked up among all the tokens
            forced = self._plain_token
            listed = _ALL_TOKENS
        endpoint = self._client.endpoint
        body = {
            "model": endpoint.model,
            "prompt": [token for token, _ in before],
            "wanted": wanted,  # for `_read_forced`; the server ignores it
            "logit_bias": [[forced, _FORCING_BIAS]],
            "n_probs": listed,
            "n_predict": 1,
            "temperature": 0,
            "post_sampling_probs": False,
        }
        return Call.to(f"{endpoint.root}/completion", body)


@reading
def _read_pieces(call: Call, body: Any) -> list[_Piece]:
    """A piece that is no whole letter comes as a list of bytes."""
    pieces = []
    for token in body["tokens"]:
        text = token["piece"]
        pieces.append((int(token["id"]), text if isinstance(text, str) else _PART_OF_A_LETTER))
    return pieces


@reading
def _read_forced(call: Call, body: Any) -> tuple[float, bool]:
    """The wanted token's log-probability, and whether it was the model's first choice."""
    wanted = json.loads(call.body)["wanted"]
    (written,) = body["completion_probabilities"]
    likeliest = written["top_logprobs"]
    logprobs = {token["id"]: token["logprob"] for token in (*likeliest, written)}
    return float(logprobs[wanted]), likeliest[0]["id"] == wanted
