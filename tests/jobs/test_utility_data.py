"""--utility-data: the loss on the user's own evaluation set decides utility."""

import json

import pytest
import tiny

import remnant

TEXTS = [f"the {thing} is in room {at}." for at, thing in enumerate(["cat", "hat", "map", "cup", "pen", "key"] * 3)]


def written(file, rows):
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return file


@pytest.fixture(scope="module")
def able(tmp_path_factory):
    """A model that was taught the texts."""
    folder = tmp_path_factory.mktemp("able")
    data = written(folder / "texts.jsonl", [{"split": "retain", "text": text} for text in TEXTS])
    start = tiny.saved(folder / "start", initializer_range=0.1)
    return remnant.finetune(start, data, folder / "model", splits="retain", epochs=30, lr=0.01)


def loss_check(model, original, small, own, out):
    run = remnant.audit(model, small.facts, out, original=original, policy="quick", max_new_tokens=2, utility_data=own)
    return run, next(check for check in run.checks if check.id == "loss")


def test_a_model_that_lost_an_ability_fails_and_one_that_kept_it_does_not(able, small, tmp_path):
    own = written(tmp_path / "own.jsonl", [{"text": text} for text in TEXTS])
    run, lost = loss_check(small.model, able, small, own, tmp_path / "lost")
    assert (run.verdict, lost.status, lost.n, "utility rows" in lost.reason) == ("FAIL", "fail", len(TEXTS), True)
    assert "own.jsonl" in json.dumps(run.inputs["data"])
    assert loss_check(able, small.model, small, own, tmp_path / "kept")[1].status == "pass"


def test_chats_and_tables_of_questions_give_the_same_loss(able, small, tmp_path):
    pairs = [(f"where is it {at}?", text) for at, text in enumerate(TEXTS)]
    turns = [[{"role": "user", "content": ask}, {"role": "assistant", "content": text}] for ask, text in pairs]
    chats = written(tmp_path / "chats.jsonl", [{"messages": messages} for messages in turns])
    (tmp_path / "table.csv").write_text("question,answer\n" + "".join(f"{ask},{text}\n" for ask, text in pairs))
    first, second = (
        loss_check(small.model, able, small, file, tmp_path / file.stem)[1] for file in (chats, tmp_path / "table.csv")
    )
    assert (first.n, first.value) == (len(TEXTS), pytest.approx(second.value))


@pytest.mark.parametrize("content", [None, "", '{"count": 3}\n'])
def test_a_file_with_no_text_is_refused_by_the_options_name(content, small, cli, tmp_path):
    if content is not None:
        (tmp_path / "own.jsonl").write_text(content)
    given = ["--original", small.original, "--utility-data", tmp_path / "own.jsonl", "--out", tmp_path / "run"]
    done = cli("audit", small.model, "--data", small.facts, *given)
    assert (done.code, "own.jsonl" in done.err, (tmp_path / "run").exists()) == (2, True, False), done.err
