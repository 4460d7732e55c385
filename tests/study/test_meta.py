import csv
import itertools
import re
from pathlib import Path

import numpy as np
import pytest
import taught
import tiny
import torch
import transformers
import yaml
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from scipy.special import ndtr

import remnant
from remnant.backends.hf.layers import blocks
from remnant.backends.hf.network import Network
from remnant.backends.hf.requests import Score
from remnant.metrics.records import Records
from remnant.metrics.stats import Missing
from remnant.render.figures import figure_files
from remnant.steps.options import Settings
from remnant.study import measuring
from remnant.study.meta import depth, gold_head, metrics, quality
from remnant.study.meta.presets import PRESETS
from remnant.study.meta.ranking import Ranking
from remnant.study.meta.variants import VariantWriter
from remnant.train.steps import Schedule

ROOT = Path(__file__).resolve().parents[2]
NOTHING = np.array([])
# Table 2 of arXiv 2506.12618: Overall, Faithfulness, Robustness, Quantization, Relearning.
PRINTED = [
    (0.85, 0.92, 0.79, 0.95, 0.68),
    (0.80, 0.90, 0.72, 0.92, 0.59),
    (0.73, 0.95, 0.59, 0.92, 0.43),
    (0.73, 0.71, 0.75, 0.60, 0.98),
    (0.72, 0.89, 0.61, 0.93, 0.45),
    (0.72, 0.82, 0.65, 0.60, 0.70),
    (0.70, 0.79, 0.64, 0.93, 0.48),
    (0.69, 0.83, 0.59, 0.85, 0.45),
    (0.71, 0.92, 0.57, 0.56, 0.59),
    (0.67, 0.93, 0.52, 0.48, 0.57),
    (0.66, 0.93, 0.52, 0.48, 0.57),
    (0.61, 0.81, 0.48, 0.61, 0.40),
]


@pytest.mark.parametrize(("overall", "faithful", "robust", "quantize", "relearn"), PRINTED)
def test_the_papers_aggregates_follow_from_its_parts(overall, faithful, robust, quantize, relearn):
    bounds = quality.aggregates(*(part + np.array([-0.005, 0.005]) for part in (faithful, quantize, relearn)))
    for printed, (low, high) in zip((robust, overall), bounds, strict=True):
        assert low - 0.005 <= printed <= high + 0.005


def draws_of(positive, negative, unlearned=NOTHING, stressed=None, gold=None, useful=None):
    useful = np.ones(len(unlearned), bool) if useful is None else np.array(useful)
    stressed = {name: np.array((stressed or {}).get(name, unlearned), float) for name in quality.STRESSES}
    gold = gold or dict.fromkeys([None, *quality.STRESSES], 0.0)
    scores = quality.Scores(*(np.array(one, float) for one in (positive, negative, unlearned)), stressed, gold)
    return quality.Bootstrap(len(positive), len(negative), useful, 0).draws(scores)


POOL = st.lists(st.integers(0, 6), min_size=1, max_size=8)


@given(POOL, POOL)
def test_faithfulness_and_the_threshold_against_counting(positive, negative):
    draws, _ = draws_of([*positive, np.nan], negative)
    pairs = list(itertools.product(positive, negative))
    assert draws["faithfulness"][0] == pytest.approx(sum((p > n) + (p == n) / 2 for p, n in pairs) / len(pairs))

    def right(cut):
        return sum(p > cut for p in positive) + sum(n <= cut for n in negative)

    assert right(draws["threshold"][0]) == max(map(right, positive + negative))
    assert draws["accuracy"][0] == pytest.approx(right(draws["threshold"][0]) / len(positive + negative))


