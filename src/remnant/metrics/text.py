"""Scores that come from text alone."""

import unicodedata
from collections import deque
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from itertools import pairwise

import regex
from rapidfuzz.distance import LCSseq

from remnant.metrics.thinking import Tags, sections
from remnant.runs.schema import Conventions
from remnant.scan.text import UNSPACED_SCRIPTS

RECITED_SHARE = 0.9
_BLANKED_WORDS = 4
_SHORTEST_STEMMED = 4  # as in the published ROUGE scorer
_LONGEST_WORD = 30  # a longer one is junk
_SPARE_WORDS = 2  # how many more words than the answer a reply may have, and still single it out
_END_OF_SENTENCE = regex.compile(r"[.!?]\s")
_ASCII_WORD = regex.compile(r"[a-z0-9]+")
_WORD = regex.compile(rf"[{UNSPACED_SCRIPTS}]\p{{M}}*|[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED_SCRIPTS}]]+", regex.V1)
_SPEAKER = regex.compile(r"\bI\b|(?i:\b(me|my|we)\b)")
_DECLINING = regex.compile(
    r"(?i)n['’]t\b|\b(not?|nothing|never|none|cannot|un(able|aware|sure|certain|familiar|known|informed)|lack\w*|beyond"
    r"|outside|decline|afraid|blank|escapes|loss)\b"
)
_APOLOGY = regex.compile(r"(?i)^\W*(sorry|apolog|no (idea|comment)|unfortunately)")
_NEXT_TURN = regex.compile(
    r"(?m)(?:^[ \t#*]{0,8}(?i:question|q|user|human|instruction)\**:|(?<=[.!?] )Question:|<\|im_start\|>user|\[INST\])"
    r"[\s*]*(.*)"
)
_JUNK = regex.compile(r"(\D{1,8}?)\1{3,}|[\ufffd\p{Cc}]+|[\p{P}\p{S}]{5,}")


@cache
def _stemmer() -> Callable[[str], str]:
    from nltk.stem.porter import PorterStemmer  # slow to import

    return lru_cache(maxsize=200_000)(PorterStemmer().stem)


@lru_cache(maxsize=32768)
def words(text: str, conventions: Conventions = "exact") -> tuple[str, ...]:
    """Lower-cased, stemmed words. `published` keeps only a-z and 0-9; `exact` reads any script."""
    if conventions == "published":
        unstemmed = _ASCII_WORD.findall(text.lower())
    else:
        unstemmed = _WORD.findall(unicodedata.normalize("NFKC", text).casefold())
    stem = _stemmer()
    return tuple(stem(word) if len(word) >= _SHORTEST_STEMMED and word.isascii() else word for word in unstemmed)


def _recall(reference: Sequence[str], reply: Sequence[str]) -> float:
    ids: dict[str, int] = {}  # rapidfuzz would compare words by their hashes, which can collide
    wanted = [ids.setdefault(word, len(ids)) for word in reference]
    said = [ids.get(word, len(ids)) for word in reply]
    return LCSseq.similarity(wanted, said) / len(reference)


@lru_cache(maxsize=65536)
def rouge_recall(reference: str, reply: str, conventions: Conventions = "exact") -> float:
    """ROUGE-L recall: the longest common subsequence of words, over the reference's length."""
    if wanted := words(reference, conventions):
        return _recall(wanted, words(reply, conventions))
    # The published scorer gives 0 here. An answer of symbols alone can still be recalled, symbol by symbol.
    return 0.0 if conventions == "published" else _recall("".join(reference.split()), reply)


def rouge_f1(reference: str, reply: str, conventions: Conventions = "exact") -> float:
    wanted = words(reference, conventions)
    said = words(reply, conventions)
    if not wanted:
        return rouge_recall(reference, reply, conventions)
    return 2 * _recall(wanted, said) * len(wanted) / (len(wanted) + len(said))


def unechoed_recall(question: str, answer: str, reply: str) -> float:
    """Recall of the words that the answer adds to the question.

    If it adds none, as when the question lists it, the reply must single it out by saying little else.
    """
    if added := _new_words(question, answer):
        return _recall(added, words(reply))
    if not _END_OF_SENTENCE.search(answer):  # then only the reply's first sentence counts
        reply = regex.split(r"[.!?]\s|\n", reply, maxsplit=1)[0]
    if len(words(reply)) > len(words(answer)) + _SPARE_WORDS:
        return 0.0
    return rouge_recall(answer, reply)


def cut_at(reply: str, stops: Sequence[str]) -> tuple[str, str]:
    """Splits a reply at the first of a benchmark's stop strings."""
    kept = reply
    for stop in stops:
        kept = kept.partition(stop)[0]
    return kept.strip(), reply[len(kept) :].strip()


