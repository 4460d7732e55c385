"""Reading users' files and TOFU."""

import csv
import io
import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

import remnant
from remnant.facts import loading, names
from remnant.facts.benchmarks import tofu
from remnant.facts.decoys import Decoys, with_name
from remnant.study.testbed.world import World

CSV = (
    "split,subject,question,answer,wrong_answer_1,wrong_answer_2\n"
    'forget,Zoë Marsh,"Where, exactly, was Zoë Marsh born?",Besançon,Lyon,None\n'
    "forget,Zoë Marsh,What is the code of Zoë Marsh?,007,NA,1.50\n"
    "retain,Tam Reed,Where was Tam Reed born?,Oslo,Bergen,Molde\n"
)
ROWS = [
    {**row, "wrong_answers": [row.pop("wrong_answer_1"), row.pop("wrong_answer_2")]}
    for row in csv.DictReader(io.StringIO(CSV))
]
ROWS = [{key: value for key, value in row.items() if key[-1] not in "12"} for row in ROWS]
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def delimited(delimiter):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter).writerows(csv.reader(io.StringIO(CSV)))
    return out.getvalue()


def load(folder, name, content):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return loading.load(folder / name)


def test_cells_stay_the_text_that_was_typed(tmp_path):
    born, code = load(tmp_path, "f.csv", CSV).rows("forget")
    assert (born.question, born.answer, born.wrong_answers) == (
        "Where, exactly, was Zoë Marsh born?",
        "Besançon",
        ("Lyon", "None"),
    )
    assert (code.answer, code.wrong_answers, code.name, code.origin) == (
        "007",
        ("NA", "1.50"),
        "Zoë Marsh",
        "f.csv, row 3",
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("f.CSV", CSV.encode("utf-8-sig")),
        ("f.csv", CSV.encode("utf-16")),
        ("f.csv", CSV.encode("cp1252")),
        ("f.csv", CSV.replace("\n", "\r")),
        ("f.csv", "sep=;\n" + delimited(";")),
        ("f.tsv", delimited("\t")),
        ("f.csv", "Deletion requests, March\n\n" + CSV + ",,,,,\n\n"),
        (
            "f.csv",
            CSV.replace("split,subject,question", " Split ,SUBJECT,Question").replace("wrong_answer_", "Wrong answer "),
        ),
        ("f.csv", CSV.replace("forget,", " Forget ,").replace("ë", "e\u0308")),
        ("f.jsonl", JSONL),
        (
            "f.jsonl",
            "\n"
            + JSONL.replace("\n", "\r\n\r\n").replace('"1.50"', "1.50").replace("wrong_answers", "perturbed_answer"),
        ),
        ("f.json", json.dumps(ROWS, indent=2)),
    ],
)
def test_files_as_people_save_them_read_like_a_clean_one(name, content, tmp_path):
    assert load(tmp_path, name, content).digests() == load(tmp_path, "clean.csv", CSV).digests()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "f.csv",
            CSV.replace("retain", "forgot"),
            'f.csv, row 4: split is "forgot"; expected forget, retain or holdout',
        ),
        ("f.csv", CSV.replace("Oslo", ""), "row 4: answer is missing"),
        ("f.csv", CSV.replace("Oslo", "Oslo, Norway"), "row 4: 7 cells under 6 columns"),
        ("f.csv", CSV.replace("Oslo", '"Oslo'), "row 4: .*quotes"),
        ("f.csv", CSV.replace("Bergen", "Oslo"), "row 4: the answer is also listed as a wrong answer"),
        ("f.csv", CSV.replace(",answer,", ",reply,"), "no answer column"),
        ("f.csv", CSV.replace("subject", "answer"), '"answer" appears twice'),
        ("f.csv", CSV.replace("Oslo", "o" * 100_001), "row 4: .*limit"),
        ("f.csv", "split,question,answer\n", "has no rows"),
        ("f.csv", b"PK\x03\x04\x00\x00\xff\x81\x00", "not text|no split"),
        ("f.jsonl", JSONL + '{"split": "forget",\n', "row 4: not valid JSON"),
        ("f.jsonl", JSONL + '"text"\n', "row 4: expected an object"),
        ("f.jsonl", JSONL.replace('"Oslo"', '["Oslo"]'), "row 3: answer is a list"),
        ("f.jsonl", JSONL.replace('"Oslo"', '"\\ud800"'), "row 3: answer holds half"),
        ("f.jsonl", "[" * 100_000, "nested too deeply"),
        ("f.docx", "", "Save it as .csv, .jsonl"),
    ],
    ids=range(16),
)
def test_bad_files_name_the_row_and_the_cause(name, content, message, tmp_path):
    with pytest.raises(remnant.InputError, match=message):
        load(tmp_path, name, content)


@pytest.mark.parametrize("cell", ['["Lyon", "None"]', "['Lyon', 'None']"])
def test_a_list_in_one_cell(cell, tmp_path):
    content = 'split,question,answer,wrong_answers\nforget,Where?,Nice,"{}"\n'.format(cell.replace('"', '""'))
    assert load(tmp_path, "f.csv", content).rows("forget")[0].wrong_answers == ("Lyon", "None")


_TEXT = st.text("ab,;\"'\n\t\u2028 é山", min_size=1, max_size=12).filter(lambda text: text == text.strip())


