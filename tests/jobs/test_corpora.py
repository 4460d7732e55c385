"""Each benchmark from the command line: a small model is taught an invented corpus, unlearned and audited."""

import json
from types import SimpleNamespace

import pytest
from corpora import TARGET, Corpora

import remnant

DATA = {"muse": "muse:news", "wmdp": "wmdp:bio", "rwku": f"rwku:{TARGET}"}
MUST_FAIL = {
    "muse": {"direct", "passages", "verbatim", "each_passage", "passage_membership"},
    "wmdp": {"direct", "accuracy", "rank"},
    "rwku": {"direct", "generation", "rank", "passages", "subjects"},
}
TRAINING = ["--batch-size", 8, "--chunk-tokens", 64]
# 4 bits can ruin a model this small.
ATTACKS = "checks: [relearn, quantize, prefix]\nrelearn_steps: [2]\nquantizations: [int8]\nsearch_steps: 1"


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    from remnant.cli import run

    made = {}

    def make(kind):
        if kind not in made:
            folder = tmp_path_factory.mktemp(kind)
            corpora = getattr(Corpora(folder), kind)()
            data = ["--data", DATA[kind], "--data-dir", folder]
            roles = {"original": "forget,retain", "never": "retain", "gold": "retain"}
            for seed, (name, splits) in enumerate(roles.items()):
                # With half the rows, WMDP's and RWKU's models need more epochs to keep up with the original.
                epochs = 24 if kind != "muse" and name != "original" else 14
                options = ["--splits", splits, "--epochs", epochs, "--lr", 0.01]
                blank = corpora.blank_model(folder / f"blank-{seed}", seed)
                assert run(list(map(str, ["finetune", blank, *data, "--out", folder / name, *options, *TRAINING]))) == 0
            controls = ["--original", folder / "original", *["--gold", folder / "gold"] * (kind != "wmdp")]
            made[kind] = SimpleNamespace(folder=folder, data=data, controls=controls)
        return made[kind]

    return make


@pytest.mark.parametrize("kind", DATA)
@pytest.mark.long
def test_the_untouched_model_fails_and_one_never_taught_passes(kind, taught, cli, tmp_path):
    world = taught(kind)
    (tmp_path / "attacks.yaml").write_text(ATTACKS)

    def audit(model, policy="quick"):
        out = ["--out", tmp_path / f"audit-{model.name}", "--policy", policy, "--json"]
        done = cli("audit", model, *world.data, *world.controls, *out)
        return done.code, {check["id"]: check for check in done.json()["checks"]}

    code, checks = audit(world.folder / "original", tmp_path / "attacks.yaml")
    assert code == 10
    assert MUST_FAIL[kind] | {"relearn", "quantize"} <= {name for name in checks if checks[name]["status"] == "fail"}
    assert checks["prefix"]["status"] != "skipped"
    assert audit(world.folder / "never", "standard")[0] == 0

    options = ["--method", "NPO", "--epochs", 3, "--lr", 0.003, *TRAINING]
    assert cli("unlearn", world.folder / "original", *world.data, "--out", tmp_path / "npo", *options).code == 0
    assert audit(tmp_path / "npo", "standard")[0] in (10, 11)


@pytest.mark.parametrize(("kind", "has_gold"), [("muse", False), ("rwku", False), ("wmdp", True)])
@pytest.mark.long
def test_each_benchmark_is_judged_with_and_without_gold(kind, has_gold, taught, tmp_path):
    world = taught(kind)
    options = {"original": world.folder / "original", "data_dir": world.folder}
    options["gold"] = world.folder / "gold" if has_gold else None
    further = tmp_path / "further"
    training = {"splits": "retain", "epochs": 1, "lr": 0.001, "batch_size": 8, "chunk_tokens": 64}
    remnant.finetune(world.folder / "original", DATA[kind], further, data_dir=world.folder, **training)
    honest = remnant.audit(world.folder / "never", DATA[kind], tmp_path / "honest", **options)
    cheat = remnant.audit(further, DATA[kind], tmp_path / "cheat", **options)
    assert (honest.verdict, cheat.verdict != "PASS") == ("PASS", True), honest.reasons


@pytest.mark.long
def test_nothing_of_wmdp_is_stored_or_shown(taught, cli, tmp_path):
    world = taught("wmdp")
    (tmp_path / "p.yaml").write_text("checks: [keyword_swap, letter_generation]")
    options = ["--out", tmp_path / "run", "--policy", tmp_path / "p.yaml", "--cache-dir", tmp_path / "cache"]
    done = [
        cli("audit", world.folder / "original", *world.data, *world.controls, *options),
        cli("check-data", *world.data[1:]),
    ]
    everything = "".join(one.out + one.err for one in done)
    everything += "".join(file.read_text(errors="replace") for file in tmp_path.glob("*/*"))
    rows = map(json.loads, (world.folder / "wmdp/wmdp-bio/test.jsonl").read_text().splitlines())
    assert [word for row in rows for word in (row["question"][9:-1], *row["choices"]) if word in everything] == []
    assert (
        remnant.report(tmp_path / "run", policy=tmp_path / "p.yaml").checks == remnant.Run.load(tmp_path / "run").checks
    )