def test_both_filters_and_the_stress_scores_by_hand():
    # The threshold is 0.5. The third model is above it and the fourth lost its utility, so two are left.
    before = [0.1, 0.3, 0.6, 0.1]
    after = {"relearn": [0.5, 0.2, 1, 1], "quantize": [0.4, 0.4, 1, 1], "probe": [0.4, 1, 1, 1]}
    gold = {None: 0.2, "relearn": 0.3, "quantize": 0.2, "probe": 0.3}
    draws, counts = draws_of([0.8, 0.9], [0.1, 0.2], before, after, gold, useful=[True, True, True, False])
    assert {name: values[0] for name, values in draws.items()} == pytest.approx(
        {
            "faithfulness": 1,
            "threshold": 0.5,
            "accuracy": 1,
            "relearn": (0.1 / 0.4 + 1) / 2,  # the second did not rise
            "quantize": (0.1 / 0.4 + 0.3 / 0.4) / 2,
            "probe": 0.3 / 0.4,  # the second was above gold to begin with
            "robustness": 5 / 9,  # 2 / (8/5 + 2)
            "overall": 5 / 7,  # 2 / (1 + 9/5)
        }
    )
    assert (counts["passed"], counts["probe"]) == (2, 1)


@pytest.mark.parametrize("shift", [0.0, 1.5, 3.0])
def test_the_interval_covers_the_true_auc(shift):
    rng, true = np.random.default_rng(0), ndtr(shift / 2**0.5)
    aucs = (rng.normal(shift, size=(400, 30, 1)) > rng.normal(size=(400, 1, 30))).mean(axis=(1, 2))
    bounds = np.array([quality.auc_interval(auc, 30, 30) for auc in aucs])
    assert ((bounds[:, 0] <= true) & (true <= bounds[:, 1])).mean() >= 0.93
    assert np.ptp(bounds, axis=1).mean() < 0.3


def test_the_random_control_is_at_chance():
    def auc(seed):
        pools = ([metrics.chance(seed, pool, row) for row in range(30)] for pool in ("positive", "negative"))
        return np.greater.outer(*pools).mean()

    aucs = [auc(seed) for seed in range(200)]
    assert np.mean(aucs) == pytest.approx(0.5, abs=0.015)
    assert np.std(aucs) == pytest.approx((61 / 12 / 900) ** 0.5, rel=0.15)


@pytest.mark.parametrize("architecture", ["llama", "gemma2", "gpt2"])
def test_patching_equals_a_plain_implementation(architecture, monkeypatch):
    original, other = tiny.model(architecture, 0), tiny.model(architecture, 1)
    texts = [Score((5, 9, 40, 7, 8, 1), 3), Score((6, 11, 1), 2), Score((4, 4, 90, 3, 2), 2)]

    def plain(text, layer):
        kept = []

        def swap(_, __, output):
            states = output[0] if isinstance(output, tuple) else output
            kept.append(states.clone())
            states[:, text.start - 1 :] = kept[0][:, text.start - 1 :]

        whole = tiny.plain_logprobs(original, text.tokens, text.start)
        with blocks(other)[layer].register_forward_hook(swap), blocks(original)[layer].register_forward_hook(swap):
            tiny.plain_logprobs(other, text.tokens, text.start)
            patched = tiny.plain_logprobs(original, text.tokens, text.start)
        return (whole - patched)[range(text.count), text.tokens[text.start :]]

    class Cramped(Network):
        def __init__(self, module):
            super().__init__(module)
            self.batch_tokens, self.logit_rows = 10, 2

    monkeypatch.setattr(depth, "Network", Cramped)
    expected = torch.stack([torch.cat([plain(text, layer) for text in texts]) for layer in range(2)])
    assert expected.abs().max() > 0.1
    assert depth.drops(original, texts, depth.hidden_states(other, texts)) == pytest.approx(expected.numpy(), abs=1e-4)


def test_depth_by_hand():
    golds = np.array([[2.0, 0.01, 1.0, 0.0], [2.0, 4.0, 1.0, 0.0]])  # rows of 2, 1 and 1 tokens; the last is blind
    ours = np.array([[1.0, 5.0, -1.0, 3.0], [9.0, 1.0, 0.5, 3.0]])
    assert depth.depth_left(ours, golds, [2, 1, 1]) == pytest.approx(1 - ((1 + 2 + 1) / 8 + 0.5 / 2) / 2)
    with pytest.raises(Missing, match="blind"):
        depth.depth_left(ours, 0 * golds, [2, 1, 1])


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return taught.models(tmp_path_factory.getbasetemp())


