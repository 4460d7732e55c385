"""`finetune` and `unlearn` end to end: what they save, and what must not change the result."""

import json
import os
import signal
import subprocess
import sys

import pytest
import tiny
import torch
import transformers
from manual import ROOT
from safetensors.torch import load_file

import remnant
from remnant.steps.training.methods import methods
from remnant.train.methods.removal import Route

RECIPE = {"epochs": 2, "lr": 1e-3, "batch_size": 6}
ONE_STEP = {"epochs": 1, "lr": 1e-3}
FLAGS = ["--epochs", "2", "--lr", "1e-3", "--batch-size", "6"]


def weights(folder):
    (file,) = remnant.Run.load(folder).path.glob("*.safetensors")
    return load_file(file)


def assert_same_training(first, second, tolerance=2e-5):
    torch.testing.assert_close(weights(first), weights(second), rtol=0, atol=tolerance)
    for one, other in zip(*(remnant.Run.load(run).training["curve"] for run in (first, second)), strict=True):
        assert one == pytest.approx(other, rel=10 * tolerance, abs=tolerance)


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


KILLED = """
import os, signal, sys
from remnant.cli import run
from remnant.launch import group
from remnant.train.loop import _Trainer
take_step, calls = _Trainer._take_step, []
def die_in_the_sixth_step(*arguments):
    calls.append(1)
    if len(calls) == 6:
        os.kill(os.getpid(), signal.SIGKILL)
    return take_step(*arguments)
_Trainer._take_step = die_in_the_sixth_step
group.join()
run(sys.argv[1:])
"""


def resumable(small, *method):
    return ["unlearn", small.model, "--data", small.facts, "--method", *method, *FLAGS, "--save-every", "2", "--json"]


def assert_resumes_to_the_very_same_weights(arguments, cli, tmp_path):
    assert [cli(*arguments, "--out", tmp_path / out).json()["training"]["resumed_from"] for out in "ab"] == [4, None]
    assert_same_training(tmp_path / "a", tmp_path / "b", tolerance=0)


RESUMED = [["PDU", "--set", "warmup=0"], ["AltPO", "--lora", "2", "--max-new-tokens", "5"]]


@pytest.mark.parametrize("method", RESUMED)
def test_an_interrupted_run_resumes(method, small, cli, tmp_path, interrupt_in_step):
    interrupt_in_step(6)
    assert cli(*resumable(small, *method), "--out", tmp_path / "a").code == 130
    assert_resumes_to_the_very_same_weights(resumable(small, *method), cli, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("method", RESUMED)
def test_a_killed_run_resumes(method, small, cli, tmp_path):
    arguments = resumable(small, *method)
    killed = subprocess.run([sys.executable, "-c", KILLED, *arguments, "--out", tmp_path / "a"], check=False)
    assert killed.returncode == -signal.SIGKILL
    assert_resumes_to_the_very_same_weights(arguments, cli, tmp_path)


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


def torchrun(*arguments, program=("-m", "remnant")):
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--rdzv-backend", "c10d"]
    local = ["--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    return subprocess.run(
        [*launch, *local, *map(str, [*program, *arguments])], capture_output=True, text=True, check=False, timeout=300
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("parallel", "command"),
    [
        ("ddp", "unlearn --method IdkDPO --set retain=kl --accumulate 2 --batch-size 7 --eval-every 2"),
        ("fsdp", "unlearn --method IdkDPO --set retain=kl --accumulate 2 --batch-size 7 --eval-every 2"),
        ("fsdp", "unlearn --method RMU --lora 2 --gradient-checkpointing"),
        ("fsdp", "unlearn --method NPO --set sam=0.05 --optimizer muon"),
        ("ddp", "unlearn --method SAM --set sam=0.05"),
        ("ddp", f"unlearn --method {ROOT}/examples/my_projection.py:Projection"),
        ("fsdp", f"unlearn --method {ROOT}/examples/my_projection.py:Projection"),
        ("ddp", "finetune --stages 2 --optimizer muon"),
    ],
)
def test_two_processes_equal_one(parallel, command, small, cli, tmp_path):
    name, *options = command.split()
    model = tiny.saved(tmp_path / "tied", tie_word_embeddings=True)
    arguments = [name, model, "--data", small.facts, *FLAGS, *options, "--json"]
    done = torchrun(*arguments, "--parallel", parallel, "--out", tmp_path / "two")
    assert done.returncode == 0, done.stderr
    two, one = json.loads(done.stdout)["training"], cli(*arguments, "--out", tmp_path / "one").json()["training"]
    assert two["processes"] == {"count": 2, "share_of_weights_held": [0.5 if parallel == "fsdp" else 1] * 2}
    assert_same_training(tmp_path / "one", tmp_path / "two")
    for ours, theirs in zip(one["evaluations"], two["evaluations"], strict=True):
        assert ours == pytest.approx(theirs, rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["NPO", f"{ROOT}/examples/my_saliency.py:Saliency"], ids=["NPO", "Saliency"])
def test_a_killed_sharded_run_resumes(method, small, cli, tmp_path):
    (tmp_path / "killed.py").write_text(KILLED)
    arguments = resumable(small, method)
    sharded = [*arguments, "--parallel", "fsdp", "--out", tmp_path / "two"]
    assert torchrun(*sharded, program=[tmp_path / "killed.py"]).returncode != 0
    done = torchrun(*sharded)
    assert json.loads(done.stdout or "{}")["training"]["resumed_from"] == 4, done.stderr
    cli(*arguments, "--out", tmp_path / "one")
    assert_same_training(tmp_path / "one", tmp_path / "two")


@pytest.mark.slow
def test_sharded_measurement_equals_unsharded(small, cli, tmp_path):
    (tmp_path / "p.yaml").write_text("checks: [relearn, quantize, prefix]\nrelearn_steps: [1, 2]\nsearch_steps: 1")
    controls = ["--original", small.original, "--gold", small.gold, "--policy", tmp_path / "p.yaml"]
    arguments = [
        "audit",
        small.model,
        "--data",
        small.facts,
        *controls,
        "--max-new-tokens",
        "6",
        "--no-cache",
        "--json",
    ]
    done = torchrun(*arguments, "--out", tmp_path / "two")
    cli(*arguments, "--out", tmp_path / "one")
    assert done.stdout == (tmp_path / "two" / "run.json").read_text(), done.stderr
    one, two = (remnant.Run.load(tmp_path / name) for name in ("one", "two"))
    assert one.verdict == two.verdict
    for ours, theirs in zip(one.items, two.items, strict=True):
        ours, theirs = ours.line(), theirs.line()
        for key in [key for key, value in ours.items() if isinstance(value, list)]:
            assert ours.pop(key) == pytest.approx(theirs.pop(key), abs=0.011)  # these are stored rounded
        assert ours == pytest.approx(theirs, abs=1e-4)
    first, second = two.engine["candidate"]["computed_by_process"]
    assert [first + second] == one.engine["candidate"]["computed_by_process"]
    assert abs(first - second) <= 3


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
