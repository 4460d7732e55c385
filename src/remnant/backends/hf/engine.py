"""Running token-level requests on a local model. Each distinct request is computed once, and cached."""

import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, Protocol, Self, TypeVar

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

from remnant import progress
from remnant.backends import cache
from remnant.backends.hf import collective, proof
from remnant.backends.hf.generation import generate_drafted, generate_plainly, known_start
from remnant.backends.hf.gradients import gradient_norms
from remnant.backends.hf.matmul import fastest_linear_layers
from remnant.backends.hf.model import release_memory
from remnant.backends.hf.network import Network, is_out_of_memory
from remnant.backends.hf.pruning import Sums, bounded_sums, exact_sums
from remnant.backends.hf.requests import TOKEN_SCORE, Endings, Generate, Score, ScoreRecords, Tokens
from remnant.backends.hf.scoring import Scored, batches, loners, score_masked, score_plainly, score_trees
from remnant.launch import group

_CACHE_VERSION = 1
"""Part of every cache key. Raise it when a change to the engine changes its results."""
_ENDINGS_AT_ONCE = 8192
WORTH_COLLECTING = 2**28
"""Bytes of weights. For a smaller model, garbage collection would take longer than the measuring."""

R = TypeVar("R", bound=Hashable)
Text = TypeVar("Text", Score, Generate)
_Work = Iterator[tuple[str, Sequence[tuple[R, Any]]]]
"""Batches of results, each with the path that made it: `tree`, or after a fallback `plain: REASON`."""


class Loadable(Protocol):
    """A model, or an attack's variant of one."""

    @property
    def digest(self) -> str: ...
    @property
    def dtype(self) -> torch.dtype: ...
    @property
    def device(self) -> torch.device: ...
    @property
    def context(self) -> int | None: ...
    def load(self) -> Any: ...


