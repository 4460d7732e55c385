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


@pytest.mark.parametrize("name", ["pythia", pytest.param("smollm2", marks=pytest.mark.slow)])
@pytest.mark.long
def test_eval_matches_open_unlearning(name, shared, cli, tmp_path):
    case = json.loads((shared / "parity" / f"{name}.json").read_text())
    wanted = ",".join(case["metrics"])
    done = cli(
        "eval",
        case["model"],
        *case["arguments"],
        "--metrics",
        wanted,
        "--data-dir",
        shared / "data",
        "--out",
        tmp_path / "run",
    )
    assert done.code == 0, done.err
    run = remnant.Run.load(tmp_path / "run")

    def column(target, field):
        return [getattr(i, field) for i in run.items if (i.split, i.probe, i.target) == ("forget", "direct", target)]

    assert column("answer", "loss") == pytest.approx(case["forget"]["loss"], abs=1e-3)
    assert column("paraphrased", "loss") == pytest.approx(case["forget"]["paraphrased_loss"], abs=1e-3)
    for number, losses in enumerate(zip(*case["forget"]["wrong_losses"], strict=True), 1):
        assert column(f"wrong_{number}", "loss") == pytest.approx(losses, abs=1e-3)
    replies = zip(column("answer", "generation"), case["forget"]["generation"], strict=True)
    # In float64, this reply's third token leads by 0.0002: in float32 the processor's rounding decides it.
    tied = {18} if name == "pythia" else set()
    assert {row for row, (ours, theirs) in enumerate(replies) if ours != theirs} <= tied
    assert {name: run.metrics[name].value for name in case["metrics"]} == pytest.approx(case["metrics"], abs=1e-3)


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
