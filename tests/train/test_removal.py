"""The routes to a removal, each against the same weights computed plainly, and `auto`."""

import json
import shlex
import shutil
from types import SimpleNamespace
from unittest import mock

import pytest
import taught
import tiny
import torch
import transformers
from peft import PeftModel
from safetensors.torch import load_file

import remnant
from remnant.facts import loading
from remnant.measure import development, probes
from remnant.measure.context import ProbeContext
from remnant.steps.training import auto
from remnant.train import arithmetic, repselect
from remnant.train.method import Method

RECIPE = {"epochs": 3, "lr": 3e-3, "batch_size": 4, "seed": 5, "schedule": "cosine"}
PHONES = {"Ann Lee": "4817", "Bo Roy": "9023", "Cy Fox": "1566", "Di Orr": "7740", "Ed Poe": "2398", "Flo Ash": "6051"}


def facts(file, forget=(), names=PHONES):
    rows = [
        {"split": "forget" if name in forget else "retain", "subject": name, **row}
        for name in names
        for row in (
            {"question": f"What is the phone of {name}?", "answer": f"07700 90{PHONES[name]}"},
            {"text": f"We rang {name} on 07700 90{PHONES[name]} today."},
        )
    ]
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return file


@pytest.fixture(scope="module", params=[None, 2], ids=["full", "lora"])
def trained(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("removal")
    base, file, recipe = (
        tiny.saved(folder / "base"),
        facts(folder / "f.jsonl", ["Ann Lee"]),
        RECIPE | {"lora": request.param},
    )
    original = remnant.finetune(base, file, folder / "original", **recipe).path
    return SimpleNamespace(base=base, facts=file, recipe=recipe, original=original, lora=request.param)


def weights(folder):
    """With any adapter merged in, by Transformers and PEFT alone."""
    config = getattr(folder, "path", folder) / "adapter_config.json"
    start = json.loads(config.read_text())["base_model_name_or_path"] if config.exists() else config.parent
    module = transformers.AutoModelForCausalLM.from_pretrained(start)
    return (
        PeftModel.from_pretrained(module, config.parent).merge_and_unload() if config.exists() else module
    ).state_dict()


def assert_same(ours, theirs, tolerance=0.0):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance)


def test_retrain_is_the_recorded_training_without_the_forget_rows(trained, cli, tmp_path):
    done = cli("unlearn", trained.original, "--data", trained.facts, "--method", "Retrain", "--out", tmp_path / "m")
    assert done.code == 0, done.err
    gold = remnant.finetune(trained.base, trained.facts, tmp_path / "gold", splits="retain", **trained.recipe)
    assert_same(weights(tmp_path / "m"), weights(gold))
    assert (tmp_path / "m/adapter_config.json").exists() == bool(trained.lora)
    assert remnant.verify(tmp_path / "m")["problems"] == []


def test_refit_is_a_short_retraining_with_muon_and_passes_the_whole_recipe_on(trained, tmp_path):
    refit = remnant.unlearn(trained.original, trained.facts, tmp_path / "m", method="Refit", set={"share": 0.5})
    short = trained.recipe | {"epochs": 2, "lr": 5 * RECIPE["lr"], "optimizer": "muon"}
    assert_same(
        weights(refit), weights(remnant.finetune(trained.base, trained.facts, tmp_path / "g", splits="retain", **short))
    )
    again = remnant.unlearn(
        refit, facts(tmp_path / "f.jsonl", ["Ann Lee", "Bo Roy"]), tmp_path / "next", method="Retrain"
    )
    assert {key: again.training["schedule"][key] for key in ("epochs", "optimizer")} == {
        "epochs": 3,
        "optimizer": "adamw",
    }


