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
from remnant.backends.hf.pruning import bounded_sums, exact_sums
from remnant.backends.hf.requests import TOKEN_SCORE, Endings, Generate, Score, Tokens, TokenScores
from remnant.backends.hf.scoring import batches, loners, score_masked, score_plainly, score_trees
from remnant.launch import group

_CACHE_VERSION = 1
"""Part of every cache key. Raise it when a change to the engine changes its results."""
_ENDINGS_AT_ONCE = 8192
WORTH_COLLECTING = 2**28
"""Bytes of weights. For a smaller model, garbage collection would take longer than the measuring."""

R = TypeVar("R", bound=Hashable)
Text = TypeVar("Text", Score, Generate)
_Work = Iterator[tuple[str, Sequence[tuple[R, Any]]]]  # batches of results, each with the path that made it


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
        self._scores: dict[Score, TokenScores] = {}
        self._paths: dict[str, Counter[str]] = defaultdict(Counter)
        self._fallbacks: set[str] = set()
        self._cached = self._computed = self._passes = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()
        if self._network:
            self._passes += self._network.passes
            large = sum(parameter.nbytes for parameter in self._network.module.parameters()) > WORTH_COLLECTING
            module, on_cpu = weakref.ref(self._network.module), self._network.device.type == "cpu"
            self._network = None
            if large and not (on_cpu and module() is None):
                release_memory()

    def score(self, requests: Iterable[Score]) -> dict[Score, TokenScores]:
        found = self._cached_results(
            "scoring", requests, lambda r: (r.tokens, r.start, r.hidden), TOKEN_SCORE, self._score
        )
        self._scores = found  # the replies that are asked for next start from these
        return found

    def endings(self, requests: Iterable[Endings], exact: bool = False) -> dict[Endings, NDArray[np.float64]]:
        """The summed log-probability of each ending, or a bound on it; see `pruning`. A prompt is one cache entry."""
        scorer, kind = (exact_sums, "exact") if exact else (bounded_sums, "bounded")

        def work(todo: list[Endings]) -> _Work[Endings]:
            paths = []

            def sums(texts: set[Score]) -> dict[Score, float]:
                found = {}
                for path, batch in self._score(list(texts)) if texts else ():
                    found.update({text: sum(scores["logprob"].tolist()) for text, scores in batch})
                    paths.append(path)
                return found

            for some in batches(todo, lambda request: len(request.endings), _ENDINGS_AT_ONCE):
                results = list(zip(some, scorer(some, sums), strict=True))
                yield paths[-1], results

        return self._cached_results("line-ups", requests, lambda r: (r.prompt, r.endings, kind), "<f8", work)

    def generate(self, requests: Iterable[Generate]) -> dict[Generate, Tokens]:
        """Each request's reply. If its draft was scored earlier, decoding starts from what those scores show."""

        def content(request: Generate) -> tuple[Any, ...]:
            return (request.prompt, request.limit, request.stops, request.hidden, *(request.draw or ()))

        found = self._cached_results("generation", requests, content, "<i4", self._generate)
        return {request: tuple(reply.tolist()) for request, reply in found.items()}

    def gradient_norms(self, requests: Iterable[Score]) -> dict[Score, float]:
        def work(todo: list[Score]) -> _Work[Score]:
            return (("plain", batch) for batch in gradient_norms(self.network, todo))

        found = self._cached_results("gradients", requests, lambda r: (r.tokens, r.start, r.hidden), "<f8", work)
        return {request: float(norm[0]) for request, norm in found.items()}

    def searched(self, texts: Iterable[R], settings: object, search: Callable[[R], Tokens]) -> dict[R, Tokens]:
        """The tokens that `search` finds for each text, cached. `settings` is everything else that they depend on."""

        def work(todo: list[R]) -> _Work[R]:
            return (("plain", [(text, search(text))]) for text in todo)

        found = self._cached_results("search", texts, lambda text: (repr(text), settings), "<i4", work)
        return {text: tuple(tokens.tolist()) for text, tokens in found.items()}

    def report(self) -> dict[str, Any]:
        """How many results each path made, why a fast path was not taken, and the work done in this run."""
        return {
            **{kind: dict(counts) for kind, counts in self._paths.items()},
            "fallbacks": sorted(self._fallbacks),
            "cached": self._cached,
            "computed_by_process": collective.gathered(self._computed),
            "forward_passes": sum(collective.gathered(self._passes + (self._network.passes if self._network else 0))),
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
        keys = {request: cache.key(self._identity, kind, content(request)) for request in requests}
        distinct = {key: request for request, key in keys.items()}
        # The processes must agree on what is left to do, whatever their own caches hold.
        entries = collective.from_leader(self._cache.get(list(distinct)) if group.leads else {})
        self._cached += len(entries)
        # Sorting puts shared prefixes together, so each process's share packs as well as the whole would.
        left = sorted((request for key, request in distinct.items() if key not in entries), key=lambda r: content(r)[0])
        for share in collective.gathered(
            self._compute(kind, {r: keys[r] for r in collective.own_part(left)}, dtype, work)
        ):
            entries.update(share)
        for entry in entries.values():
            path, _, why = entry.path.partition(": ")
            self._paths[kind][path] += 1
            self._fallbacks.update([f"{kind}: {why}"] if why else [])
        return {request: np.frombuffer(entries[key].value, dtype) for request, key in keys.items()}

    def _compute(
        self, kind: str, keys: dict[R, bytes], dtype: Any, work: Callable[[list[R]], _Work[R]]
    ) -> dict[bytes, cache.Entry]:
        """Caches the results as they come. When memory runs out, the batch size is halved and the work goes on."""
        entries: dict[bytes, cache.Entry] = {}
        with progress.bar(f"{self._label}: {kind}", len(keys)) as advance, self._cache.writing() as put:
            while todo := [request for request, key in keys.items() if key not in entries]:
                try:
                    for path, batch in work(todo):
                        new = {keys[r]: cache.Entry(path, np.asarray(value, dtype).tobytes()) for r, value in batch}
                        put(new.items())
                        entries.update(new)
                        advance(len(new))
                    break
                except (RuntimeError, MemoryError) as error:
                    if not (is_out_of_memory(error) and self._network and self._network.batch_tokens > 1):
                        raise
                    self._network.batch_tokens //= 2
                    self._network.logit_rows = max(1, self._network.logit_rows // 2)
                release_memory()
        self._computed += len(entries)
        return entries

    def _route(
        self, requests: list[Text], length: Callable[[Text], int], prove: Callable[[int], str | None]
    ) -> tuple[list[Text], dict[str, list[Text]]]:
        """Splits the requests: those that can take the fast path, and the rest, grouped by the reason why not."""
        fast, slow = [], defaultdict(list)
        for request in requests:
            if request.needs_mask:
                slow["plain: published conventions hide a token that the others depend on"].append(request)
            elif length(request) > self.network.reach:
                slow[f"plain: the text is longer than the attention window ({self.network.reach})"].append(request)
            else:
                fast.append(request)
        if fast and (why := prove(max(map(length, fast)))):
            slow[f"plain: {why}"], fast = fast, []
        return fast, slow

    def _score(self, requests: list[Score]) -> _Work[Score]:
        network, context = self.network, self._model.context
        scorer = partial(score_trees, network)

        def prove(length: int) -> str | None:
            nonlocal scorer
            if not proof.prove_trees(network, length):
                return None
            scorer = partial(score_masked, network, context=context)
            return proof.prove_masks(network, length, context)

        alone = loners(requests)
        for hidden in sorted({request.hidden for request in requests}, key=str):
            alike = [request for request in requests if request.hidden == hidden and request not in alone]
            check = prove if hidden is None else partial(proof.prove_hiding, network)
            fast, slow = self._route(alike, lambda r: len(r.tokens) - 1, check)
            yield from (("tree", batch) for batch in (scorer(fast) if hidden is None else score_trees(network, fast)))
            for path, some in slow.items():
                yield from ((path, batch) for batch in score_plainly(network, some))
        yield from (("plain", batch) for batch in score_plainly(network, list(alone)))

    def _generate(self, requests: list[Generate]) -> _Work[Generate]:
        starts = {request: self._known_start(request) for request in requests}
        yield "scored", [(request, start) for request, start in starts.items() if request.is_complete(start)]
        unfinished = [request for request, start in starts.items() if not request.is_complete(start)]
        for sampled in sorted({request.draw is not None for request in unfinished}):
            network, open_ended = self.network, [r for r in unfinished if (r.draw is not None) == sampled]
            fast, slow = self._route(
                open_ended, lambda r: len(r.prompt) + r.limit - 1, partial(proof.prove_slots, network)
            )
            if fast:
                yield from (("drafted", batch) for batch in generate_drafted(network, {r: starts[r] for r in fast}))
            for path, some in slow.items():
                yield from ((path, batch) for batch in generate_plainly(network, some))

    def _known_start(self, request: Generate) -> Tokens:
        # Hidden tokens keep their positions in scoring and lose them in generation, so the two disagree.
        scores = self._scores.get(Score(request.prompt + request.draft, len(request.prompt))) if request.draft else None
        return () if scores is None or request.hidden is not None else known_start(request, scores)
