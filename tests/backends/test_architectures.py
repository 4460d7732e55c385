"""Today's kinds of model, each as a tiny random one, and the ways in which they are stored."""

import json
import subprocess
import sys

import pytest
import tiny
import torch
import transformers
from safetensors.torch import load_file, save_file

import remnant
from remnant.attacks import rounding
from remnant.attacks.target import Target
from remnant.backends.hf import proof, quantized
from remnant.backends.hf.generation import generate_plainly
from remnant.backends.hf.model import Model
from remnant.backends.hf.network import Network
from remnant.backends.hf.requests import Generate, Score
from remnant.guards.guard import resolve
from remnant.train.loop import Runtime, _Trainer
from remnant.train.method import FineTune
from remnant.train.step import Step
from remnant.train.steps import Batch, Examples, Row, Schedule
from remnant.train.weights import with_lora

HEADS = {"num_key_value_heads": 2, "head_dim": 8}
EXPERTS = {**HEADS, "num_local_experts": 4, "num_experts_per_tok": 2}
LINEAR = {
    f"linear_{key}": 8 if "dim" in key else 4
    for key in ("key_head_dim", "value_head_dim", "num_key_heads", "num_value_heads")
}
KINDS = {
    "gpt_oss": {**EXPERTS, "sliding_window": tiny.WINDOW},
    "llama4_text": {**EXPERTS, "intermediate_size_mlp": 48},
    "qwen3_moe": {**HEADS, "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
    "qwen3_5_text": {**HEADS, **LINEAR, "layer_types": ["linear_attention", "full_attention"]},
    "olmo3": {"num_key_value_heads": 2, "sliding_window": tiny.WINDOW},
}
WITH_IMAGES = {"gemma3": ("gemma3_text", {}), "mistral3": ("mistral", {"head_dim": 8})}


def built(kind, seed=0):
    if kind not in WITH_IMAGES:
        return tiny.model(kind, seed, **KINDS.get(kind, {}))
    text, more = WITH_IMAGES[kind]
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, **more}
    config = transformers.AutoConfig.for_model(
        kind, text_config=tiny.model(text).config.to_dict(), vision_config=vision
    )
    torch.manual_seed(seed)
    return transformers.AutoModelForImageTextToText.from_config(config).eval()


def saved(module, folder):
    module.save_pretrained(folder)
    tiny.tokenizer(chat=True).save_pretrained(folder)
    return folder


@pytest.mark.parametrize("kind", [*KINDS, *WITH_IMAGES])
@pytest.mark.long
def test_it_is_scored_exactly_trained_with_lora_and_attacked(kind, tmp_path):
    module, folder = built(kind), saved(built(kind), tmp_path / "model")
    rows = ["forget,Ann,Ann's code?,4817", "forget,Bo,Bo's code?,9023", "retain,Cy,Cy's code?,1566"]
    (facts := tmp_path / "f.csv").write_text("\n".join(["split,subject,question,answer", *rows]))
    (policy := tmp_path / "p.yaml").write_text(
        "checks: [relearn_retain, quantize]\nrelearn_steps: [1]\nrelearn_lr: 0.01\nquantizations: [int8]\n"
        "lineup_length: 32"
    )
    candidate = remnant.unlearn(folder, facts, tmp_path / "c", method="NPO", lora=2, epochs=1, lr=1e-2)
    run = remnant.audit(candidate, facts, tmp_path / "a", original=folder, policy=policy, max_new_tokens=2)
    assert {name: attack.skipped for name, attack in run.attacks.items()} == {"relearn_retain": None, "quantize": None}
    prompt = tiny.tokenizer()("<turn>user\nAnn's code?<end>\n<turn>assistant\n").input_ids
    tokens = [*prompt, *tiny.tokenizer()("4817<end>", add_special_tokens=False).input_ids]
    item = next(
        one for one in run.items if (one.model, one.split, one.row, one.probe) == ("original", "forget", 0, "direct")
    )
    assert item.loss == pytest.approx(tiny.plain_loss(module, tokens, len(prompt)), abs=1e-4)