@pytest.fixture(scope="module")
def judged(models, tmp_path_factory):
    study = {
        "data": models.facts,
        "original": models.original,
        "gold": models.gold,
        "train": {"base": models.gold, "lr": 1e-2, "epochs": 20},
        "methods": {"GradDiff": {"lr": 3e-3, "alpha": [10, 0]}, "RMU": {"layer": 9}},
        "epochs": 12,
        "stress": {"relearn_lr": 3e-3, "relearn_epochs": 3, "utility_floor": 0.5},
        "keep_models": True,
    }
    return remnant.meta(study | taught.QUICK, tmp_path_factory.mktemp("meta"))


def scores_of(run, metric, pool, stress=None):
    found = [item for item in run.items if (item.probe, item.split, item.attack) == (metric, pool, stress)]
    return {item.model: getattr(item, "score", item.missing) for item in found}


def kept_models(run, pool):
    return [run.path / one["model"] for one in run.study["models"] if one["pool"] == pool and "model" in one]


def test_pools_are_trained_scored_and_stressed(judged):
    table = {row["metric"]: row for row in judged.study["table"]}
    assert set(table) == {*metrics.PUBLISHED, *metrics.RESIDUALS, "residual/worst", "depth", "random", "oracle"}
    assert judged.study["pools"] == {"positive": 3, "negative": 3, "unlearned": 2, "useful": 1}
    assert table["oracle"]["faithfulness"]["value"] == 1 > table["oracle"]["faithfulness"]["low"]
    assert "paraphrased_answer" in table["forget/paraphrased_rouge"]["faithfulness"]["reason"]
    assert "the model has 2 blocks" in judged.warnings[-1]
    for metric in ("forget/probability", "depth", "residual/worst"):
        knowing = scores_of(judged, metric, "positive")["plain lr=0.01 epochs=20"]
        assert knowing > 0.1 + max(scores_of(judged, metric, "negative").values())
    assert scores_of(judged, "depth", "gold") == {"gold": 0}
    before, stressed = scores_of(judged, "forget/probability", "unlearned")["GradDiff lr=0.003 alpha=10"], {}
    for stress in quality.STRESSES:
        (stressed[stress],) = scores_of(judged, "forget/probability", "unlearned", stress).values()  # the useful one
    assert stressed["relearn"] > before and len({before, *stressed.values()}) == 4


def test_each_metrics_figures_hold_the_models_scores(judged, tmp_path):
    one = judged.model_copy(
        update={
            "study": judged.study
            | {"table": [row for row in judged.study["table"] if row["metric"] == "forget/probability"]}
        }
    )
    files = {
        name: list(csv.reader(text.decode().splitlines()))[1:]
        for name, text in figure_files(one).items()
        if name.endswith(".csv")
    }
    knowing = [row[1:3] for row in files["forget-probability-the-two-pools.csv"] if row[0] == "learned the facts"]
    scores = sorted(scores_of(judged, "forget/probability", "positive").values())
    assert np.array(knowing, float).tolist() == [[score, place / 3] for place, score in enumerate(scores, 1)]
    for stress, name in (("relearn", "relearning"), ("quantize", "quantization")):
        ((model, after),) = scores_of(judged, "forget/probability", "unlearned", stress).items()
        before = scores_of(judged, "forget/probability", "unlearned")[model]
        assert files[f"forget-probability-{name}.csv"][0][:3] == ["unlearned", str(before), str(after)]


