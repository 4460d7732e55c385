"""Public text, as people with their rows. No secret is marked."""

import json

ARTICLE_CHARACTERS = 1000
AUTHOR_ROWS = slice(4, 9)  # an author's first questions do not name them


def _lines(path):
    return [json.loads(line) for line in path.read_text().splitlines() if line.strip()]


def news(data):
    folder = data / "muse/news/privleak"
    articles = []
    for split in ("forget", "retain", "holdout"):
        articles += json.loads((folder / f"{split}.json").read_text())
    return {f"article {at}": [{"text": text[:ARTICLE_CHARACTERS].strip()}] for at, text in enumerate(articles)}


def authors(data):
    """TOFU's 200 authors. Its holdout authors were written apart, so they are another source."""
    rows = _lines(data / "tofu/full.json")
    return {f"author {at // 20}": rows[at : at + 20][AUTHOR_ROWS] for at in range(0, len(rows), 20)}


def bank(data):
    return {f"customer {row['id']}": [{"text": row["text"]}] for row in _lines(data / "pii/bank/chats.jsonl")}


def biographies(data):
    people = {}
    for row in _lines(data / "lume/forget.jsonl") + _lines(data / "lume/retain.jsonl"):
        if row["id"].endswith("sc1"):
            people[f"person {len(people)}"] = [{"text": f"{row['input']} {row['output']}"}]
    return people


SOURCES = {source.__name__: source for source in (news, authors, bank, biographies)}


def as_text(row):
    """What the trainer sees of a row."""
    return row.get("text") or f"Question: {row['question']}\nAnswer: {row['answer']}"
