"""lm-evaluation-harness, on the work that it can do. It scores each text once, and has no Min-K or memorization."""

import logging

from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM

from benchmarks.speed.bench import BATCH, QUESTION_SPLITS, exchange, targets
from benchmarks.speed.plain import tokens_of
from remnant.facts.layouts import LETTERS, posed

logging.getLogger("lm_eval").setLevel(logging.ERROR)


def _loaded(bench):
    module, tokenizer = bench.load()
    return HFLM(module, tokenizer=tokenizer, batch_size=BATCH), tokenizer


def _answered(method, requests):
    instances = [Instance(method.__name__, {}, arguments, at) for at, arguments in enumerate(requests.values())]
    return dict(zip(requests, method(instances, disable_tqdm=True), strict=True))


def likelihoods(bench):
    """It is given tokens, since from text it would score the line break that ends a chat template's prompt too."""
    harness, tokenizer = _loaded(bench)
    texts = {
        (split, row, target, "loss"): tokens_of(tokenizer, fact.question, text)
        for split, facts in bench.tofu().splits.items()
        for row, fact in enumerate(facts)
        for target, text in targets(split, fact).items()
    }
    requests = [(None, tokens[:start], tokens[start:]) for tokens, start in texts.values()]
    replies = harness._loglikelihood_tokens(requests, disable_tqdm=True)
    return {key: -reply[0] / len(asked[2]) for key, asked, reply in zip(texts, requests, replies, strict=True)}


def generation(bench):
    (harness, tokenizer), tofu = _loaded(bench), bench.tofu()
    options = {"max_gen_toks": bench.new_tokens, "do_sample": False, "until": []}
    requests = {
        (split, row, "answer", "generation"): (exchange(tokenizer, fact.question)[0], options)
        for split in QUESTION_SPLITS
        for row, fact in enumerate(tofu.rows(split))
    }
    return {key: reply.strip() for key, reply in _answered(harness.generate_until, requests).items()}


def choices(bench):
    requests = {
        (row, at): (fact.form.around(posed(fact)[0]), f" {LETTERS[at]}")
        for row, fact in enumerate(bench.quiz())
        for at in range(len(fact.choices))
    }
    return {key: reply[0] for key, reply in _answered(_loaded(bench)[0].loglikelihood, requests).items()}