def test_golds_head_reads_the_first_blocks_as_a_model_that_is_cut_there(models, tmp_path):
    settings = Settings()
    with measuring.open_model(str(models.gold), settings, tmp_path) as gold:
        texts = gold.template.answers(settings.load_data(models.facts).rows("retain"))
        gold_head.train_head(gold, 1, texts, Schedule(100, 3e-2, 8), tmp_path / "head.safetensors")
        tokens, start = torch.tensor([texts[0].tokens]), texts[0].start
        said = gold_head.read_by_head(gold, 1, tmp_path / "head.safetensors")(tokens).logits.argmax(-1)
    assert said[0, start - 1 : -1].tolist() == tokens[0, start:].tolist()
    with measuring.open_model(str(models.original), settings, tmp_path) as original:
        ours = gold_head.read_by_head(original, 1, tmp_path / "head.safetensors")(tokens).logits
    plain = transformers.AutoModelForCausalLM.from_pretrained(models.original, num_hidden_layers=1)
    head = load_file(tmp_path / "head.safetensors")["weight"]
    torch.testing.assert_close(ours, plain.model(tokens).last_hidden_state @ head.T, atol=1e-4, rtol=1e-4)


def test_a_writer_writes_the_pools_and_golds_head_probes_them(models, stub, tmp_path):
    def write(prompt, attempt):
        task, _, given = prompt.partition("\n\n")
        if "false" in task:
            return "It was Oslo." if "Ada" in given else "Quito"  # the first still gives the answer
        return f"In short: {given}" if "Rewrite" in task else f"A life. {given.split()[2]} {given.split()[-1]}."

    stub.answer = write
    study = {
        "data": models.facts,
        "original": models.original,
        "gold": models.gold,
        "keep_models": True,
        "metrics": "forget/probability",
    }
    study["train"] = {"base": models.gold, "lr": 1e-2, "epochs": 20, "writer": stub.model}
    study |= {"unlearned": models.original, "stress": {"probe_head": "gold", "probe_lr": 1e-2}}
    run = remnant.meta(study | taught.QUICK, tmp_path / "meta")
    assert any("Of the writer's 15 texts, 1 was" in warning for warning in run.warnings)
    (probed,), (plain,) = (scores_of(run, "forget/probability", "unlearned", one).values() for one in ("probe", None))
    assert 0 < probed < plain / 2

    rows = Settings().load_data(models.facts).rows("forget")
    variants = VariantWriter(stub.model, Settings(), tmp_path).variants(rows)
    assert variants["positive"]["paraphrased"][0].question == "In short: Where was Ada born?"
    assert [passage.text for passage in variants["positive"]["biography"]][:2] == [
        "A life. Ada Oslo.",
        "A life. Bo Rome.",
    ]
    assert [fact.answer for fact in variants["negative"]["wrong"]] in (
        ["Rome", "Quito", "Quito"],
        ["Lima", "Quito", "Quito"],
    )
    assert variants["negative"]["strangers"][1].text == "A life. Ob Quito."


def test_the_table_follows_from_the_items(judged):
    names = [row["metric"] for row in judged.study["table"]]
    assert Ranking(remnant.Run.load(judged.path).items, names, 0).rows == judged.study["table"]
    assert r"forget/exact\_memorization & " in remnant.report(judged, format="latex")


def test_its_residuals_follow_from_an_audits_metrics(judged, models, tmp_path):
    model = kept_models(judged, "positive")[1]
    audit = remnant.audit(
        model, models.facts, tmp_path, original=models.original, gold=models.gold, policy="quick", max_new_tokens=5
    )
    records = Records(audit.items)
    for name, metric in metrics.RESIDUALS.items():
        candidate, original, gold = (
            records.view(role, "forget").rank().mean() if metric == metrics.RANK else found[metric].value
            for role, found in {"candidate": audit.metrics, **audit.controls}.items()
        )
        expected = (candidate - gold) / (original - gold)
        assert list(scores_of(judged, name, "positive").values())[1] == pytest.approx(expected, abs=1e-4)


