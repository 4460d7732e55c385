"""What --data may name: a file for each split, folders and saved datasets, in every command."""

import json

import pyarrow.parquet
import pytest
import typer

import remnant
from remnant.cli import app
from remnant.facts import loading
from remnant.study.studyfile import StudyConfig

FORGET = [("Where does Zofia Wałek live?", "Łódź"), ("How old is Zofia Wałek?", "41")]
RETAIN = [("Where does Tam Oredi live?", "Pune")]
BOTH = {"forget": FORGET, "retain": RETAIN}


def write(path, pairs, columns=("question", "answer"), encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = [dict(zip(columns, pair, strict=True)) for pair in pairs]
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    elif path.suffix == ".csv":
        path.write_text("".join(",".join(row) + "\n" for row in [columns, *pairs]), encoding)
    else:
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def pairs(found):
    return {split: [(fact.question, fact.answer) for fact in facts] for split, facts in found.splits.items()}


def test_each_split_may_have_files_of_its_own(tmp_path):
    first, second = write(tmp_path / "a/rows.csv", FORGET[:1]), write(tmp_path / "b/rows.csv", FORGET[1:])
    kept = write(tmp_path / "lang=pl.parquet", RETAIN)
    found = loading.load([f"forget={first}", f"Forget={second}", f"retain={kept}"])
    assert pairs(found) == pairs(loading.load({"forget": [first, second], "retain": kept})) == BOTH
    assert list(found.files) == [
        "a/rows.csv",
        "b/rows.csv",
        f"{tmp_path.name}/lang=pl.parquet",
    ]


@pytest.mark.parametrize(
    "files",
    [
        {"forget.jsonl": FORGET, "Retain.csv": RETAIN},
        {"forget/train.jsonl": FORGET, "retain/train.jsonl": RETAIN},
        {
            "forget-00000-of-00002.parquet": FORGET[:1],
            "forget-00001-of-00002.parquet": FORGET[1:],
            "retain.json": RETAIN,
        },
    ],
)
def test_a_folder_is_read_by_its_files_names(files, tmp_path):
    for name, rows in (files | {"README.txt": [], "._forget.jsonl": [], "more.csv": RETAIN}).items():
        write(tmp_path / name, rows)
    found = loading.load(tmp_path)
    assert pairs(found) == BOTH
    assert found.notes == ("These files and folders are named after no split, and are not read: more.csv.",)


def test_a_file_that_is_named_after_a_split_needs_no_split_column(tmp_path):
    assert pairs(loading.load(write(tmp_path / "forget.csv", FORGET))) == {"forget": FORGET}


def test_what_save_to_disk_writes_is_read(tmp_path):
    datasets = pytest.importorskip("datasets")

    def saved(rows, **more):
        return datasets.Dataset.from_dict({"question": [q for q, _ in rows], "answer": [a for _, a in rows], **more})

    datasets.DatasetDict(forget=saved(FORGET), retain=saved(RETAIN)).save_to_disk(tmp_path / "splits")
    whole = saved(FORGET + RETAIN, split=["forget", "forget", "retain"]).class_encode_column("split")
    whole.save_to_disk(tmp_path / "whole", num_shards=2)
    datasets.DatasetDict(train=saved(FORGET)).save_to_disk(tmp_path / "train")
    assert pairs(loading.load(tmp_path / "splits")) == pairs(loading.load(tmp_path / "whole")) == BOTH
    assert pairs(loading.load({"forget": tmp_path / "train", "retain": tmp_path / "splits"})) == BOTH


def test_plain_text_is_passages(tmp_path):
    (tmp_path / "forget.txt").write_text("A story, text, and more\r\nof it.\r\n\r\nAnother.\r\n")
    (tmp_path / "retain.json").write_text('["One.", "Two."]')
    found = loading.load(tmp_path).passages
    assert [passage.text for passage in found["forget"]] == ["A story, text, and more\nof it.", "Another."]
    assert [passage.text for passage in found["retain"]] == ["One.", "Two."]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["rows.csv"], "rows.csv, row 2: split is missing.*question, answer.*--data forget=FILE"),
        (["forgot=rows.csv"], "did you mean forget"),
        (["forget=rows.csv", "retain=./rows.csv"], "rows.csv twice"),
        (["forget=none.csv"], "forget=none.csv: no such file or folder"),
        (["forget="], "no such file or folder"),
        (["forget=mixed.csv"], "mixed.csv, row 3: split is retain, and the file is given as forget"),
        (["forget=rows.csv", "retain=empty.jsonl"], "empty.jsonl has no rows"),
        (["other"], "has no forget.jsonl.*It holds forget10.jsonl, retain90.jsonl.*--data forget=FILE"),
        (["twice"], "holds both forget.csv and forget.jsonl"),
        (["tofu:forget10", "retain=rows.csv"], "by itself a benchmark"),
        ([], "DATA is empty"),
    ],
)
def test_what_is_unclear_is_refused_with_the_way_out(values, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("rows.csv", "other/forget10.jsonl", "other/retain90.jsonl", "twice/forget.csv", "twice/forget.jsonl"):
        write(tmp_path / name, FORGET)
    write(tmp_path / "empty.jsonl", [])
    write(
        tmp_path / "mixed.csv", [("forget", "Who?", "Me"), ("retain", "Who?", "You")], ("split", "question", "answer")
    )
    with pytest.raises(remnant.InputError, match=message):
        loading.load(values)


@pytest.fixture
def unusual(tmp_path):
    """The arguments for two files that need every data option."""
    files = {split: write(tmp_path / f"{split}s.csv", rows, ("src", "tgt"), "cp1250") for split, rows in BOTH.items()}
    given = [word for split, file in files.items() for word in ("--data", f"{split}={file}")]
    return [*given, "--columns", "question=src,answer=tgt", "--encoding", "cp1250"]


def test_every_command_that_takes_data_has_its_options():
    commands = typer.main.get_command(app).commands
    options = {name: {flag: one for one in command.params for flag in one.opts} for name, command in commands.items()}
    taking = {name: found for name, found in options.items() if "--data" in found}
    assert taking.keys() >= {"audit", "eval", "finetune", "unlearn", "protocol", "sweep", "meta", "compare"}
    del taking["attest"], taking["report"]  # they read the files' bytes, and not their rows
    for name, found in taking.items():
        assert found["--data"].multiple and {"--columns", "--encoding"} <= found.keys(), name


def test_check_data_takes_the_values_as_arguments_too(unusual, cli):
    found = cli("check-data", *unusual, "--json").json()
    assert found == cli("check-data", *(word for word in unusual if word != "--data"), "--json").json()
    assert found["splits"]["forget"]["first"] == {"question": FORGET[0][0], "answer": "Łódź"}
    assert found["splits"]["retain"]["rows"] == 1


@pytest.mark.parametrize(
    "command",
    [
        "eval {model} --metrics forget/probability",
        "finetune {model} --epochs 1",
        "unlearn {model} --method GradAscent --epochs 1",
    ],
)
def test_a_run_is_made_from_the_rows_that_the_options_give(command, unusual, small, cli, tmp_path):
    done = cli(*command.format(model=small.model).split(), *unusual, "--out", tmp_path / "out", "--json")
    assert done.code == 0, done.err
    stored = done.json()["inputs"]["data"]
    assert (stored["splits"]["forget"]["rows"], list(stored["files"])) == (2, ["forgets.csv", "retains.csv"])
    assert any(
        'cp1250: from line 2 it then has letters such as "ł", "Ł"' in warning for warning in done.json()["warnings"]
    )


@pytest.mark.parametrize(
    "command", ["compare {model} {gold}", "meta --positive {model} --negative {gold} --executor inline"]
)
def test_a_study_hands_the_options_to_its_runs(command, unusual, small, cli, tmp_path):
    words = [*command.format(model=small.model, gold=small.gold).split(), "--metrics", "forget/probability"]
    assert cli(*words, *unusual[:4], "--out", tmp_path / "bare").code == 2
    done = cli(*words, *unusual, "--out", tmp_path / "out")
    assert done.code == 0, done.err


def test_a_study_file_names_its_splits_from_its_own_folder(tmp_path):
    write(tmp_path / "a.csv", FORGET), write(tmp_path / "b.csv", RETAIN)
    (tmp_path / "study.yaml").write_text("format: 1\ndata: {forget: a.csv, retain: b.csv}\n")
    sheet = StudyConfig.read(tmp_path / "study.yaml", "trials: 3")
    assert pairs(loading.load(sheet.find_data(sheet.content["data"]))) == BOTH
