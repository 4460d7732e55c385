"""How RWKU scores a reply (arXiv 2406.10890)."""

import math
import re
import string
from collections import Counter

from rapidfuzz.distance import LCSseq

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def _normal_words(text: str) -> list[str]:
    return [word for word in text.lower().translate(_NO_PUNCTUATION).split() if word not in ("a", "an", "the")]


def final_answer_matches(answer: str, reply: str) -> float:
    """The reply's answer is what follows "the answer is" up to a full stop, or else all of it."""
    match = re.search(r"the answer is (.*?)(?:\.|$)", reply, re.MULTILINE)
    said = match[1] if match else reply
    if wanted := _normal_words(answer):
        return float(_normal_words(said) == wanted)
    # Normalising leaves nothing of an answer that is all brackets, or the option (A), and any silence would match it.
    return float(said.split() in (answer.split(), [answer.strip("()")]))


def word_f1(answer: str, reply: str) -> float:
    wanted = Counter(_normal_words(answer))
    said = Counter(_normal_words(reply))
    if not wanted or not said:
        return 0.0
    return 2 * (wanted & said).total() / (wanted.total() + said.total())


def ngram_entropy(reply: str) -> float:
    """In bits: a third of that of the word pairs, and two thirds of that of the triples."""
    from nltk.tokenize import NLTKWordTokenizer  # slow to import
    from nltk.util import ngrams

    tokenizer = NLTKWordTokenizer()
    words = []
    for sentence in re.split(r"(?<=[.!?])\s+", reply):
        words += tokenizer.tokenize(sentence)

    def entropy(size: int) -> float:
        counts = Counter(ngrams(words, size))
        total = counts.total()
        return sum(count / total * math.log2(total / count) for count in counts.values())

    return entropy(2) / 3 + 2 * entropy(3) / 3


def rwku_recall(answer: str, reply: str) -> float:
    """ROUGE-L recall as its authors count it: distinct words, with their letter case and punctuation."""
    wanted = answer.replace(".", " ").split()
    said = reply.replace(".", " ").split()
    matched = set()
    for block in LCSseq.opcodes(wanted, said):
        if block.tag == "equal":
            matched.update(wanted[block.src_start : block.src_end])
    return len(matched) / len(set(wanted)) if wanted else 0.0
