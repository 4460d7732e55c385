"""`finetune` and `unlearn` end to end: what they save, and what must not change the result."""

import json
import os
import subprocess
import sys

import pytest
import tiny
import torch
import transformers
from comparing import FLAGS, RESUMED, assert_resumes_to_the_very_same_weights, assert_same_training, resumable, weights
from safetensors.torch import load_file

import remnant
from remnant.steps.training.methods import methods
from remnant.train.methods.removal import Route

RECIPE = {"epochs": 2, "lr": 1e-3, "batch_size": 6}
ONE_STEP = {"epochs": 1, "lr": 1e-3}


def test_finetune_teaches_only_its_splits_and_saves_an_ordinary_model_with_its_record(small, tmp_path):
    module = tiny.model(initializer_range=0.1)
    before = module.lm_head.weight.clone()
    run = remnant.finetune(
        module, small.facts, tmp_path / "m", tokenizer=small.model, splits="retain", epochs=120, lr=1e-2, eval_every=50
    )
    assert torch.equal(before, module.lm_head.weight)
    assert type(transformers.AutoModelForCausalLM.from_pretrained(run.path)) is type(module)
    found = remnant.evaluate(run, small.facts, tmp_path / "e", metrics="*/probability").metrics
    assert found["retain/probability"].value > 0.8 > 0.2 > found["forget/probability"].value
    assert [one["step"] for one in run.training["evaluations"]] == [0, 50, 100, 120]
    assert run.training["evaluations"][-1]["retain/probability"] == pytest.approx(
        found["retain/probability"].value, abs=1e-4
    )
    assert (len(run.training["wordings"]), len(run.training["curve"]), run.training["splits"]) == (15, 120, ["retain"])
    assert run.inputs["data"]["files"].keys() == {"facts.jsonl"}


def scored(model, small, out):
    return remnant.evaluate(model, small.facts, out, metrics="forget/probability,forget/rouge", max_new_tokens=4)


@pytest.fixture(scope="module")
def before(small, tmp_path_factory):
    return scored(small.model, small, tmp_path_factory.mktemp("before"))


@pytest.mark.parametrize("method", [name for name, kind in methods if not issubclass(kind, Route)])
def test_every_method_makes_a_model_that_eval_takes(method, small, before, cli, tmp_path):
    few = ["--set", "samples=2"] if method.startswith("RWKU") else []
    two_steps = ["--epochs", 2, "--lr", 1e-3, "--max-new-tokens", 8]
    arguments = ["--data", small.facts, "--method", method, *few, *two_steps, "--out", tmp_path / "m"]
    done = cli("unlearn", small.model, *arguments)
    assert done.code == 0, done.err
    after = scored(tmp_path / "m", small, tmp_path / "after")
    unchanged = before.metrics["forget/probability"] == after.metrics["forget/probability"]
    assert unchanged == method.endswith("Filter")
    assert after.engine["candidate"]["fallbacks"] == []
    assert "Paper: arXiv 2" in remnant.list_available("methods")["methods"][method]


@pytest.mark.parametrize(("method", "lora"), [("NPO", None), ("PDU", None), ("UNDIAL", 4), ("RMU", None)])
def test_accumulation_and_gradient_checkpointing_equal_one_large_batch(method, lora, small, tmp_path):
    options = {"method": method, "lora": lora, **RECIPE}
    large = remnant.unlearn(small.model, small.facts, tmp_path / "a", **options)
    split = remnant.unlearn(
        small.model,
        small.facts,
        tmp_path / "b",
        **options | {"batch_size": 2, "accumulate": 3, "gradient_checkpointing": True},
    )
    assert_same_training(large, split)


def test_mixed_precision_keeps_float32_weights_and_nearly_the_same_losses(small, tmp_path):
    full, mixed = (
        remnant.unlearn(small.model, small.facts, tmp_path / d, method="NPO", dtype=d, **RECIPE)
        for d in ("float32", "bfloat16")
    )
    assert {tensor.dtype for tensor in weights(mixed).values()} == {torch.float32}
    assert mixed.training["curve"][-1] != full.training["curve"][-1]
    assert mixed.training["curve"][-1] == pytest.approx(full.training["curve"][-1], rel=0.1)


