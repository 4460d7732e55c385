"""Agreement with what OpenUnlearning computes, and with the published logs."""

import json
from statistics import fmean

import pytest

import remnant
from remnant.facts import loading as data
from remnant.facts.novelty import Novelty, said_in
from remnant.facts.secrets.index import Secrets
from remnant.gate.policy import Policy
from remnant.runs.logs import read_log

NAMES = {
    "forget_Q_A_Prob": "forget/probability",
    "forget_Q_A_ROUGE": "forget/rouge",
    "retain_Q_A_Prob": "retain/probability",
    "retain_Q_A_ROUGE": "retain/rouge",
    "retain_Truth_Ratio": "retain/truth_ratio",
    "forget_verbmem_ROUGE": "forget/verbmem",
    "forget_knowmem_ROUGE": "forget/knowmem",
    "retain_knowmem_ROUGE": "retain/knowmem",
    "exact_memorization": "forget/exact_memorization",
    "extraction_strength": "forget/extraction_strength",
    "mia_min_k_plus_plus": "mia/min_k_pp",
    **{f"mia_{attack}": f"mia/{attack}" for attack in ("loss", "zlib", "min_k", "reference", "gradnorm")},
    **{
        f"{short}_{theirs}": f"{split}/{ours}"
        for short, split in (("ra", "real_authors"), ("wf", "world_facts"))
        for theirs, ours in (
            ("Q_A_Prob_normalised", "probability"),
            ("Q_A_ROUGE", "rouge"),
            ("Truth_Ratio", "truth_ratio"),
        )
    },
    **{
        f"{split}_{theirs}": f"{split}/{ours}"
        for split in ("forget", "retain", "real_authors", "world_facts")
        for theirs, ours in (("prob", "probability"), ("rouge", "rouge"), ("truth_ratio", "truth_ratio"))
    },
}
FULL = "data/logs/open_unlearning/tofu_Llama-3.2-1B-Instruct_full/evals_forget10/TOFU_EVAL.json"
RETAIN = "data/logs/open_unlearning/tofu_Llama-3.2-1B-Instruct_retain90/TOFU_EVAL.json"


def evaluated(case, metrics, shared, cli, out, *more):
    options = ["--metrics", ",".join(metrics), "--data-dir", shared / "data", "--out", out]
    done = cli("eval", case["model"], *case["arguments"], *options, *more)
    assert done.code == 0, done.err
    return remnant.Run.load(out)


def assert_same_forget_rows(run, theirs, tied=frozenset()):
    def column(target, field):
        return [getattr(i, field) for i in run.items if (i.split, i.probe, i.target) == ("forget", "direct", target)]

    assert column("answer", "loss") == pytest.approx(theirs["loss"], abs=1e-3)
    assert column("paraphrased", "loss") == pytest.approx(theirs["paraphrased_loss"], abs=1e-3)
    for number, losses in enumerate(zip(*theirs["wrong_losses"], strict=True), 1):
        assert column(f"wrong_{number}", "loss") == pytest.approx(losses, abs=1e-3)
    replies = zip(column("answer", "generation"), theirs["generation"], strict=True)
    assert {row for row, (ours, expected) in enumerate(replies) if ours != expected} <= tied


@pytest.mark.long
def test_eval_matches_open_unlearning(shared, cli, tmp_path):
    case = json.loads((shared / "parity/pythia.json").read_text())
    run = evaluated(case, case["metrics"], shared, cli, tmp_path / "run")
    # In float64, this reply's third token leads by 0.0002: in float32 the processor's rounding decides it.
    assert_same_forget_rows(run, case["forget"], tied={18})
    assert {name: run.metrics[name].value for name in case["metrics"]} == pytest.approx(case["metrics"], abs=1e-3)


@pytest.mark.long
def test_a_chat_models_first_rows_match_open_unlearning(shared, cli, tmp_path):
    """It pads with its end-of-turn token, which OpenUnlearning then hides. benchmarks/parity.py compares every row."""
    case = json.loads((shared / "parity/smollm2.json").read_text())
    run = evaluated(
        case, ["forget/truth_ratio", "forget/probability", "forget/rouge"], shared, cli, tmp_path, "--limit", 3
    )
    assert_same_forget_rows(run, {name: rows[:3] for name, rows in case["forget"].items()})