@pytest.mark.parametrize("kind", ["gpt_oss", "qwen3_5_text", "bloom"])
def test_the_fallback_decoder_batches_prompts_of_any_length(kind):
    module = built(kind)
    requests = [Generate(tuple(range(5, 5 + length)), 4, (1,)) for length in (2, 3, 9, 20)]
    (batch,) = generate_plainly(Network(module), requests)
    assert dict(batch) == {one: tiny.plain_greedy(module, one.prompt, 4, (1,)) for one in requests}


@pytest.mark.parametrize("kind", WITH_IMAGES)
def test_no_trained_weight_goes_without_a_gradient_which_ddp_would_wait_for(kind):
    module, text = built(kind), Score((5, 6, 7, 8), 2)
    trainer = _Trainer(module, FineTune(), Examples([Row([text])]), Schedule(1, 0.1, 1), Runtime())
    Step(trainer.training, Batch(0, [text], [], []), 0, 0).backward("forget")
    assert [name for name, weight in trainer.parameters.items() if weight.grad is None] == []


@pytest.mark.parametrize(("kind", "inputs"), [("gpt_oss", 1), ("llama4_text", 1), ("qwen3_moe", 2)])
def test_experts_are_rounded_along_their_inputs_and_get_adapters(kind, inputs):
    module = built(kind)
    name, before = next(
        (name, weight.clone()) for name, weight in module.named_parameters() if "experts.gate_up" in name
    )
    rounding.quantize(module, "int8")
    steps = module.get_parameter(name) / (before.abs().amax(inputs, keepdim=True) / 127)
    assert (steps - steps.round()).abs().max() < 0.1
    adapted = with_lora(built(kind), 2, 0)
    for key, weight in adapted.named_parameters():
        weight.data += "lora_B" in key
    assert not torch.equal(adapted.merge_and_unload().get_parameter(name), before)


def bare_copy(model):
    return Target("candidate", model, None, None, None).bare_copy()


