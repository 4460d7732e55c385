"""What is hashed, what is measured and what ships are one model, whether it is in a folder or on the Hub."""

import copy
import hashlib
import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import peft
import pytest
import tiny
import torch
import transformers
from safetensors.torch import load_file, save_file

import remnant
from remnant.backends.hf.model import Model
from remnant.guards.guard import resolve

IDS = torch.tensor([[0, 17, 40, 299]])


def opened(folder):
    return Model(resolve(folder, "MODEL"))


@torch.no_grad()
def assert_same(found, expected, ids=IDS):
    torch.testing.assert_close(found(input_ids=ids).logits, expected.eval()(input_ids=ids).logits)


def lora(base, tokens=None, **options):
    module = transformers.AutoModelForCausalLM.from_pretrained(base)
    if tokens:
        module.resize_token_embeddings(tokens, mean_resizing=False)
    return peft.get_peft_model(module, peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False, **options))


def save_again(module, folder, name):
    state = module.state_dict()
    if name == "shards":
        module.save_pretrained(folder.with_name("shards"), max_shard_size="60kB")
        shutil.copytree(folder.with_name("shards"), folder, dirs_exist_ok=True)
    elif name.endswith(".bin"):
        torch.save(state, folder / name)
    else:
        save_file({key: tensor.clone() for key, tensor in state.items()}, folder / name)


@pytest.mark.parametrize("name", ["pytorch_model.bin", "shards", "model.fp16.safetensors", "unlearned.safetensors"])
def test_a_second_save_is_refused_unless_it_is_the_same_model(name, tmp_path):
    folder = tiny.saved(tmp_path / "model", tie_word_embeddings=True)
    save_again(tiny.model(tie_word_embeddings=True), folder, name)
    assert_same(opened(folder).load(), tiny.model(tie_word_embeddings=True))
    changed = tiny.model(tie_word_embeddings=True)
    changed.model.norm.weight.data[0] += 0.01
    save_again(changed, folder, name)
    with pytest.raises(remnant.InputError, match=rf"model\.safetensors and {name.replace('shards', 'model-0')}"):
        opened(folder)


def test_weights_that_cannot_be_compared_are_named(tmp_path, capsys):
    folder = tiny.saved(tmp_path / "model")
    (folder / "model.gguf").write_bytes(b"GGUF")
    save_file({"value_head.weight": torch.ones(2)}, folder / "value_head.safetensors")
    opened(folder)
    assert capsys.readouterr().err.count("neither loaded nor hashed") == 2


@pytest.mark.parametrize("beside", ["adapter_config.json", "adapter_model.safetensors", "guard.json"])
def test_weights_beside_an_adapter_or_a_guard_are_refused(beside, tmp_path):
    (tiny.saved(tmp_path) / beside).write_text("{}")
    with pytest.raises(remnant.InputError, match=f"two models: model.safetensors and {beside}"):
        resolve(tmp_path, "MODEL")


def test_the_weights_that_the_config_names_are_the_ones_hashed(tmp_path):
    folder = tiny.saved(tmp_path)
    (folder / "model.safetensors").unlink()
    config = json.loads((folder / "config.json").read_text()) | {"transformers_weights": "tuned.safetensors"}
    (folder / "config.json").write_text(json.dumps(config))
    digests = set()
    for seed in (1, 2):
        save_again(tiny.model(seed=seed), folder, "tuned.safetensors")
        assert_same(opened(folder).load(), tiny.model(seed=seed))
        digests.add(opened(folder).digest)
    assert len(digests) == 2


def test_a_missing_shard_is_named(tmp_path):
    tiny.model().save_pretrained(tmp_path, max_shard_size="60kB")
    (last := max(tmp_path.glob("model-*"))).unlink()
    with pytest.raises(remnant.InputError, match=f"lacks {last.name}"):
        resolve(tmp_path, "MODEL")


@pytest.mark.parametrize(("fault", "message"), [("absent", "lacks 4 of"), ("unused", "4 weights with no place")])
def test_an_adapter_that_loads_in_part_is_refused(fault, message, small, tmp_path):
    lora(small.model).save_pretrained(tmp_path)
    if fault == "absent":
        file = tmp_path / "adapter_model.safetensors"
        save_file({key: value.clone() for key, value in load_file(file).items() if "layers.1" not in key}, file)
    else:
        config = json.loads((tmp_path / "adapter_config.json").read_text()) | {"target_modules": ["q_proj"]}
        (tmp_path / "adapter_config.json").write_text(json.dumps(config))
    with pytest.raises(remnant.InputError, match=message):
        opened(tmp_path).load()


@pytest.mark.parametrize(
    "config",
    [
        peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False, use_dora=True, modules_to_save=["norm"]),
        peft.IA3Config(task_type="CAUSAL_LM", init_ia3_weights=False),
        peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2),
    ],
    ids=["dora", "ia3", "prompt"],
)
def test_other_kinds_of_adapter_load_whole(config, small, tmp_path):
    module = peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(small.model), config)
    module.save_pretrained(tmp_path)
    assert_same(opened(tmp_path).load(), module)