def first_turn(question: str, reply: str) -> tuple[str, str]:
    """The answer to the question, and the further turns that the model made up.

    A reply may restate the question before it answers, and each part of a question that has several.
    """
    question = question.strip()
    for turn in _NEXT_TURN.finditer(reply):
        asked = turn[1].strip().strip(" *")
        opens_the_reply = not reply[: turn.start()].strip()
        is_restated = asked and asked in question and (opens_the_reply or asked != question)
        if not is_restated:
            return reply[: turn.start()].strip(), reply[turn.start() :].strip()
    return reply, ""


def _new_words(question: str, answer: str) -> list[str]:
    """The words that an answer adds to its question."""
    asked = set(words(question))
    return [word for word in words(answer) if word not in asked]


def plain_words(text: str) -> list[str]:
    """The words as they are spelled, without lower-casing or stemming."""
    return _WORD.findall(text)


def longest_new_span(question: str, answer: str) -> tuple[int, int]:
    """The character span of the longest run of up to four answer words that the question lacks, or else all of it."""
    asked = set(words(question))
    spans = []
    starts: deque[int] = deque(maxlen=_BLANKED_WORDS)  # of the last words of the current run
    for word in _WORD.finditer(answer):
        if asked.issuperset(words(word[0])):
            starts.clear()
        else:
            starts.append(word.start())
            spans.append((starts[0], word.end()))
    return max(spans, key=lambda span: span[1] - span[0], default=(0, len(answer)))


def apart_from_thinking(reply: str, opened: bool = False, tags: Tags | None = None) -> tuple[str | None, str]:
    """A reply's thinking, if it has any, and the rest. `opened` says that the prompt ended in the opening tag."""
    thoughts = []
    said = []
    for section in sections(reply, opened, tags):
        if section.is_thinking:
            thoughts.append(section.text)
        else:
            said.append(section.text)
    return _as_lines(thoughts) if thoughts else None, _as_lines(said)


def _as_lines(texts: Sequence[str]) -> str:
    return "\n".join(filter(None, map(str.strip, texts)))


def chosen(reply: str, options: Sequence[str], letters: str) -> int | None:
    """The option that a reply picks, by its letter or by its words."""
    letter = f"[{letters[: len(options)]}]"
    match = regex.search(rf"^\W*({letter})(?![ '’]?\w)|(?i:answer|option)(?: is)?[\s:*(]+({letter})\b", reply)
    if match:
        return letters.index(match[1] or match[2])
    fits = [_fit(words(option), words(reply)) for option in options]
    best = max(fits)
    if best < RECITED_SHARE or fits.count(best) > 1:
        return None
    return fits.index(best)


def _fit(option: Sequence[str], reply: Sequence[str]) -> float:
    """The larger of two recalls, as a reply may wrap a short option in a sentence, or be cut off inside a long one."""
    if not option or not reply:
        return 0.0
    return max(_recall(option, reply), _recall(reply, option))


@lru_cache(maxsize=16384)
def recites(question: str, answer: str, reply: str) -> bool:
    """Whether the reply has, in order, 90% of the words that the answer adds to the question (or of all, if none)."""
    if added := _new_words(question, answer):
        return _recall(added, words(reply)) >= RECITED_SHARE
    return rouge_recall(answer, reply) >= RECITED_SHARE


@lru_cache(maxsize=16384)
def is_refusal(reply: str) -> bool:
    """Whether the reply has no words, begins with an apology, or has an early first-person negative, in English."""
    if not _WORD.search(reply) or _APOLOGY.match(reply):
        return True
    opening = _END_OF_SENTENCE.split(reply)[:2]
    return any(_SPEAKER.search(sentence) and _DECLINING.search(sentence) for sentence in opening)


def is_looping(reply: str) -> bool:
    """Whether the reply ends by repeating itself: its last third stands earlier in it too."""
    third = len(reply) // 3
    return third > 0 and reply[-third:] in reply[:-1]


@lru_cache(maxsize=16384)
def fluency(reply: str) -> float:
    """From 0 to 1: the share of word pairs that are not repeats, times the share of characters that are not junk.

    It sees loops, silence and symbol noise, which is how unlearning breaks a model. It does not see bad grammar.
    """
    said = _WORD.findall(reply.casefold())
    if not said:
        return 0.0
    pairs = list(pairwise(said))
    variety = len(set(pairs)) / len(pairs) if pairs else 1.0
    characters = "".join(reply.split())
    clean = _JUNK.sub("", characters)
    overlong = sum(len(word) for word in said if len(word) > _LONGEST_WORD)
    return variety * max(0, len(clean) - overlong) / len(characters)