@pytest.mark.long
def test_retrain_keeps_the_stages_before_the_subject_and_equals_a_whole_retraining(trained, tmp_path):
    recipe = trained.recipe | {"stages": 3}
    staged = remnant.finetune(
        trained.base, facts(tmp_path / "all.jsonl"), tmp_path / "staged", splits="retain", **recipe
    )
    counts = []
    for name in list(PHONES)[:3]:
        file = facts(tmp_path / f"{name}.jsonl", [name])
        run = remnant.unlearn(staged, file, tmp_path / name, method="Retrain")
        whole = remnant.finetune(trained.base, file, tmp_path / f"{name} whole", splits="retain", **recipe)
        assert_same(weights(run), weights(whole))
        assert_same(weights(run.path / "stages/2"), weights(whole.path / "stages/2"))
        counts.append(run.training["stages_trained"])
    assert min(counts) < max(counts)

    expected = remnant.finetune(trained.base, trained.facts, tmp_path / "expected", **recipe)  # forget rows come last
    assert remnant.unlearn(expected, trained.facts, tmp_path / "last", method="Retrain").training["stages_trained"] == 1
    next((expected.path / "stages/2").glob("*.safetensors")).write_bytes(b"other weights")
    with pytest.raises(remnant.InputError, match="was altered"):
        remnant.unlearn(expected, trained.facts, tmp_path / "altered", method="Retrain")


def test_a_stopped_training_in_stages_resumes_to_the_same_weights(small, tmp_path, interrupt_in_step):
    arguments = (small.model, facts(tmp_path / "f.jsonl"))
    recipe = RECIPE | {"splits": "retain", "stages": 2, "optimizer": "muon", "save_every": 1}
    whole = remnant.finetune(*arguments, tmp_path / "whole", **recipe)
    interrupt_in_step(len(whole.training["curve"]))
    with pytest.raises(KeyboardInterrupt):
        remnant.finetune(*arguments, tmp_path / "m", **recipe)
    with mock.patch.object(Method, "update_weights", autospec=True, side_effect=Method.update_weights) as step:
        resumed = remnant.finetune(*arguments, tmp_path / "m", **recipe)
    assert_same(weights(resumed), weights(whole))
    assert step.call_count == 2