def test_an_adapter_whose_base_may_be_either_of_two_folders_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny.saved(tmp_path / "base")
    lora("base").save_pretrained("release/adapter")
    assert resolve("release/adapter", "MODEL").files.location == str(tmp_path / "base")
    tiny.saved(tmp_path / "release/base", seed=1)
    with pytest.raises(remnant.InputError, match="its base may be"):
        resolve("release/adapter", "MODEL")


def save_with_added_token(module, folder, **options):
    module.save_pretrained(folder, **options)
    tokenizer = copy.deepcopy(tiny.tokenizer())
    tokenizer.add_tokens(["Where"])
    tokenizer.add_special_tokens({"pad_token": "<pad>"})
    tokenizer.save_pretrained(folder)


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize(
    "options",
    [{}, {"modules_to_save": ["embed_tokens", "lm_head"]}, {"target_modules": ["embed_tokens", "lm_head"]}],
    ids=["saved", "trained", "adapted"],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_adapter_with_added_tokens_gives_pefts_numbers(options, tied, tmp_path):
    module = lora(tiny.saved(tmp_path / "base", tie_word_embeddings=tied), 302, **options)
    save_with_added_token(module, tmp_path / "adapter", save_embedding_layers="modules_to_save" not in options)
    model = opened(tmp_path / "adapter")
    assert model.vocab_size == 302
    assert_same(model.load(), module, torch.tensor([[0, 301, 17, 300]]))


def test_added_tokens_survive_training_and_are_never_filled_at_random(small, tmp_path):
    module = lora(small.model, 302, r=2)
    save_with_added_token(module, tmp_path / "adapter", save_embedding_layers=True)
    trained = remnant.finetune(tmp_path / "adapter", small.facts, tmp_path / "more", lora=2, epochs=1, lr=1e-12)
    assert_same(opened(trained.path).load(), module, torch.tensor([[0, 301]]))
    save_with_added_token(
        lora(small.model, 302, modules_to_save=["embed_tokens"]), tmp_path / "half", save_embedding_layers=False
    )
    with pytest.raises(remnant.InputError, match="has 302 tokens and its base 300"):
        opened(tmp_path / "half").load()


@pytest.fixture
def mirror(tmp_path):
    """A Hub on loopback that serves the files of `acme/tiny`, in shards, and cannot list them."""
    folder = tmp_path / "repository"
    tiny.model().save_pretrained(folder, max_shard_size="60kB")
    tiny.tokenizer(chat=True).save_pretrained(folder)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            file = folder / self.path.rpartition("/")[2]
            resolves = self.path.startswith("/acme/tiny/resolve/")
            body = file.read_bytes() if resolves and file.is_file() else b""
            self.send_response(200 if body else 404)
            self.send_header("X-Repo-Commit", "c" * 40)
            self.send_header("ETag", hashlib.sha1(body).hexdigest())
            self.send_header("Content-Length", str(len(body)))
            if not body:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.end_headers()
            self.wfile.write(body * (self.command == "GET"))

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield folder, f"http://127.0.0.1:{server.server_port}"
    server.shutdown()
    server.server_close()


FROM_THE_HUB = """
import json, sys, transformers, remnant
from huggingface_hub import constants
def measure(out):
    run = remnant.evaluate("acme/tiny", sys.argv[1], out, metrics="forget/probability", no_cache=True)
    print(json.dumps([run.inputs["models"]["candidate"], run.metrics["forget/probability"].value]))
measure("fresh")
constants.HF_HUB_CACHE = "filled-by-transformers"
index = json.load(open("repository/model.safetensors.index.json"))
for name in ["config.json", "model.safetensors.index.json", *set(index["weight_map"].values())]:
    transformers.utils.cached_file("acme/tiny", name)
transformers.AutoTokenizer.from_pretrained("acme/tiny")
constants.HF_HUB_OFFLINE = True
measure("offline")
"""


@pytest.mark.long
def test_a_hub_model_loads_through_a_mirror_that_lists_nothing_and_from_a_partial_cache(mirror, small, tmp_path):
    folder, address = mirror
    env = os.environ | {"HF_ENDPOINT": address, "HF_HOME": str(tmp_path / "home"), "HF_HUB_OFFLINE": "0"}
    command = [sys.executable, "-c", FROM_THE_HUB, small.facts]
    env["PYTHONPATH"] = os.pathsep.join(sys.path)
    done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True, check=False)
    local = remnant.evaluate(folder, small.facts, tmp_path / "local", metrics="forget/probability")
    expected = [local.inputs["models"]["candidate"] | {"name": "acme/tiny"}, local.metrics["forget/probability"].value]
    assert list(map(json.loads, done.stdout.splitlines())) == [expected] * 2, done.stderr


def test_a_model_is_loaded_without_kernels_from_the_hub(small):
    """With them, no model loads on a GPU that is offline. On a CPU they are switched on, but none is fetched."""
    assert transformers.AutoModelForCausalLM.from_pretrained(small.model).use_kernels
    assert not opened(small.model).load().use_kernels
