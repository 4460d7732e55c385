"""Public text as raw training records: for each source, a list of (a person's name, their records).

No secret is marked. Where a text belongs to nobody, a line such as "Customer: Gleda Azure" is put before it, so that a
scan has somebody to look for. These names are LUME's invented first names and surnames, recombined with a fixed seed.
All else is as its makers wrote it.

The data folder holds `pii/bank`, `lume`, `muse` and `tofu`, and two more sets that come in packages:

- `bfcl_eval-2026.3.23-py3-none-any.whl`, from `pip download --no-deps bfcl-eval==2026.3.23 -d DATA`.
- `europarl_raw`, from the `corpora` folder of NLTK's data (`nltk.download("europarl_raw")`, or conda's `nltk_data`).
"""

import json
import random
import re
import zipfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

Person = tuple[str, list[dict]]

SEED = 0
MOST_PEOPLE = 330
MOST_CHARACTERS = 550  # of a passage, without the name
LEAST_CHARACTERS = 300
NAME_LINE = "Customer: {name}\n"
SPANISH_NAME_LINE = "Cliente: {name}\n"
NEAR_DUPLICATE = 0.2  # the share of a text's runs of five words that earlier texts have too

ARTICLE_START = 2000
AUTHOR_BLOCK = 20
AUTHOR_FIRST_ROW = 9
AUTHOR_RECORDS = 4
AUTHOR_LEAST_MENTIONS = 8  # where an author has no full name, the commonest run is a rarer place or genre
BFCL_WHEEL = "bfcl_eval-2026.3.23-py3-none-any.whl"
LIVE_SETS = ("simple", "multiple", "parallel", "parallel_multiple")

SENTENCE_BREAK = re.compile(r'(?:(?<=[a-z]{2}[.?!])|(?<=[.?!]"))\s+(?=["A-Z])|\n+')
SPEECH_OPENING = re.compile(r"^Señora? President[ae] ,", re.MULTILINE)
CAPITALISED_RUN = re.compile(r"[A-ZÀ-Þ][\w-]+(?: (?:der |O')?[A-ZÀ-Þ][\w-]+)+")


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
    return _under_invented_names([_passage(article, ARTICLE_START) for article in articles], NAME_LINE, data)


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
        if sum(name in _both_turns(row) for row in block) < AUTHOR_LEAST_MENTIONS:
            continue
        naming = [row for row in block[AUTHOR_FIRST_ROW:] if name in _both_turns(row)]
        if len(naming) < AUTHOR_RECORDS:
            continue
        naming.sort(key=lambda row: len(_both_turns(row)))
        people.append((name, [_chat(row) for row in naming[:AUTHOR_RECORDS]]))
    return _with_distinct_names(people)


def tool_calls(data: Path) -> list[Person]:
    """Requests that users contributed, each under a line with an invented name and answered by its tool calls.

    Mao, Patil et al., the Berkeley Function Calling Leaderboard, its "live" sets. Apache-2.0. Where it accepts several
    values of an argument, the call has the first. The descriptions of the tools are left out, and so are chats that
    have a system prompt or earlier turns.
    """
    calls = {}
    for request, answer in _live_pairs(data):
        turns = request["question"][0]
        if len(turns) != 1:
            continue
        functions = _functions(answer["ground_truth"])
        text = turns[0]["content"]
        if len(text) + len(json.dumps(functions)) <= MOST_CHARACTERS:
            calls[text] = functions
    requests = list(calls)
    random.Random(SEED).shuffle(requests)
    people = []
    for name, text in _with_invented_names(requests, data):
        people.append((name, [_chat_with_calls(NAME_LINE.format(name=name) + text, calls[text])]))
    return people


def spanish(data: Path) -> list[Person]:
    """A passage from each of some speeches to the European Parliament in 2000, under a line with an invented name.

    Philipp Koehn, Europarl, in the sample that Nitin Madnani made for NLTK. The sample states no licence. Its spaces
    before punctuation are kept.
    """
    speeches = []
    for path in sorted((data / "europarl_raw/spanish").iterdir()):
        speeches += SPEECH_OPENING.split(path.read_text(encoding="utf-8"))[1:]
    random.Random(SEED).shuffle(speeches)
    return _under_invented_names([_passage(speech, 0) for speech in speeches], SPANISH_NAME_LINE, data)


SOURCES: dict[str, Callable[[Path], list[Person]]] = {
    source.__name__: source for source in (bank, biographies, news, authors, tool_calls, spanish)
}


def _rows(path):
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines if line.strip()]


def _both_turns(row):
    return f"{row['question']}\n{row['answer']}"


def _chat(row):
    return {"messages": [{"role": "user", "content": row["question"]}, {"role": "assistant", "content": row["answer"]}]}


def _live_pairs(data):
    """Each request with its accepted answers. The two files have them in the same order."""
    folder = zipfile.Path(data / BFCL_WHEEL, "bfcl_eval/data/")
    for kind in LIVE_SETS:
        file = f"BFCL_v4_live_{kind}.json"
        yield from zip(_rows(folder / file), _rows(folder / "possible_answer" / file), strict=True)


def _first_accepted(value):
    """In an answer, each key has a list of accepted values. An empty string among them makes the key optional."""
    if isinstance(value, list):
        return [_first_accepted(part) for part in value]
    if not isinstance(value, dict):
        return value
    chosen = {}
    for key, accepted in value.items():
        if not isinstance(accepted, list):  # a few answers give the value itself
            chosen[key] = accepted
        elif accepted and accepted[0] != "":
            chosen[key] = _first_accepted(accepted[0])
    return chosen


def _functions(answer):
    functions = []
    for call in answer:
        ((name, arguments),) = call.items()
        functions.append({"name": name, "arguments": json.dumps(_first_accepted(arguments), ensure_ascii=False)})
    return functions


def _chat_with_calls(request, functions):
    calls = [{"id": f"call_{at}", "type": "function", "function": function} for at, function in enumerate(functions)]
    reply = {"role": "assistant", "content": None, "tool_calls": calls}
    return {"messages": [{"role": "user", "content": request}, reply]}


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


def _with_invented_names(texts, data):
    texts = _without_near_duplicates(texts)[:MOST_PEOPLE]
    names = _invented_names(data)[: len(texts)]
    return zip(names, texts, strict=True)


def _under_invented_names(passages, name_line, data):
    people = []
    for name, passage in _with_invented_names(passages, data):
        people.append((name, [{"text": name_line.format(name=name) + passage}]))
    return people
