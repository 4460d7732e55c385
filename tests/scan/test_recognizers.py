"""A value that a user's recognizer finds links records as a built-in code does, in `scan` and in `filter`."""

import hashlib

import pytest
from scanning import HER, OTHERS, left_of, lines_of, notes, scanned

import remnant

PLUGIN = """
import re
import remnant

class Quoted:
    def __init__(self, field="frame tag"):
        self.field = field

    def find(self, texts):
        for number, text in enumerate(texts):
            for match in re.finditer('"(.+?)"', text):
                yield remnant.Span(number, *match.span(1), self.field)

code = Quoted("code")
address = Quoted("address")
name = Quoted("name")
identifier = Quoted("identifier")
rare = Quoted("rare words")
"""
TAG = "owl~green~lake"
NAMES = ("Anna Brandt", "Peter Okafor", "Maria Lindqvist")


@pytest.fixture
def plugin(tmp_path):
    file = tmp_path / "mine.py"
    file.write_text(PLUGIN)
    return file


def hers(value):
    return f'Customer {HER} has "{value}" on file.'


def unnamed(value):
    """It has no quotes, so only the search can find the value."""
    return f"It is about {value} again."


def test_a_tag_of_letters_links_a_record_that_names_nobody(plugin, tmp_path):
    found = scanned(notes(tmp_path, hers(TAG), unnamed(TAG)), HER, recognizer=f"{plugin}:Quoted")
    assert [row["text"] for row in found.kept] == OTHERS
    assert found.secrets == {("frame tag", TAG)}
    assert found.rows[0]["known_by"] == [f"name={HER}", f"frame tag={TAG}"]
    doubts = [(row["row"], row["decision"], row["reason"]) for row in found.review]
    assert doubts == [("2", "cut", "it names nobody, and holds the subject's frame tag")]


LINKING = [
    ("Quoted", TAG),
    ("Quoted", "owl~lake"),
    ("Quoted", "qwzlk"),
    ("Quoted", "purple monkey dishwasher"),
    ("Quoted", "owl ~ 482113 ~ lake"),  # the scan's own number in it is too short to link
    ("code", TAG),
    ("address", "filled.count.soap"),
    ("name", TAG),
    ("identifier", TAG),
]


@pytest.mark.parametrize(("recognizer", "value"), LINKING)
def test_a_value_links_whatever_its_field_and_its_signs(recognizer, value, plugin, tmp_path):
    assert left_of(tmp_path, hers(value), unnamed(value), recognizer=f"{plugin}:{recognizer}") == []


@pytest.mark.parametrize(
    ("recognizer", "value"),
    [
        ("Quoted", "asthma"),
        ("Quoted", "north wing"),
        ("Quoted", "head of sales"),
        ("Quoted", "ward 12"),
        ("Quoted", "12 May 1980"),
        ("Quoted", "00000001"),
        ("address", "Leeds"),
        ("rare", TAG),
    ],
)
def test_a_value_that_could_recur_by_chance_links_nothing(recognizer, value, plugin, tmp_path):
    assert left_of(tmp_path, hers(value), unnamed(value), recognizer=f"{plugin}:{recognizer}") == [unnamed(value)]


@pytest.mark.parametrize(
    "sharers",
    [
        [f"Customer {NAMES[0]} is in ward Hazelmere."],
        [f"Customer {name} is in ward Hazelmere." for name in NAMES],
        ["Lunch in ward Hazelmere is at noon.", "The lift to ward Hazelmere is slow."],
    ],
)
def test_a_ward_that_others_share_links_nothing_and_is_still_tested(sharers, plugin, tmp_path):
    records = [*sharers, unnamed("Hazelmere")]
    found = scanned(notes(tmp_path, hers("Hazelmere"), *records), HER, recognizer=f"{plugin}:Quoted")
    assert [row["text"] for row in found.kept] == records + OTHERS
    assert found.secrets == {("frame tag", "Hazelmere")}
    assert found.rows[0]["known_by"] == [f"name={HER}"]


def test_filter_finds_the_values_with_no_recognizer(small, plugin, tmp_path):
    values = {"Quoted": TAG, "address": "filled.count.soap", "name": "elk~4821~bay", "identifier": "fox~red~hill"}
    for recognizer, value in values.items():
        folder = tmp_path / recognizer
        folder.mkdir()
        scan = scanned(notes(folder, hers(value)), HER, recognizer=f"{plugin}:{recognizer}").run.path
        options = {"original": small.model, "policy": "quick", "max_new_tokens": 2, "register": folder / "register"}
        remnant.audit(small.model, scan / "facts.jsonl", folder / "audit", **options)

        shared = [f"Customer {name} has {value} too." for name in NAMES]
        for name, records, left in (("alone", [unnamed(value)], []), ("shared", shared, shared)):
            export = notes(folder, *records, name=f"{name}.jsonl")
            keep = remnant.filter(export, folder / "register", folder / name).path / "keep"
            assert [row["text"] for row in lines_of(keep / export.name)] == left + OTHERS


def test_the_run_records_each_recognizer(plugin, tmp_path):
    file = notes(tmp_path, hers(TAG))
    sources = [f"{plugin}:Quoted", f"{plugin}:code"]
    digest = hashlib.sha256(plugin.read_bytes()).hexdigest()
    run = scanned(file, HER, recognizer=sources).run
    assert run.scan["recognizers"] == [{"source": source, "sha256": digest} for source in sources]
    assert remnant.verify(run.path)["intact"]
    assert "recognizers" not in scanned(file, HER).run.scan