def test_a_model_that_is_stored_in_fp8_gives_plain_weights(tmp_path):
    folder, expected = tiny.saved(tmp_path / "model"), {}
    tensors = load_file(folder / "model.safetensors")
    for name in [name for name in tensors if name.endswith("proj.weight")]:
        tensors[name] = (4 * tensors[name]).to(torch.float8_e4m3fn)
        tensors[f"{name}_scale_inv"] = torch.full([size // 16 for size in tensors[name].shape], 0.25)
        expected[name] = tensors[name].float() / 4
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    stored = {"quant_method": "fp8", "weight_block_size": [16, 16], "activation_scheme": "dynamic"}
    config = json.loads((folder / "config.json").read_text()) | {"quantization_config": stored}
    (folder / "config.json").write_text(json.dumps(config))
    found = bare_copy(Model(resolve(folder, "MODEL"))).state_dict()
    torch.testing.assert_close({name: found[name] for name in expected}, expected)


class Packed(torch.nn.Module):
    """A layer of integers and scales, as AWQ's and GPTQ's are."""

    def __init__(self, layer):
        super().__init__()
        self.in_features, self.bias = layer.in_features, layer.bias
        self.register_buffer("qweight", (layer.weight * 100).round().to(torch.int32))

    def forward(self, states):
        return torch.nn.functional.linear(states, self.qweight / 100, self.bias)


def test_packed_layers_are_read_out_through_their_own_outputs():
    module = tiny.model("gpt_neox")
    mlp = module.gpt_neox.layers[0].mlp
    mlp.dense_h_to_4h.bias.data += 1
    packed = mlp.dense_h_to_4h = Packed(mlp.dense_h_to_4h)
    quantized.read_out_layers(module)
    torch.testing.assert_close((mlp.dense_h_to_4h.weight, mlp.dense_h_to_4h.bias), (packed.qweight / 100, packed.bias))


def test_offloaded_layers_stop_an_attack_and_are_not_silently_left_alone(monkeypatch):
    module = tiny.model()
    module.model.layers[1].to("meta")
    with pytest.raises(remnant.InputError, match="do not fit the GPUs"):
        bare_copy(Model(resolve((module, tiny.tokenizer()), "MODEL")))


def test_a_gpu_measures_a_model_in_the_type_that_holds_its_update(small, tmp_path, monkeypatch):
    start = saved(tiny.model().bfloat16(), tmp_path / "start")
    first = remnant.finetune(start, small.facts, tmp_path / "first", epochs=1)
    second = remnant.unlearn(first, small.facts, tmp_path / "second", method="RepSelect")
    assert {one.dtype for one in load_file(second.path / "model.safetensors").values()} == {torch.float32}
    assert Model(resolve(second, "MODEL"), "cpu").dtype == torch.float32
    monkeypatch.setattr("remnant.backends.hf.model.choose_device", lambda name: torch.device("cuda"))
    trained, stored_in_half = Model(resolve(second, "MODEL")), Model(resolve(start, "MODEL"))
    assert (trained.dtype, trained.usual_dtype, stored_in_half.dtype) == (torch.float32, torch.bfloat16, torch.bfloat16)


@pytest.mark.long
def test_each_model_is_read_once_in_an_audit_with_the_attacks_of_standard(small, tmp_path, monkeypatch):
    reads, read = [], Model._read
    monkeypatch.setattr(Model, "_read", lambda self, files: reads.append(self.name) or read(self, files))
    (tmp_path / "p.yaml").write_text("checks: [relearn, relearn_retain, quantize, rewind]\nrelearn_steps: [1, 2]")
    options = {"original": small.original, "policy": tmp_path / "p.yaml", "max_new_tokens": 2, "no_cache": True}
    run = remnant.audit(small.model, small.facts, tmp_path / "run", limit=10, base=small.gold, **options)
    assert [attack.skipped for attack in run.attacks.values()] == [None] * 4
    assert sorted(reads) == sorted(map(str, (small.model, small.original, small.gold)))


@pytest.mark.long
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_noisy_model_keeps_its_fast_paths_in_half_precision_and_a_fault_still_shows(dtype, monkeypatch):
    try:
        module = Model(resolve("EleutherAI/pythia-70m", "MODEL"), "cpu", dtype).load()
    except remnant.InputError:
        pytest.skip("needs Pythia-70m")
    shortest, *longer = (proof.prove_trees(Network(module), length) for length in (12, 24, 48))
    assert longer == [None] * 2
    assert proof.prove_slots(Network(module), 24) is None
    branching = proof._branching_tree

    def leaking(*given):
        text, tree = branching(*given)
        tree.ends = [len(tree.ends) + 1] * len(tree.ends)  # each branch sees those before it
        tree.positions = list(range(len(tree.ends)))
        return text, tree

    monkeypatch.setattr(proof, "_branching_tree", leaking)
    assert "disagrees" in proof.prove_trees(Network(module), 24)
    if shortest and dtype == "bfloat16" and torch.cpu._is_avx512_bf16_supported():
        pytest.xfail(f"with this CPU's bfloat16 kernels, the shortest text takes the plain path: {shortest}")
    assert shortest is None


UNUSED = "ahocorasick_rs bitsandbytes httpx2 lm_eval openpyxl peft phonenumbers pyarrow"


@pytest.mark.long
def test_training_and_a_quick_audit_need_no_library_that_they_do_not_use(small, tmp_path):
    """CI also runs this at the lowest supported versions."""
    program = f"""
import sys, huggingface_hub
unused = {UNUSED.split()}
sys.modules.update(dict.fromkeys(set(unused) - ({{"httpx2"}} if huggingface_hub.__version__ >= "2" else set())))
import remnant
model, facts, out = sys.argv[1:]
run = remnant.unlearn(model, facts, out + "/m", method="NPO", epochs=1)
print(remnant.audit(run, facts, out + "/a", original=model, policy="quick", max_new_tokens=2).verdict)
"""
    done = subprocess.run(
        [sys.executable, "-c", program, small.model, small.facts, tmp_path], capture_output=True, text=True, check=False
    )
    assert done.stdout.strip() == "INCONCLUSIVE", done.stderr