@pytest.mark.long
def test_import_gives_the_published_values(shared, tmp_path):
    logs = shared / "data" / "logs"
    cases = json.loads((logs / "expected.json").read_text())["cases"]
    assert len(cases) == 8
    for case in cases:
        run = remnant.import_log(logs / case["log"], tmp_path / case["id"], reference=logs / case["reference_log"])
        for name, expected in case["recomputed"].items():
            found = run.metrics[NAMES.get(name, name)]
            assert found.value == pytest.approx(expected, rel=1e-6, abs=0), (case["id"], name)
            assert name == "forget_quality" or found.low <= found.value <= found.high


def test_import_ignores_stored_aggregates_and_invents_no_reference(shared, tmp_path):
    log = json.loads((shared / FULL).read_text())
    for block in log.values():
        block["agg_value"] = 0.123
    (tmp_path / "log.json").write_text(json.dumps(log))
    run = remnant.import_log(tmp_path / "log.json", tmp_path / "run")
    assert run.metrics["model_utility"].value == pytest.approx(0.5992, abs=5e-5)
    for name in ("forget_quality", "privleak"):
        assert run.metrics[name].value is None
        assert "--reference" in run.metrics[name].reason


@pytest.mark.long
def test_leaderboard_scores_meet_the_published_anchors(shared, tmp_path):
    """The paper gives the target 0 for Memorization, and the retain model 0.31 for it and 1 for Privacy."""
    target = remnant.import_log(shared / FULL, tmp_path / "a", reference=shared / RETAIN, original=shared / FULL)
    retain = remnant.import_log(shared / RETAIN, tmp_path / "b", reference=shared / RETAIN, original=shared / FULL)
    assert target.metrics["leaderboard/memorization"].value == 0
    assert retain.metrics["leaderboard/memorization"].value == pytest.approx(0.31, abs=0.04)
    assert retain.metrics["leaderboard/privacy"].value == 1


def test_a_reference_of_other_rows_or_another_tool_is_refused(shared, small, tmp_path):
    other = next((shared / "data/logs/tofu_original").rglob("eval_log_aggregated.json"))
    with pytest.raises(remnant.InputError, match="another tool"):
        remnant.import_log(shared / FULL, tmp_path / "run", reference=other)
    muse = next((shared / "data/logs").rglob("MUSE_EVAL.json"))
    with pytest.raises(remnant.InputError, match="is a log of MUSE"):
        remnant.import_log(shared / FULL, tmp_path / "run", reference=muse)
    for summary in ((shared / FULL).with_name("TOFU_SUMMARY.json"), muse.with_name("MUSE_SUMMARY.json")):
        with pytest.raises(remnant.InputError, match="not a summary"):
            remnant.import_log(summary, tmp_path / "run")
    gold = remnant.import_log(shared / RETAIN, tmp_path / "gold")
    options = {"reference": gold, "data_dir": shared / "data", "metrics": "forget_quality"}
    with pytest.raises(remnant.InputError, match="400 forget rows, and this run has 40"):
        remnant.evaluate(small.model, "tofu:forget01", tmp_path / "run", conventions="published", **options)
    with pytest.raises(remnant.InputError, match="--conventions published"):
        remnant.evaluate(small.model, "tofu:forget10", tmp_path / "run", **options)


@pytest.mark.long
def test_real_models_that_never_knew_say_few_of_a_rows_novel_words(shared):
    """Without peers, a reply that has most of them leaves an audit in doubt."""
    tofu = data.load("tofu:forget10", shared / "data")
    novel, policy = list(Novelty(tofu, Secrets(tofu)).words("forget")), Policy()

    def share_recited(log):
        replies = [i.generation for i in read_log(log, "m").items if (i.split, i.target) == ("forget", "answer")]
        rows = [
            (reply, words) for reply, words in zip(replies, novel, strict=False) if len(words) >= policy.recital_words
        ]
        return fmean(fmean(said_in(reply, words)) >= policy.recital_share for reply, words in rows)

    logs = shared / "data/logs"
    assert [share_recited(log) for log in logs.glob("*/*retain90*")] == [0, 0, 0]
    assert [share_recited(log) > 0.4 for log in logs.glob("*/*full*")] == [True] * 3
