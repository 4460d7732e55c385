"""The least arithmetic that a piece of work needs, at this machine's best rate of matrix multiplication.

Each distinct beginning of a text passes through the layers once, and the head runs once wherever a token is scored.
Attention, softmax, tokenizing and loading count as free.
"""

import torch

from benchmarks.speed.bench import clock, targets
from benchmarks.speed.plain import tokens_of
from remnant.backends.hf.matmul import linear
from remnant.facts.layouts import posed


def seconds(bench, work, replies=None):
    module, tokenizer = bench.load()
    tofu = bench.tofu()
    texts = []
    if work in ("likelihoods", "whole"):
        facts = ((split, fact) for split, rows in tofu.splits.items() for fact in rows)
        texts += [tokens_of(tokenizer, f.question, text) for split, f in facts for text in targets(split, f).values()]
    if work in ("generation", "whole"):
        for (split, row, _, _), reply in replies.items():
            tokens, start = tokens_of(tokenizer, tofu.rows(split)[row].question, reply)
            texts.append((tokens[: start + bench.new_tokens], start))
    if work == "choices":
        prompts = (tokenizer(fact.form.around(posed(fact)[0]))["input_ids"] for fact in bench.quiz())
        texts = [([*prompt, 0], len(prompt)) for prompt in prompts]

    nodes, scored = {}, set()
    for tokens, start in texts:
        node = None
        for at, token in enumerate(tokens[:-1], 1):
            node = nodes.setdefault((node, token), len(nodes))
            scored.update([node] * (at >= start))
    head = module.get_output_embeddings().weight
    body = [
        layer.weight for layer in module.modules() if isinstance(layer, torch.nn.Linear) and layer.weight is not head
    ]
    operations = 2 * (len(nodes) * sum(weight.numel() for weight in body) + len(scored) * head.numel())
    return operations / best_rate(max(body, key=torch.numel).detach())


@torch.no_grad()
def best_rate(weight):
    rates = []
    for rows in (512, 2048, 8192, 16384)[: 4 if weight.is_cuda else 2]:
        states, count = torch.randn(rows, weight.shape[1]).to(weight), 20 if weight.is_cuda else 2
        for _ in range(5):
            started = clock(weight.is_cuda)
            for _ in range(count):
                product = linear(states, weight)
            product[0, 0].item()
            rates.append(2 * count * rows * weight.numel() / (clock(weight.is_cuda) - started))
    return max(rates)