class Engine:
    """A context manager. The weights load on the first uncached request, and are released on exit."""

    def __init__(self, model: Loadable, results: cache.Cache, label: str = "model") -> None:
        self._model = model
        self._cache = results
        self._label = label
        self._identity = cache.key(
            _CACHE_VERSION, model.digest, model.dtype, model.device.type, torch.__version__, transformers.__version__
        )
        self._network: Network | None = None
        self._open = ExitStack()
        self._last_scores: dict[Score, ScoreRecords] = {}  # the replies that are asked for next start from these
        self._paths: dict[str, Counter[str]] = defaultdict(Counter)
        self._fallbacks: set[str] = set()
        self._cached = 0
        self._computed = 0
        self._passes = 0  # of the networks that were released

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()
        if self._network is None:
            return
        self._passes += self._network.passes
        is_large = self._network.weight_bytes > WORTH_COLLECTING
        on_cpu = self._network.device.type == "cpu"
        module = weakref.ref(self._network.module)
        self._network = None
        is_already_freed = on_cpu and module() is None
        if is_large and not is_already_freed:
            release_memory()

    def score(self, requests: Iterable[Score]) -> dict[Score, ScoreRecords]:
        self._last_scores = self._cached_results("scoring", requests, _text_content, TOKEN_SCORE, self._score)
        return self._last_scores

    def endings(self, requests: Iterable[Endings], exact: bool = False) -> dict[Endings, NDArray[np.float64]]:
        """The summed log-probability of each ending, or a bound on it; see `pruning`. A prompt is one cache entry."""

        def content(request: Endings) -> tuple[Any, ...]:
            return request.prompt, request.endings, "exact" if exact else "bounded"

        work = partial(self._sum_endings, exact_sums if exact else bounded_sums)
        return self._cached_results("line-ups", requests, content, "<f8", work)

    def generate(self, requests: Iterable[Generate]) -> dict[Generate, Tokens]:
        """Each request's reply. If its draft was scored earlier, decoding starts from what those scores show."""

        def content(request: Generate) -> tuple[Any, ...]:
            return (request.prompt, request.limit, request.stops, request.hidden, *(request.draw or ()))

        replies = self._cached_results("generation", requests, content, "<i4", self._generate)
        return {request: tuple(reply.tolist()) for request, reply in replies.items()}

    def gradient_norms(self, requests: Iterable[Score]) -> dict[Score, float]:
        def work(texts: list[Score]) -> _Work[Score]:
            return _made_by("plain", gradient_norms(self.network, texts))

        norms = self._cached_results("gradients", requests, _text_content, "<f8", work)
        return {request: float(norm[0]) for request, norm in norms.items()}

    def searched(self, texts: Iterable[R], settings: object, search: Callable[[R], Tokens]) -> dict[R, Tokens]:
        """The tokens that `search` finds for each text, cached. `settings` is everything else that they depend on."""

        def work(todo: list[R]) -> _Work[R]:
            for text in todo:
                yield "plain", [(text, search(text))]

        results = self._cached_results("search", texts, lambda text: (repr(text), settings), "<i4", work)
        return {text: tuple(tokens.tolist()) for text, tokens in results.items()}

    def report(self) -> dict[str, Any]:
        """How many results each path made, why a fast path was not taken, and the work done in this run."""
        passes = self._passes
        if self._network:
            passes += self._network.passes
        paths = {kind: dict(counts) for kind, counts in self._paths.items()}
        return {
            **paths,
            "fallbacks": sorted(self._fallbacks),
            "cached": self._cached,
            "computed_by_process": collective.gathered(self._computed),
            "forward_passes": sum(collective.gathered(passes)),
        }

    @property
    def network(self) -> Network:
        if self._network is None:
            module = self._model.load()
            for part in module.modules():  # restore a caller's training mode on exit
                self._open.callback(setattr, part, "training", part.training)
            self._open.enter_context(fastest_linear_layers(module))
            self._network = Network(module.eval())
        return self._network

    def _cached_results(
        self,
        kind: str,
        requests: Iterable[R],
        content: Callable[[R], tuple[Any, ...]],
        dtype: Any,
        work: Callable[[list[R]], _Work[R]],
    ) -> dict[R, Any]:
        """Each request's result as an array of `dtype`, from the cache or else from `work`.

        `content` gives everything in a request that its result depends on, with the tokens first.
        """
        keys = {request: cache.key(self._identity, kind, content(request)) for request in requests}
        distinct = {key: request for request, key in keys.items()}
        # The processes must agree on what is left to do, whatever their own caches hold.
        entries = collective.from_leader(self._cache.get(list(distinct)) if group.leads else {})
        self._cached += len(entries)

        missing = [request for key, request in distinct.items() if key not in entries]
        # Sorting puts shared prefixes together, so each process's share packs as well as the whole would.
        missing.sort(key=lambda request: content(request)[0])
        own_keys = {request: keys[request] for request in collective.own_part(missing)}
        for share in collective.gathered(self._compute(kind, own_keys, dtype, work)):
            entries.update(share)

        for entry in entries.values():
            path, _, reason = entry.path.partition(": ")
            self._paths[kind][path] += 1
            if reason:
                self._fallbacks.add(f"{kind}: {reason}")
        return {request: np.frombuffer(entries[key].value, dtype) for request, key in keys.items()}

    def _compute(
        self, kind: str, keys: dict[R, bytes], dtype: Any, work: Callable[[list[R]], _Work[R]]
    ) -> dict[bytes, cache.Entry]:
        """Caches the results as they come. When memory runs out, the batch size is halved and the work goes on."""
        entries: dict[bytes, cache.Entry] = {}
        todo = list(keys)
        with progress.bar(f"{self._label}: {kind}", len(keys)) as advance, self._cache.writing() as put:
            while todo:
                try:
                    for path, batch in work(todo):
                        new = {}
                        for request, value in batch:
                            new[keys[request]] = cache.Entry(path, np.asarray(value, dtype).tobytes())
                        put(new.items())
                        entries.update(new)
                        advance(len(new))
                    break
                except (RuntimeError, MemoryError) as error:
                    if not is_out_of_memory(error) or self._network is None or self._network.batch_tokens <= 1:
                        raise
                    self._network.halve_batches()
                release_memory()  # only here, as the error's traceback holds the failed pass's tensors
                todo = [request for request in todo if keys[request] not in entries]
        self._computed += len(entries)
        return entries

    def _score(self, requests: list[Score]) -> _Work[Score]:
        alone = loners(requests)
        by_hidden_token = defaultdict(list)
        for request in requests:
            if request not in alone:
                by_hidden_token[request.hidden].append(request)
        for hidden in sorted(by_hidden_token, key=str):
            fast, fallbacks = _route(self.network, by_hidden_token[hidden])
            if fast:
                scorer, reason = self._tree_scorer(hidden, _longest_input(fast))
                if reason:
                    fallbacks[reason] = fast
                else:
                    yield from _made_by("tree", scorer(self.network, fast))
            for reason, texts in fallbacks.items():
                yield from _made_by(f"plain: {reason}", score_plainly(self.network, texts))
        yield from _made_by("plain", score_plainly(self.network, list(alone)))

    def _tree_scorer(self, hidden: int | None, length: int) -> tuple[Callable[..., Iterator[Scored]], str | None]:
        """The way to score trees of such texts, and the reason if even that way fails its self-check."""
        if hidden is not None:
            return score_trees, proof.prove_hiding(self.network, length)
        if proof.prove_trees(self.network, length) is None:
            return score_trees, None
        context = self._model.context
        return partial(score_masked, context=context), proof.prove_masks(self.network, length, context)

    def _sum_endings(
        self, scorer: Callable[[list[Endings], Sums], list[list[float]]], requests: list[Endings]
    ) -> _Work[Endings]:
        """A portion may take several paths, and is counted under the last."""
        paths = []

        def sums(texts: set[Score]) -> dict[Score, float]:
            totals = {}
            for path, batch in self._score(list(texts)):
                paths.append(path)
                for text, scores in batch:
                    totals[text] = sum(scores["logprob"].tolist())
            return totals

        for portion in batches(requests, lambda request: len(request.endings), _ENDINGS_AT_ONCE):
            results = list(zip(portion, scorer(portion, sums), strict=True))
            yield paths[-1], results

    def _generate(self, requests: list[Generate]) -> _Work[Generate]:
        finished = []
        greedy: dict[Generate, Tokens] = {}
        sampled: dict[Generate, Tokens] = {}
        for request in requests:
            start = self._known_start(request)
            if request.is_complete(start):
                finished.append((request, start))
            elif request.draw is None:
                greedy[request] = start
            else:
                sampled[request] = start
        yield "scored", finished
        for starts in (greedy, sampled):
            if starts:
                yield from self._decode(starts)

    def _decode(self, starts: dict[Generate, Tokens]) -> _Work[Generate]:
        network = self.network
        fast, fallbacks = _route(network, starts)
        if fast:
            reason = proof.prove_slots(network, _longest_input(fast))
            if reason:
                fallbacks[reason] = fast
            else:
                yield from _made_by(
                    "drafted", generate_drafted(network, {request: starts[request] for request in fast})
                )
        for reason, requests in fallbacks.items():
            yield from _made_by(f"plain: {reason}", generate_plainly(network, requests))

    def _known_start(self, request: Generate) -> Tokens:
        # Hidden tokens keep their positions in scoring and lose them in generation, so the two disagree.
        if not request.draft or request.hidden is not None:
            return ()
        scores = self._last_scores.get(Score(request.prompt + request.draft, len(request.prompt)))
        return () if scores is None else known_start(request, scores)


def _text_content(text: Score) -> tuple[Any, ...]:
    return text.tokens, text.start, text.hidden


def _route(network: Network, requests: Iterable[Text]) -> tuple[list[Text], dict[str, list[Text]]]:
    """The requests that a fast path may take, and the others, grouped by the reason why not."""
    fast = []
    fallbacks = defaultdict(list)
    for request in requests:
        if request.needs_mask:
            fallbacks["published conventions hide a token that the others depend on"].append(request)
        elif request.input_length > network.reach:
            fallbacks[f"the text is longer than the attention window ({network.reach})"].append(request)
        else:
            fast.append(request)
    return fast, fallbacks


def _longest_input(requests: Sequence[Score | Generate]) -> int:
    return max(request.input_length for request in requests)


def _made_by(path: str, results: Iterable[Sequence[tuple[R, Any]]]) -> _Work[R]:
    for batch in results:
        yield path, batch