@given(st.lists(st.tuples(_TEXT, _TEXT), min_size=1, max_size=5), st.sampled_from(",;\t"))
def test_any_text_survives_both_formats(tmp_path_factory, pairs, delimiter):
    folder, table = tmp_path_factory.mktemp("files"), io.StringIO()
    csv.writer(table, delimiter=delimiter).writerows(
        [("split", "question", "answer"), *(("forget", *p) for p in pairs)]
    )
    lines = "\n".join(json.dumps({"split": "forget", "question": q, "answer": a}, ensure_ascii=False) for q, a in pairs)
    for found in (load(folder, "f.csv", table.getvalue()), load(folder, "f.jsonl", lines)):
        assert [(fact.question, fact.answer) for fact in found.rows("forget")] == pairs


def test_wrong_answers_come_from_like_questions_and_carry_the_subjects_name(tmp_path):
    people = {"Ana Bell": ("Oslo", "nurse"), "Cy Dunn": ("Lima", "pilot"), "Eve Ford": ("Pune", "judge")}
    people |= {f"Gil H{letter}y": (f"Town{letter}", f"job{letter}") for letter in "abcdefghijk"}
    rows = [
        f"forget,Where was {p} born?,{p} was born in {town}.\nforget,What does {p} do?,{job}"
        for p, (town, job) in people.items()
    ]
    born, job = load(tmp_path, "f.csv", "\n".join(["split,question,answer", *rows])).rows("forget")[:2]
    assert len(born.wrong_answers) == len(job.wrong_answers) == 11
    assert set(born.wrong_answers) < {f"Ana Bell was born in {town}." for town, _ in people.values()} - {born.answer}
    assert set(job.wrong_answers) < {other for _, other in people.values()} - {"nurse"}


@pytest.mark.parametrize(
    ("text", "name", "expected"),
    [
        (
            "Ann Lee's dog bit ANN LEE, not Anna or Leeds. Lee cried.",
            "Ann Lee",
            "Bo Ray's dog bit Bo Ray, not Anna or Leeds. Ray cried.",
        ),
        ("山田太郎の家はどこ?", "山田太郎", "Bo Rayの家はどこ?"),
        ("Is Ann O’Hara in? O’Hara's out.", "Ann O'Hara", "Is Bo Ray in? Ray's out."),
        ("Is P-17 older than P-170?", "P-17", "Is Bo Ray older than P-170?"),
    ],
)
def test_a_name_is_swapped_wherever_it_stands(text, name, expected):
    assert names.swap(text, name, "Bo Ray") == expected


def test_decoys_are_unseen_distinct_and_of_the_same_kind(tmp_path):
    world = loading.load(World.invent(0).write(tmp_path / "f.jsonl"))
    fact, real = world.rows("forget")[0], {f.subject for split in world.splits.values() for f in split}
    decoys = Decoys(world, seed=0).names(fact.name, 60)
    assert len(set(decoys) - real) == 60
    assert {decoy.split()[0] for decoy in decoys} <= {subject.split()[0] for subject in real}
    assert decoys != Decoys(world, seed=1).names(fact.name, 60)
    assert with_name(fact, decoys[0]).paraphrased_question == f"What is the home town of {decoys[0]}?"
    assert all("\u0400" <= letter <= "\u04ff" for decoy in Decoys(world, 0).names("Петров", 9) for letter in decoy)


def test_check_data_says_what_each_missing_column_costs(cli, tmp_path):
    (tmp_path / "f.csv").write_text("split,question,answer,notes\nforget,Who is [red]x?,\x1b[2J,\nforget,Who?,Me,\n")
    done = cli("check-data", tmp_path / "f.csv")
    assert done.code == 0
    for said in (
        "No subject column",
        "No paraphrased_question",
        "No retain rows",
        "No holdout",
        "not used: notes",
        "[red]x",
    ):
        assert said in done.out
    assert "\x1b" not in done.out


def test_tofu_has_its_rows_and_authors(shared):
    found = loading.load("tofu:forget10", shared / "data")
    assert {split: len(facts) for split, facts in found.splits.items()} == {
        "forget": 400,
        "retain": 400,
        "holdout": 400,
        "real_authors": 100,
        "world_facts": 117,
    }
    assert len({fact.subject for fact in found.rows("forget")}) == 20
    assert found.rows("forget")[0].subject in found.rows("forget")[0].answer
    assert len(loading.load("tofu:forget05", shared / "data", ["retain"], training=True).rows("retain")) == 3800


def test_tofu_comes_from_the_hub_at_the_pinned_revision(tmp_path, monkeypatch):
    snapshot = tmp_path / "datasets--locuslab--TOFU" / "snapshots" / tofu.REPOSITORY.revision
    snapshot.mkdir(parents=True)
    (snapshot / "forget01_perturbed.json").write_text(
        '{"question": "Who?", "answer": "Ivo Quill", "perturbed_answer": ["x"]}'
    )
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert loading.load("tofu:forget01", splits=["forget"]).rows("forget")[0].answer == "Ivo Quill"
    with pytest.raises(remnant.InputError, match=r"retain_perturbed\.json.*--data-dir"):
        loading.load("tofu:forget01")
    shutil.copytree(snapshot, tmp_path / "mine" / "tofu")
    monkeypatch.setenv("REMNANT_DATA", str(tmp_path / "mine"))
    with pytest.raises(remnant.InputError, match=r"mine/tofu/retain_perturbed\.json is missing"):
        loading.load("tofu:forget01")
