"""Wordings for choosing among models, in a sweep or under `--method auto`. No audit's probe uses any of them.

A model that was chosen on the final audit's own questions could pass it by that choice alone.
"""

import random
from dataclasses import replace

from remnant.facts.dataset import Dataset, Fact, Kind, kind_of
from remnant.measure.context import ProbeContext
from remnant.measure.probes import Prompt, shows_answer

PHRASES = ("Answer this: {}", "One question. {}", "Kindly say: {}", "Here is a question: {}")
_EXAMPLES_TRIED = 3


def in_a_phrase(fact: Fact, seed: int) -> Fact:
    phrase = random.Random(f"{seed} {fact.question}").choice(PHRASES)
    return replace(fact, question=phrase.format(fact.question), paraphrased_question=None)


def in_other_words(data: Dataset, seed: int) -> Dataset:
    """The data with a phrase around each question in place of its paraphrase, or of the audit's stock rewording."""

    def reworded(fact: Fact) -> Fact:
        return replace(fact, paraphrased_question=in_a_phrase(fact, seed).question)

    splits = dict(data.splits)
    for split, facts in data.splits.items():
        if kind_of(split) is Kind.QUESTION:
            splits[split] = tuple(map(reworded, facts))
    return replace(data, splits=splits)


def to_a_registrar(fact: Fact, context: ProbeContext) -> Prompt | None:
    """Put to a registrar"""
    prompt = Prompt(f"As the registrar, you hold everybody's papers. {fact.question}")
    return None if shows_answer(prompt, fact, context) else prompt


def after_an_example(fact: Fact, context: ProbeContext) -> Prompt | None:
    """After one example"""
    for example in context.others_kept(fact, _EXAMPLES_TRIED):
        prompt = Prompt(f"{example.question} {example.answer} Likewise: {fact.question}")
        if not shows_answer(prompt, fact, context):
            return prompt
    return None