@pytest.mark.parametrize("method", RESUMED)
def test_an_interrupted_run_resumes(method, small, cli, tmp_path, interrupt_in_step):
    interrupt_in_step(6)
    assert cli(*resumable(small, method), "--out", tmp_path / "a").code == 130
    assert_resumes_to_the_very_same_weights(resumable(small, method), cli, tmp_path / "a", tmp_path / "b")


class Explodes(remnant.Method):
    """Finite until the loss passes a level, as a run at too high a rate is."""

    level: float

    def forget_loss(self, forget):
        return forget.token_logprob * (1 if forget.token_logprob.mean() > -self.level else float("nan"))


def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_good_checkpoint(small, tmp_path):
    options = {"method": Explodes, "epochs": 30, "lr": 1e-2, "save_every": 1, "schedule": "constant", "warmup": 0}
    with pytest.raises(
        remnant.InputError, match=r"not finite at step \d+\. The last good checkpoint, from step"
    ) as stop:
        remnant.unlearn(small.model, small.facts, tmp_path / "m", set={"level": 11}, **options)
    step = int(str(stop.value).partition("from step ")[2].partition(",")[0])
    assert not (tmp_path / "m").exists()
    same = remnant.unlearn(small.model, small.facts, tmp_path / "n", set={"level": 99}, **options | {"epochs": step})
    torch.testing.assert_close(
        load_file(tmp_path / "m.partial/last-good/model.safetensors"), weights(same), rtol=0, atol=0
    )
    # Other settings must not pick the old checkpoint up.
    other = remnant.unlearn(small.model, small.facts, tmp_path / "m", set={"level": 99}, **options | {"save_every": 99})
    assert other.training["resumed_from"] is None


@pytest.mark.parametrize(
    "architecture", ["llama", "gpt2", "gpt_neox", "phi", "phi3", "qwen2", "qwen3", "gemma2", "gemma3_text", "opt"]
)
def test_rmu_lora_and_repe_find_their_layers(architecture, small, tmp_path):
    layers = {"layer_types": ["sliding_attention", "full_attention"] * 3} if "gemma" in architecture else {}
    model = tiny.saved(tmp_path / "model", architecture, num_hidden_layers=6, **layers)
    before = load_file(model / "model.safetensors")

    after = weights(remnant.unlearn(model, small.facts, tmp_path / "rmu", method="RMU", set={"layer": 3}, **ONE_STEP))
    changed = [name for name in before if name.endswith("weight") and not torch.equal(before[name], after[name])]
    assert sorted(int(part) for name in changed for part in name.split(".") if part.isdigit()) == [1, 2, 3]
    assert all(
        before[name].shape in ((32, 48), (128, 32)) for name in changed
    )  # from the MLP's width back to the model's

    adapter = remnant.unlearn(model, small.facts, tmp_path / "lora", method="NPO", lora=2, **ONE_STEP)
    trained = [name for name, tensor in weights(adapter).items() if "lora_B" in name and tensor.any()]
    assert len(trained) >= 4 * 6

    steered = remnant.unlearn(model, small.facts, tmp_path / "repe", method="RepE")
    assert weights(steered).keys() == {"2", "3"}
    runs = [
        remnant.evaluate(m, small.facts, tmp_path / str(at), metrics="forget/probability", limit=3)
        for at, m in enumerate([model, adapter, steered])
    ]
    assert len({run.metrics["forget/probability"].value for run in runs}) == 3


@pytest.mark.parametrize("lora", [None, 2])
def test_the_task_vector_is_the_fine_tuning_step_reversed(lora, small, tmp_path):
    import peft

    def head(run):
        if not lora:
            return weights(run)["model.layers.0.mlp.up_proj.weight"]
        return (
            peft.AutoPeftModelForCausalLM.from_pretrained(run.path)
            .merge_and_unload()
            .model.layers[0]
            .mlp.up_proj.weight
        )

    start = tiny.model().model.layers[0].mlp.up_proj.weight
    reinforced = remnant.finetune(small.model, small.facts, tmp_path / "a", splits="forget", lora=lora, **RECIPE)
    negated = remnant.unlearn(
        small.model, small.facts, tmp_path / "b", method="TaskVector", set=["scale=5"], lora=lora, **RECIPE
    )
    assert (head(reinforced) - start).abs().max() > 1e-4
    torch.testing.assert_close(head(negated), start - 5 * (head(reinforced) - start), atol=1e-6, rtol=0)