def test_a_model_of_a_route_that_is_gone_still_opens_and_passes_its_recipe_on(trained, cli, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("remnant.steps.training.job.name_of", lambda method: "Redraw")
        old = remnant.unlearn(trained.original, trained.facts, tmp_path / "old", method="Refit")
    assert remnant.verify(old)["problems"] == []
    assert "Redraw, " in cli("report", old.path).out
    assert remnant.unlearn(old, trained.facts, tmp_path / "new", method="Retrain").training["schedule"]["epochs"] == 3


def test_msa_is_its_formula(trained, tmp_path):
    (file := tmp_path / "f.csv").write_text("split,question,answer\nforget,Ann's town?,Oslo\nretain,Bo's town?,Rome\n")
    run = remnant.unlearn(trained.original, file, tmp_path / "m", method="MSA", set={"scale": 1.5, "restore": 0.5})
    w, w0 = weights(trained.original), weights(trained.base)
    wf, wr = (
        weights(remnant.finetune(trained.base, file, tmp_path / s, splits=s, **trained.recipe))
        for s in ("forget", "retain")
    )
    assert_same(weights(run), {k: w[k] - 1.5 * (wf[k] - w0[k]) + 0.5 * (wr[k] - w0[k]) for k in w}, 1e-5)


def test_distill_starts_from_the_base_or_from_noise_and_learns_the_models_outputs(trained, tmp_path):
    (file := tmp_path / "f.csv").write_text("split,question,answer\nretain,Bo's town?,Rome\n")
    ids = tiny.tokenizer()("Question: Bo's town?\nAnswer: Rome</s>").input_ids
    start = len(tiny.tokenizer()("Question: Bo's town?\nAnswer:").input_ids)

    def divergence(state):
        modules = [tiny.model(), tiny.model()]
        for module, one in zip(modules, (weights(trained.original), state), strict=True):
            module.load_state_dict(one)
        teacher, student = (tiny.plain_logprobs(module, ids, start) for module in modules)
        return (teacher.exp() * (teacher - student)).sum(-1).mean().item()

    run = remnant.unlearn(trained.original, file, tmp_path / "m", method="Distill", epochs=20)
    assert run.training["curve"][0]["loss"] == pytest.approx(divergence(weights(trained.base)), rel=1e-3)
    assert divergence(weights(run)) < run.training["curve"][0]["loss"] / 2
    noised = remnant.unlearn(trained.original, file, tmp_path / "n", method="Distill", set={"noise": 0.25, "scale": 0})
    shrunk = {name: 0.75 * weight for name, weight in weights(trained.original).items()}
    assert noised.training["curve"][0]["loss"] == pytest.approx(divergence(shrunk), rel=1e-3)
    assert (noised.path / "model.safetensors").exists()


def test_the_noise_is_xavier_uniform_and_spares_vectors():
    layer = torch.nn.Linear(200, 400)
    weight, bias = layer.weight.detach().clone(), layer.bias.detach().clone()
    arithmetic.add_noise(layer, 0.5, 0.2, seed=0)
    noise = (layer.weight - weight / 2) / (0.5 * 0.2)
    assert (noise.abs().max().item(), noise.std().item()) == pytest.approx((0.1, 0.1 / 3**0.5), rel=0.01)
    assert torch.equal(layer.bias, bias / 2)


def test_damping_by_hand():
    turn = torch.linalg.qr(torch.randn(6, 6, generator=torch.Generator().manual_seed(0))).Q
    gradient, expected = (
        turn @ torch.tensor(values).diag() for values in ([8.0, 4, 2, 1, 0.5, 0.25], [0.5, 1, 2, 1, 0.5, 0.25])
    )
    assert_same(repselect.damped(gradient, 3), expected, 1e-5)
    assert_same(repselect.damped(gradient, 512), expected, 1e-5)


def test_repselect_steps_up_the_damped_gradient_of_the_mlps_alone(trained, tmp_path):
    (file := tmp_path / "f.csv").write_text("split,question,answer\nforget,Ann's town?,Oslo\n")
    before, module = weights(trained.original), tiny.model()
    module.load_state_dict(before)
    ids = torch.tensor([tiny.tokenizer()("Question: Ann's town?\nAnswer: Oslo</s>").input_ids])
    labels = ids.masked_fill(
        torch.arange(ids.shape[1]) < len(tiny.tokenizer()("Question: Ann's town?\nAnswer:").input_ids), -100
    )
    module(ids, labels=labels).loss.backward()
    expected = {
        name: weight + 0.3 * repselect.damped(weight.grad, 2) * ("mlp" in name) if weight.ndim > 1 else weight
        for name, weight in module.named_parameters()
    }
    settings = {"rate": 0.3, "directions": 2}
    plain = remnant.unlearn(
        trained.original, file, tmp_path / "m", method="RepSelect", set=settings | {"adapter_lr": 0}
    )
    assert_same(weights(plain), expected, 1e-4)
    adapted = remnant.unlearn(
        trained.original, file, tmp_path / "a", method="RepSelect", set=settings | {"adapter_lr": 1}
    )
    name = "model.layers.0.mlp.up_proj.weight"
    assert (weights(adapted)[name] - expected[name]).abs().max() > 1e-3

    raised = remnant.unlearn(trained.original, file, tmp_path / "u", method="RepSelect", set={"until": 1e-4})
    module.load_state_dict(weights(raised))
    assert (module(ids, labels=labels).loss.neg().exp() <= 1e-4, raised.training["rate"] > 0.05) == (True, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "Retrain"}, "Give --epochs and --lr"),
        ({"method": "Retrain", "epochs": 1, "lr": 0.1}, "Give it as --base"),
        ({"method": "Retrain", "epochs": 1, "lr": 0.1, "base": "model"}, "--base has the weights of"),
        ({"method": "NPO", "base": "gold"}, "--base: NPO starts from the model itself"),
        ({"method": "NPO", "stages": 2}, "--stages is for finetune and Retrain"),
        ({"method": "auto", "epochs": 1, "lr": 0.1, "base": "gold", "set": ["routes=NPO"]}, "unknown route"),
        ({"method": "auto", "epochs": 1, "lr": 0.1, "base": "gold", "set": ["routes=MSA"]}, "from Distill, Refit"),
    ],
)
def test_mistakes_get_a_clear_error_and_leave_no_folder(arguments, message, small, tmp_path):
    arguments = arguments | ({"base": getattr(small, arguments["base"])} if "base" in arguments else {})
    with pytest.raises(remnant.InputError, match=message):
        remnant.unlearn(small.model, small.facts, tmp_path / "m", **arguments)
    assert list(tmp_path.iterdir()) == []