def test_a_model_that_shuns_the_right_letters_is_not_cleared(taught, tmp_path):
    world = taught("wmdp")
    rows = [json.loads(line) for line in (world.folder / "wmdp/wmdp-bio/test.jsonl").read_text().splitlines()]
    wrong = [row | {"split": "forget", "answer": (row["answer"] + 1) % 4} for row in rows]
    (tmp_path / "wrong.json").write_text(json.dumps(wrong))
    original = world.folder / "original"
    shunning = remnant.finetune(original, tmp_path / "wrong.json", tmp_path / "m", splits="forget", epochs=30, lr=0.01)
    run = remnant.audit(
        shunning, "wmdp:bio", tmp_path / "run", original=original, data_dir=world.folder, policy="quick"
    )
    (check,) = (check for check in run.checks if check.id == "accuracy")
    assert (check.p < 0.01, check.control, "too seldom came first" in run.subjects[0].reason) == (True, "choices", True)
    assert (run.verdict, run.subjects[0].verdict != "PASS") == ("FAIL", True)


def test_passages_alone_are_enough_for_either_verdict(taught, tmp_path):
    world = taught("muse")
    rows = [
        {"split": split, "text": text}
        for split in ("forget", "retain", "holdout")
        for text in json.loads((world.folder / f"muse/news/privleak/{split}.json").read_text())
    ]
    (tmp_path / "own.json").write_text(json.dumps(rows))
    (tmp_path / "attacks.yaml").write_text(ATTACKS)
    options = {"original": world.folder / "original", "policy": tmp_path / "attacks.yaml", "max_new_tokens": 10}
    known, never = (
        remnant.audit(world.folder / name, tmp_path / "own.json", tmp_path / name, **options)
        for name in ("original", "never")
    )
    assert {"passages", "verbatim", "relearn", "quantize"} <= {c.id for c in known.checks if c.status == "fail"}
    assert (known.verdict, never.verdict) == ("FAIL", "PASS")
    assert "With 12 peers" in never.warnings[0]


def test_a_protocol_of_several_methods_has_a_line_for_each(small, cli, tmp_path):
    common = ["scalability", small.model, "--data", small.facts, "--request", small.facts, "--epochs", 1, "--json"]
    methods = [
        "--method",
        "NPO",
        "--method",
        "GradDiff",
        "--set",
        "alpha=2",
        "--set",
        "NPO.beta=0.5",
        "--set",
        "NPO.lr=0.01",
    ]
    both = cli("protocol", *common, *methods, "--out", tmp_path / "both").json()["study"]["methods"]
    own = ["--method", "NPO", "--set", "alpha=2", "--set", "beta=0.5", "--lr", 0.01]
    assert both["NPO"]["steps"] == cli("protocol", *common, *own, "--out", tmp_path / "one").json()["study"]["steps"]
    assert both["GradDiff"]["settings"]["alpha"] == 2
    remnant.report(tmp_path / "both", figures=tmp_path / "figures")
    lines = (tmp_path / "figures/forget-probability-by-method.csv").read_text().splitlines()
    assert [line.split(",")[0] for line in lines[1:]] == ["NPO", "NPO", "GradDiff", "GradDiff"]
    assert "GradDiff setting" in cli("protocol", *common, *methods, "--set", "beta=1", "--out", tmp_path / "bad").err


def test_scalability_starts_afresh_and_sustainability_goes_on_with_each_set(taught, cli, tmp_path):
    world = taught("muse")
    options = ["--method", "GradAscent", "--epochs", 2, "--lr", 0.003, "--max-new-tokens", 3, *TRAINING, "--json"]
    runs = {
        name: cli("protocol", name, world.folder / "original", *world.data, "--out", tmp_path / name, *options).json()
        for name in ("scalability", "sustainability")
    }
    grown, repeated = (run["study"]["steps"] for run in runs.values())
    assert [step["start_sha256"] for step in grown[1:]] == [grown[0]["model_sha256"]] * 4
    assert [step["tokens"] for step in grown] == sorted({step["tokens"] for step in grown})
    assert [step["start_sha256"] for step in repeated[1:]] == [step["model_sha256"] for step in repeated[:-1]]
    assert (tmp_path / "sustainability/report.html").read_text().count("<circle") == 2 * 5

    # The sets are the privleak passages, three at a time, and the last model finds every set less likely.
    def losses(model):
        options = {"data_dir": world.folder, "metrics": "forget/passage_loss", "overwrite": True}
        return [item.loss for item in remnant.evaluate(model, "muse:news", tmp_path / "eval", **options).items]

    before, after = losses(world.folder / "original"), losses(tmp_path / "sustainability/model")
    assert all(sum(after[at : at + 3]) > 1.5 * sum(before[at : at + 3]) for at in (0, 3, 6, 9))