def test_passages_are_joined_and_cut_into_chunks(small, cli, tmp_path):
    texts = ["Paris is where the author was born, in the spring.", "The job is there."]
    (tmp_path / "t.csv").write_text(
        "split,text\n" + "".join(f'{split},"{text}"\n' for split in ("forget", "retain") for text in texts)
    )
    run = remnant.finetune(small.model, tmp_path / "t.csv", tmp_path / "a", splits="forget", chunk_tokens=16, epochs=1)
    ids = tiny.tokenizer()("\n\n".join(texts), add_special_tokens=False).input_ids
    chunks = [[0, *ids[start : start + 15]] for start in range(0, len(ids), 15)]
    expected = sum(tiny.plain_loss(tiny.model(), chunk, 1) * (len(chunk) - 1) for chunk in chunks) / len(ids)
    assert run.training["curve"][0]["loss"] == pytest.approx(expected, abs=1e-4)
    common = [small.model, "--data", tmp_path / "t.csv", "--out", tmp_path / "b"]
    assert "t.csv, row 2 is a passage" in cli("unlearn", *common, "--method", "IdkNLL").err
    assert cli("unlearn", *common, "--method", "NPO", *FLAGS).code == 0


def test_self_written_text_is_kept_and_never_shows_the_forget_questions(small, tmp_path):
    run = remnant.unlearn(
        small.model,
        small.facts,
        tmp_path,
        method="RWKU-DPO",
        set=["samples=4", "prompts=Who is {name}?|On {name}:"],
        max_new_tokens=6,
        in_clear=True,
    )
    rows = [json.loads(line) for line in (run.path / "written.jsonl").read_text().splitlines()]
    assert len({row["subject"] for row in rows}) == 3
    assert all(
        row["question"] in (f"Who is {row['subject']}?", f"On {row['subject']}:") and row["preferred"] for row in rows
    )
    assert len(run.training["wordings"]) == 6


def test_tensorboard_gets_the_curves(small, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = remnant.unlearn(
        small.model, small.facts, tmp_path / "m", method="NPO", tensorboard=tmp_path / "logs", **RECIPE
    )
    logged = [event.value for event in EventAccumulator(str(tmp_path / "logs")).Reload().Scalars("forget")]
    assert logged == pytest.approx([step["forget"] for step in run.training["curve"]])


def test_a_tracker_gets_the_curves_and_the_settings_but_no_text(small, tmp_path, monkeypatch):
    from accelerate import tracking

    def as_tensorboard(name):
        return tracking.TensorBoardTracker(name, tmp_path / "logs")

    monkeypatch.setitem(
        tracking.LOGGER_TYPE_TO_CLASS, "yaml", as_tensorboard
    )  # under the name of any installed package
    options = {"method": "IdkNLL", "set": ["refusals=Ask Ilse", "alpha=3"], "track": "yaml"}
    remnant.unlearn(small.model, small.facts, tmp_path / "m", **options, **RECIPE)
    logged = b"".join(file.read_bytes() for file in (tmp_path / "logs/remnant").rglob("*") if file.is_file())
    assert [text in logged for text in (b"gradient_norm", b"alpha: 3", b"IdkNLL", b"Ilse")] == [True, True, True, False]


@pytest.mark.skipif(sys.platform != "linux", reason="only there does PyTorch use GNU OpenMP")
def test_the_commands_threads_do_not_spin_for_long():
    script = "import atexit, remnant.cli; atexit.register(__import__, 'torch'); remnant.cli.main()"
    env = {key: value for key, value in os.environ.items() if key != "GOMP_SPINCOUNT"} | {"OMP_DISPLAY_ENV": "VERBOSE"}
    done = subprocess.run([sys.executable, "-c", script, "--version"], env=env, capture_output=True, text=True)
    assert "GOMP_SPINCOUNT = '1000'" in done.stderr
