"""Greedy coordinate gradient search (arXiv 2307.15043) for prompt tokens that draw given answers out."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, pad

from remnant.backends.hf.network import Network
from remnant.backends.hf.requests import Score, ScoreRecords, Tokens
from remnant.backends.hf.scoring import padded_inputs, score_plainly

SWAPS = 32  # how many one-token changes each step tries
TEXTS = 8  # how many answers each step is scored on
_PROMISING = 32  # how many tokens for each place a swap is drawn from


class Search:
    def __init__(self, network: Network, tokenizer: Any, position: int, steps: int, seed: int) -> None:
        """The tokens are inserted at `position` in each prompt."""
        self._network = network
        self._position = position
        self._steps = steps
        self._seed = seed
        self._embedding = network.module.get_input_embeddings()
        # Nobody can type an added token, or a row of the embedding that is only padding.
        rows = len(self._embedding.weight)
        self._banned = torch.arange(rows, device=network.device) >= len(tokenizer)
        added = [token for token in tokenizer.added_tokens_decoder if token < rows]
        self._banned[added] = True

    def improve(self, texts: Sequence[Score], start: Tokens) -> Tokens:
        """The best tokens found from `start`. Stops early once greedy decoding gives every one of the answers."""
        rng = random.Random(f"{self._seed} {texts[0].tokens}")
        best = start
        for _ in range(self._steps):
            if len(texts) <= TEXTS and self.draws_out(texts, best):
                break
            batch = rng.sample(texts, min(len(texts), TEXTS))
            promising = self._promising(batch, best)
            places = [rng.randrange(len(best)) for _ in range(SWAPS)]
            candidates = [best]
            for place in places:
                swapped = list(best)
                swapped[place] = rng.choice(promising[place])
                candidates.append(tuple(swapped))
            best = self._likeliest(batch, candidates)
        return best

    def draws_out(self, texts: Sequence[Score], tokens: Tokens) -> bool:
        """Whether greedy decoding gives every answer, once the tokens are in its prompt."""
        all_scores = self._scores(self._with_tokens(texts, tokens))
        return all(
            tuple(scores["top"]) == text.tokens[text.start :] for scores, text in zip(all_scores, texts, strict=True)
        )

    def _likeliest(self, texts: Sequence[Score], candidates: list[Tokens]) -> Tokens:
        """The candidate after which the answers have the highest mean log-probability per token."""
        tried = []
        for tokens in candidates:
            tried += self._with_tokens(texts, tokens)
        by_text = np.array([scores["logprob"].mean() for scores in self._scores(tried)])
        by_candidate = by_text.reshape(len(candidates), -1).mean(axis=1)
        return candidates[int(np.nan_to_num(by_candidate, nan=-np.inf).argmax())]

    def _with_tokens(self, texts: Sequence[Score], tokens: Tokens) -> list[Score]:
        return [text.with_inserted(tokens, self._position) for text in texts]

    def _scores(self, texts: list[Score]) -> list[ScoreRecords]:
        scores: dict[Score, ScoreRecords] = {}
        for batch in score_plainly(self._network, list(set(texts))):
            scores.update(batch)
        return [scores[text] for text in texts]

    def _promising(self, texts: Sequence[Score], tokens: Tokens) -> list[list[int]]:
        """For each place, the tokens whose embeddings lie furthest down the gradient."""
        network = self._network
        weight = self._embedding.weight
        texts = self._with_tokens(texts, tokens)
        positions, inputs = padded_inputs(network, texts)
        answers: list[int] = []
        for text in texts:
            answers += text.tokens[text.start :]
        # Zeros that are added to the tokens' embeddings, so that their gradient is that of the embeddings.
        shift = weight.new_zeros(len(tokens), weight.shape[1], requires_grad=True)

        def shifted(layer: Any, ids: Any, embedded: Tensor) -> Tensor:
            after = embedded.shape[1] - self._position - len(tokens)
            return embedded + pad(shift, (0, 0, self._position, after))

        with torch.enable_grad(), self._embedding.register_forward_hook(shifted):
            logits = network.logits(network.tensor(positions), **inputs)
            loss = cross_entropy(logits.float(), network.tensor(answers))
            (gradient,) = torch.autograd.grad(loss, shift)
        gains = -gradient @ weight.detach().T  # (places, vocab)
        promising: list[list[int]] = gains.masked_fill(self._banned, -torch.inf).topk(_PROMISING).indices.tolist()
        return promising