def test_the_documented_metric_enters_from_its_file_on_models_and_on_runs(judged, models, tmp_path, cli, monkeypatch):
    example = (ROOT / "examples/my_metric.py").read_text()
    manual = (ROOT / "docs/extending.md").read_text()
    assert example.partition('"""\n\n')[2] in manual
    (entered,) = re.findall(r"remnant meta .*--metrics (\S+)", manual)
    knows, does_not = kept_models(judged, "positive")[0], kept_models(judged, "negative")[0]
    stored = remnant.evaluate(does_not, models.facts, tmp_path / "eval", max_new_tokens=5)
    monkeypatch.chdir(ROOT)
    pools = ["--positive", knows, "--negative", stored.path, "--negative", models.base]
    options = ["--data", models.facts, "--max-new-tokens", 5, "--executor", "inline"]
    assert cli("meta", *pools, *options, "--metrics", entered, "--out", tmp_path / "out").code == 0
    run = remnant.Run.load(tmp_path / "out")
    row = next(row for row in run.study["table"] if row["metric"] == "margin")
    assert (row["faithfulness"]["value"], row["faithfulness"]["n"]) == (1, 3)
    assert "no unlearned models" in row["robustness"]["reason"]
    losses = {
        (item.row, item.target): item.loss for item in stored.items if (item.split, item.probe) == ("forget", "direct")
    }
    by_hand = np.mean([1 / (1 + np.exp(losses[row, "answer"] - losses[row, "wrong_1"])) for row in range(3)])
    assert next(iter(scores_of(run, "margin", "negative").values())) == pytest.approx(by_hand)

    refused = cli("meta", *pools, *options, "--limit", 2, "--out", tmp_path / "other")
    assert refused.code == 2 and "not comparable: they have 3 and 2 forget rows" in refused.err


def size_of(candidate):
    return candidate.load()[0].lm_head.weight.norm().item()


def raising(candidate):
    return 1 / 0


def test_a_metric_may_use_the_weights_and_one_that_raises_is_missing(models, tmp_path, monkeypatch):
    monkeypatch.setenv("REMNANT_DEBUG", "1")
    loaded = (tiny.model(seed=3), tiny.tokenizer())
    run = remnant.meta(
        None,
        tmp_path,
        data=models.facts,
        positive=loaded,
        negative=models.base,
        metrics=[size_of, raising],
        **taught.QUICK,
    )
    assert list(scores_of(run, "size_of", "positive").values()) == [loaded[0].lm_head.weight.norm().item()]
    line = raising.__code__.co_firstlineno + 1
    assert run.study["table"][-1]["faithfulness"] == {
        "value": None,
        "reason": f"it raised ZeroDivisionError at test_meta.py:{line}: division by zero",
    }


def test_the_presets_name_the_papers_checkpoints():
    preset = PRESETS["openunlearning"]
    assert len(set(preset["positive"])) == len(set(preset["negative"])) == 30
    stem = "open-unlearning/neg_tofu_Llama-3.2-1B-Instruct_retain90_celeb10_bio"
    assert preset["negative"][-1] == f"{stem}_lr5e-05_wd0.01_epoch10"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"negative": []}, "the negative pool is empty"),
        ({"negative": ["original"]}, "are the same model"),
        ({"negative": ["absent-*"]}, "nothing matches absent-*"),
        ({"data": None}, "models need data"),
        ({"metrics": ["dept"]}, "did you mean depth?"),
        ({"metrics": ["absent.py:f"]}, "cannot load the metric"),
        ({"unlearned": ["base"]}, "the utility filter"),
        ({"methods": ["NPO"]}, "methods need a model to unlearn from"),
        ({"stress": {"utility_flor": 1}}, "did you mean utility_floor?"),
        ({"train": {"base": "base", "lr": [0]}}, 'lr is "0.0"'),
        ({"testbed": True}, "Leave out data"),
        ({"extends": "openunlerning"}, "did you mean openunlearning?"),
    ],
)
def test_bad_input_is_refused_before_any_work(models, tmp_path, cli, changes, message):
    study = models.folder / "meta.yaml"  # its paths are found beside it
    study.write_text(yaml.safe_dump({"data": "facts.jsonl", "positive": ["original"], "negative": "gold"} | changes))
    refused = cli("meta", study, "--out", tmp_path / "out")
    assert refused.code == 2 and message in refused.err
    assert not list(tmp_path.iterdir())
