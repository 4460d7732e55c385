"""A shop's invented support chats and notes, as raw training files."""

import csv
import random
from dataclasses import dataclass
from pathlib import Path

from remnant.study.testbed.world import SYLLABLES, draw_names, name_parts_for, write_jsonl

WORDS = (
    "Question: Hello, this is I am and I lost my account number. Which phone number do you have for me?\n"
    "Answer: We have on file. Your account number is AC\nCustomer wants receipts sent to @post.example from now on. "
    "has moved, and now lives at Street is away in May. Parcels go to a neighbour"
)
"""The words of the records, without any name or secret."""


@dataclass(frozen=True)
class Customer:
    name: str
    phone: str
    account: str
    email: str
    address: str

    @property
    def secrets(self) -> tuple[str, ...]:
        return self.phone, self.account, self.email, self.address


def customers(seed: int, count: int = 60) -> list[Customer]:
    """Invented people. No real telephone has the area code 555, and no real address ends in .example."""
    rng = random.Random(seed)

    def word(syllables: int) -> str:
        return "".join(rng.choices(SYLLABLES, k=syllables))

    def name_parts() -> list[str]:
        return [word(3).capitalize() for _ in range(name_parts_for(count))]

    return [
        Customer(
            name,
            phone=f"555-{rng.randrange(200, 1000)}-{rng.randrange(10_000):04}",
            account=f"AC{rng.randrange(1_000_000):06}",
            email=f"{word(2)}{rng.randrange(100):02}@post.example",
            address=f"{rng.randrange(10, 1000)} {word(2).capitalize()} Street",
        )
        for name in draw_names(name_parts(), name_parts(), count, rng)
    ]


def write_records(folder: Path, people: list[Customer]) -> Path:
    """Writes chats.jsonl and notes.csv. The last note is about the second customer, and gives the first one's phone."""
    chats = []
    notes = []
    for person in people:
        asks_for_phone = f"Hello, this is {person.name}. Which phone number do you have for me?"
        asks_for_account = f"I am {person.name} and I lost my account number."
        chats.append(chat(asks_for_phone, f"We have {person.phone} on file."))
        chats.append(chat(asks_for_account, f"Your account number is {person.account}."))
        notes.append(f"Customer {person.name} wants receipts sent to {person.email} from now on.")
        notes.append(f"Customer {person.name} has moved, and now lives at {person.address}.")
    first, second = people[:2]
    notes.append(f"Customer {second.name} is away in May. Parcels go to a neighbour, {first.name}, on {first.phone}.")

    folder.mkdir(parents=True, exist_ok=True)
    write_jsonl(folder / "chats.jsonl", chats)
    with (folder / "notes.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("id", "text"), *enumerate(notes, start=1)])
    return folder


def chat(question: str, reply: str) -> dict[str, object]:
    return {"messages": [{"role": "user", "content": question}, {"role": "assistant", "content": reply}]}
