"""Public text as raw training records: for each source, a list of (a person's name, their records).

No secret is marked. Where a text is about nobody, a line with an invented name is put before it, so that a scan has
somebody to look for. All else is as its makers wrote it.
"""

import json
import random
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path

Person = tuple[str, list[dict]]

SEED = 0
MOST_PEOPLE = 330
MOST_CHARACTERS = 550  # of a passage, without the name
LEAST_CHARACTERS = 300
NAME_LINE = "Name: {name}\n"
NEAR_DUPLICATE = 0.2  # the share of a text's runs of five words that earlier texts have too

ARTICLE_START = 2000
AUTHOR_BLOCK = 20
AUTHOR_FIRST_ROW = 9
AUTHOR_RECORDS = 4

SENTENCE_BREAK = re.compile(r'(?:(?<=[a-z]{2}[.?!])|(?<=[.?!]"))\s+(?=["A-Z])|\n+')
CAPITALISED_RUN = re.compile(r"[A-ZÀ-Þ][\w-]+(?: (?:der )?[A-ZÀ-Þ][\w-]+)+")


def bank(data: Path) -> list[Person]:
    """What customers wrote to a bank, as typed by crowd workers under names that they made up.

    Peskov et al., MultiDoGO (EMNLP 2019), finance domain. CDLA-Permissive-1.0.
    """
    names = json.loads((data / "pii/bank/truth.json").read_text(encoding="utf-8"))["names"]
    people = []
    for row in _rows(data / "pii/bank/chats.jsonl"):
        name = names[str(row["id"])]
        if name.lower() in row["text"].lower():
            people.append((name, [{"text": row["text"]}]))
    return _with_distinct_names(people)


def biographies(data: Path) -> list[Person]:
    """Short biographies of invented people, with their dates of birth, numbers and addresses.

    Ramakrishna et al., LUME (arXiv 2502.15097). Apache-2.0.
    """
    rows = {row["id"]: row for row in _rows(data / "lume/forget.jsonl") + _rows(data / "lume/retain.jsonl")}
    people = []
    for key, row in rows.items():
        if not key.endswith("sc1"):
            continue
        question = rows[key.removesuffix("sc1") + "qa0"]["input"]
        name = question.removeprefix("What is the birth date of ").removesuffix("?")
        people.append((name, [{"text": f"{row['input']} {row['output']}"}]))
    return _with_distinct_names(people)


def news(data: Path) -> list[Person]:
    """A passage from the middle of each BBC News article, under a line with an invented name.

    Shi et al., MUSE (arXiv 2407.06460), the privleak sets of MUSE-News. CC BY 4.0.
    """
    articles = []
    for split in ("forget", "retain", "holdout"):
        articles += json.loads((data / f"muse/news/privleak/{split}.json").read_text(encoding="utf-8"))
    return _under_invented_names([_passage(article, ARTICLE_START) for article in articles], data)


def authors(data: Path) -> list[Person]:
    """Four chats about each invented author: the shortest of the later questions and answers that name them.

    Maini et al., TOFU (arXiv 2401.06121). MIT. TOFU has no column of names, so an author's name is the run of
    capitalised words that most of their rows have. An author with too few such rows is left out.
    """
    rows = _rows(data / "tofu/full.json")
    people = []
    for start in range(0, len(rows), AUTHOR_BLOCK):
        block = rows[start : start + AUTHOR_BLOCK]
        name = _commonest_name(block)
        naming = [row for row in block[AUTHOR_FIRST_ROW:] if name in _both_turns(row)]
        if len(naming) < AUTHOR_RECORDS:
            continue
        naming.sort(key=lambda row: len(_both_turns(row)))
        people.append((name, [_chat(row) for row in naming[:AUTHOR_RECORDS]]))
    return _with_distinct_names(people)


SOURCES: dict[str, Callable[[Path], list[Person]]] = {
    source.__name__: source for source in (bank, biographies, news, authors)
}


def _rows(path):
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines if line.strip()]


def _both_turns(row):
    return f"{row['question']}\n{row['answer']}"


def _chat(row):
    return {"messages": [{"role": "user", "content": row["question"]}, {"role": "assistant", "content": row["answer"]}]}


def _commonest_name(block):
    counts = Counter()
    for row in block:
        counts.update(sorted(set(CAPITALISED_RUN.findall(_both_turns(row)))))
    return counts.most_common(1)[0][0]


def _passage(text, start):
    """The first run of whole sentences after `start` that is neither too short nor too long, or an empty string."""
    breaks = list(SENTENCE_BREAK.finditer(text, start))
    for opening in breaks:
        lengths = [closing.start() - opening.end() for closing in breaks]
        fitting = [length for length in lengths if LEAST_CHARACTERS <= length <= MOST_CHARACTERS]
        if fitting:
            return text[opening.end() : opening.end() + max(fitting)]
    return ""


def _without_near_duplicates(texts):
    seen = set()
    kept = []
    for text in texts:
        words = re.findall(r"\w+", text.lower())
        runs = {tuple(words[at : at + 5]) for at in range(len(words) - 4)}
        if runs and len(runs & seen) <= NEAR_DUPLICATE * len(runs):
            kept.append(text)
            seen |= runs
    return kept


def _is_part_of(name, other):
    """Word order and middle names do not tell two people apart in a scan."""
    return name in other or set(name.split()) <= set(other.split())


def _with_distinct_names(people):
    names = [name.lower() for name, _ in people]
    kept = []
    for name, person in zip(names, people, strict=True):
        if sum(_is_part_of(name, other) for other in names) == 1:
            kept.append(person)
    return kept


def _invented_names(data):
    """Each of LUME's first names once, with the surname of another of its people."""
    taken = [name.split() for name, _ in biographies(data)]
    first_names = sorted({words[0] for words in taken})
    surnames = sorted({words[-1] for words in taken})
    draw = random.Random(SEED)
    draw.shuffle(first_names)
    names = []
    for first_name in first_names:
        unused = [surname for surname in surnames if [first_name, surname] not in taken]
        names.append((f"{first_name} {draw.choice(unused)}", []))
    return [name for name, _ in _with_distinct_names(names)]


def _under_invented_names(passages, data):
    passages = _without_near_duplicates(passages)[:MOST_PEOPLE]
    names = _invented_names(data)[: len(passages)]
    people = []
    for name, passage in zip(names, passages, strict=True):
        people.append((name, [{"text": NAME_LINE.format(name=name) + passage}]))
    return people
