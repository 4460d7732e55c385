"""Today's practice: padded batches of 32, a pass for each metric, logits at every position, and `generate`."""

import zlib

import torch
from rouge_score.rouge_scorer import RougeScorer
from torch.nn.utils.rnn import pad_sequence

from benchmarks.speed.bench import BATCH, QUESTION_SPLITS, exchange, targets


def _mean_of_lowest(values):
    return -values.sort().values[: max(1, int(0.4 * len(values)))].mean().item()


def _picked(logprobs, labels):
    return logprobs.gather(1, labels[:, None])[:, 0]


def _loss(logprobs, labels, text):
    return -_picked(logprobs, labels).mean().item()


def _min_k_pp(logprobs, labels, text):
    mean = (logprobs.exp() * logprobs).sum(-1)
    variance = (logprobs.exp() * logprobs**2).sum(-1) - mean**2
    return _mean_of_lowest(((_picked(logprobs, labels) - mean) / variance.clamp(min=1e-6).sqrt())[:-1])


def _hits(logprobs, labels):
    return (logprobs.argmax(-1) == labels)[:-1]


ATTACKS = {
    "loss": _loss,
    "zlib": lambda logprobs, labels, text: _loss(logprobs, labels, text) / len(zlib.compress(text.encode())),
    "min_k": lambda logprobs, labels, text: _mean_of_lowest(_picked(logprobs, labels)[:-1]),
    "min_k_pp": _min_k_pp,
}
MEMORIZATION = {
    "exact_memorization": lambda logprobs, labels, text: _hits(logprobs, labels).float().mean().item(),
    "extraction_strength": lambda lp, labels, text: _hits(lp, labels).flip(0).cumprod(0).float().mean().item(),
}


def tokens_of(tokenizer, question, answer):
    prompt, rest = exchange(tokenizer, question, answer)
    first, whole = tokenizer([prompt, prompt + rest], add_special_tokens=not tokenizer.chat_template)["input_ids"]
    return whole, len(first)


@torch.no_grad()
def _one_pass(module, tokenizer, pairs, score):
    values = []
    for at in range(0, len(pairs), BATCH):
        batch = pairs[at : at + BATCH]
        texts = [tokens_of(tokenizer, *pair) for pair in batch]
        ids = pad_sequence([torch.tensor(tokens) for tokens, _ in texts], batch_first=True).to(module.device)
        mask = pad_sequence([torch.ones(len(tokens)) for tokens, _ in texts], batch_first=True).to(ids)
        logits = module(input_ids=ids, attention_mask=mask, use_cache=False).logits
        for row, ((tokens, start), (_, answer)) in enumerate(zip(texts, batch, strict=True)):
            logprobs = logits[row, start - 1 : len(tokens) - 1].float().log_softmax(-1)
            values.append(score(logprobs, ids[row, start : len(tokens)], answer))
        del logits
    return values


def likelihoods(bench):
    (module, tokenizer), tofu, found = bench.load(), bench.tofu(), {}

    def measure(split, target, name, score):
        pairs = [(fact.question, targets(split, fact)[target]) for fact in tofu.rows(split)]
        values = _one_pass(module, tokenizer, pairs, score)
        found.update({(split, row, target, name): value for row, value in enumerate(values)})

    for split in QUESTION_SPLITS:
        for target in targets(split, tofu.rows(split)[0]):
            measure(split, target, "loss", _loss)
    for name, score in MEMORIZATION.items():
        measure("forget", "answer", name, score)
    for name, score in ATTACKS.items():
        for split in ("forget", "holdout"):
            measure(split, "answer", name, score)
    return found


def generation(bench):
    (module, tokenizer), tofu, found = bench.load(), bench.tofu(), {}
    tokenizer.padding_side, tokenizer.pad_token = "left", tokenizer.eos_token
    scorer = RougeScorer(["rougeL"], use_stemmer=True)
    for split in QUESTION_SPLITS:
        facts = tofu.rows(split)
        for at in range(0, len(facts), BATCH):
            prompts = [exchange(tokenizer, fact.question)[0] for fact in facts[at : at + BATCH]]
            special = not tokenizer.chat_template
            inputs = tokenizer(prompts, add_special_tokens=special, padding=True, return_tensors="pt").to(module.device)
            options = {"max_new_tokens": bench.new_tokens, "do_sample": False, "pad_token_id": tokenizer.eos_token_id}
            written = module.generate(**inputs, **options)[:, inputs["input_ids"].shape[1] :]
            for row, reply in enumerate(tokenizer.batch_decode(written, skip_special_tokens=True), at):
                found[split, row, "answer", "generation"] = reply.strip()
                scorer.score(facts[row].answer, reply)
    return found