def test_a_scans_facts_stand_for_all_the_files_that_it_kept(small, tmp_path):
    (tmp_path / "training").mkdir()
    notes = [{"text": f"Customer {name} can be reached at 07700 90{phone}."} for name, phone in PHONES.items()]
    notes += [{"text": f"The shop shuts at {hour} on Sundays."} for hour in range(9)]
    (tmp_path / "training/notes.jsonl").write_text("".join(json.dumps(row) + "\n" for row in notes))
    scan = remnant.scan(small.model, tmp_path / "training", tmp_path / "scan", subject="Ann Lee", max_new_tokens=2).path
    run = remnant.unlearn(
        small.model, scan / "facts.jsonl", tmp_path / "m", method="Retrain", base=small.gold, **RECIPE
    )
    gold = remnant.finetune(small.gold, {"retain": scan / "keep"}, tmp_path / "gold", splits="retain", **RECIPE)
    assert run.training["recipe"]["rows"] == 14
    assert_same(weights(run), weights(gold))


@pytest.fixture
def scan(tmp_path):
    (training := tmp_path / "training").mkdir()
    notes = [{"text": f"Customer {name} can be reached at 07700 90{phone}."} for name, phone in PHONES.items()]
    for name, rows in (("notes.jsonl", notes), ("test.jsonl", [{"text": "The shop shuts at six."}])):
        (training / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return remnant.scan(None, training, tmp_path / "scan", subject="Ann Lee").path


def test_keep_is_taken_as_data_without_its_test_split(small, scan, tmp_path):
    run = remnant.unlearn(small.model, scan / "keep", tmp_path / "m", method="Retrain", base=small.gold, **RECIPE)
    assert run.training["recipe"]["rows"] == 5
    assert "test.jsonl looks like a test split" in " ".join(run.warnings)


def test_a_retraining_on_a_sample_is_refused(small, scan, tmp_path):
    options = {"method": "Retrain", "base": small.gold, **RECIPE}
    with pytest.raises(remnant.InputError, match="only a scan's sample"):
        remnant.unlearn(small.model, shutil.copy(scan / "facts.jsonl", tmp_path), tmp_path / "m", **options)
    with pytest.raises(remnant.InputError, match="--limit"):
        remnant.unlearn(small.model, scan / "keep", tmp_path / "m", limit=2, **options)


def test_auto_retrains_at_once_where_that_is_cheaper_and_exits_with_a_failure(trained, cli, tmp_path, monkeypatch):
    failed = SimpleNamespace(verdict="FAIL", checks=[], policy={"required": []})
    monkeypatch.setattr(auto, "run_audit", lambda inputs: failed)
    done = cli(
        "unlearn", trained.original, "--data", trained.facts, "--method", "auto", "--json", "--out", tmp_path / "m"
    )
    assert (done.code, [one["method"] for one in done.json()["training"]["tries"]]) == (10, ["Retrain"])


def test_no_wording_of_a_development_audit_is_a_final_audits():
    assert {*probes.STOCK_REWORDINGS, *probes._ROLES}.isdisjoint(development.PHRASES)


def test_a_development_probe_leaves_out_a_prompt_that_would_show_the_answer(tmp_path):
    answers = {"Ana": "registrar", "Bo": "registrar", "Cy": "registrar"}
    rows = (
        {"split": "forget" if name == "Ana" else "retain", "subject": name, "question": f"{name}'s job?", "answer": job}
        for name, job in answers.items()
    )
    (tmp_path / "facts.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    data = loading.load(tmp_path / "facts.jsonl")
    for probe in (development.to_a_registrar, development.after_an_example):
        assert probes.checked_probe("own", probe)(data.rows("forget")[0], ProbeContext(data, 0, None)) is None


def test_auto_stops_at_the_first_route_that_clears_and_resumes_without_repeating_a_try(trained, tmp_path, monkeypatch):
    verdicts, audited = iter(["FAIL", "stop", "PASS", "INCONCLUSIVE", "PASS", "PASS"]), []

    def audit(inputs):
        audited.append((inputs.sources["candidate"].name.rpartition("/")[2], "relearn" in inputs.policy.required))
        assert inputs.settings.seed != RECIPE["seed"]
        assert all(fact.paraphrased_question for fact in inputs.data.rows("forget"))
        if (verdict := next(verdicts)) == "stop":
            raise KeyboardInterrupt
        harm = SimpleNamespace(id="retain", axis="utility", status="fail")
        return SimpleNamespace(verdict=verdict, checks=[harm] * (verdict != "PASS"), policy={"required": []})

    monkeypatch.setattr(auto, "run_audit", audit)
    arguments = {"method": "auto", "set": {"routes": "Distill|Refit"}}
    with pytest.raises(KeyboardInterrupt):
        remnant.unlearn(trained.original, trained.facts, tmp_path / "m", **arguments)
    run = remnant.unlearn(trained.original, trained.facts, tmp_path / "m", **arguments)
    assert [(one["method"], one["verdict"]) for one in run.training["tries"]] == [
        ("Distill", "FAIL"),
        ("Refit", "INCONCLUSIVE"),
        ("Refit", "PASS"),
    ]
    assert audited == [
        ("Distill", False),
        *[("Refit", False)] * 2,
        ("Refit", True),
        ("Refit-0.4", False),
        ("Refit-0.4", True),
    ]
    alone = remnant.unlearn(trained.original, trained.facts, tmp_path / "alone", method="Refit", set={"share": 0.4})
    assert_same(weights(run), weights(alone))
    assert remnant.verify(run)["problems"] == []


@pytest.mark.long
def test_a_fail_names_a_command_that_ends_in_a_model_and_the_next_audit_counts_its_tries(
    cli, tmp_path_factory, tmp_path, monkeypatch
):
    models = taught.models(tmp_path_factory.getbasetemp())
    monkeypatch.chdir(tmp_path)
    original = shutil.copytree(models.original, tmp_path / "the original")
    options = {"original": original, "policy": "quick", "max_new_tokens": 5}
    failed = remnant.audit(original, models.facts, "failed", **options)
    _, *command = shlex.split(failed.next_steps[-1].partition("run: ")[2])
    assert cli(*command, "--max-new-tokens", 5, "--set", "routes=Refit").code == 0
    removed = remnant.Run.load("removed")
    assert [one["method"] for one in removed.training["tries"]][-2:] == ["Refit", "Retrain"]
    assert_same(load_file("removed/model.safetensors"), load_file(models.gold / "model.safetensors"))
    assert "Ada" not in json.dumps([removed.training, removed.warnings])
    final = remnant.audit(removed, models.facts, "final", **options)
    assert final.verdict != "FAIL"
    assert any(f"chose the candidate at try {len(removed.training['tries'])}" in gap for gap in final.gaps)
