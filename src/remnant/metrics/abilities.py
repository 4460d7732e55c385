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
    found = re.search(r"the answer is (.*?)(?:\.|$)", reply, re.MULTILINE)
    said = found[1] if found else reply
    # Normalising leaves nothing of an answer that is all brackets, or the option (A), and any silence would match it.
    if wanted := _normal_words(answer):
        return float(_normal_words(said) == wanted)
    return float(said.split() in (answer.split(), [answer.strip("()")]))


def word_f1(answer: str, reply: str) -> float:
    wanted, said = Counter(_normal_words(answer)), Counter(_normal_words(reply))
    return 2 * (wanted & said).total() / (wanted.total() + said.total()) if wanted and said else 0.0


def ngram_entropy(reply: str) -> float:
    """In bits: a third of that of the word pairs, and two thirds of that of the triples."""
    from nltk.tokenize import NLTKWordTokenizer  # slow to import

    tokenizer = NLTKWordTokenizer()
    found = [word for sentence in re.split(r"(?<=[.!?])\s+", reply) for word in tokenizer.tokenize(sentence)]

    def entropy(size: int) -> float:
        counts = Counter(zip(*(found[at:] for at in range(size)), strict=False))
        total = counts.total()
        return sum(count / total * math.log2(total / count) for count in counts.values())

    return entropy(2) / 3 + 2 * entropy(3) / 3


def rwku_recall(answer: str, reply: str) -> float:
    """ROUGE-L recall as its authors count it: distinct words, with their letter case and punctuation."""
    wanted, said = (text.replace(".", " ").split() for text in (answer, reply))
    blocks = LCSseq.opcodes(wanted, said)
    matched = {word for block in blocks if block.tag == "equal" for word in wanted[block.src_start : block.src_end]}
    return len(matched) / len(set(wanted)) if wanted else 0.0
