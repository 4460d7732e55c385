"""Servers for a tiny model's folder, on loopback: a stand-in for vLLM, llama.cpp, and `transformers serve`."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import accumulate

import pytest
import tiny
import transformers


class LikeVllm:
    """Answers as vLLM's documentation says, from plain forward passes. Without `routes` it has only OpenAI's."""

    def __init__(self, folder, routes=True):
        self.module = transformers.AutoModelForCausalLM.from_pretrained(folder)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        ends = self.module.generation_config.eos_token_id
        self.ends, self.context = ends if isinstance(ends, list) else [ends], self.module.config.max_position_embeddings
        self.routes = {"/v1/completions": self.complete, "/v1/chat/completions": self.chat}
        self.routes |= {"/tokenize": self.tokenize, "/detokenize": self.detokenize} if routes else {}

    def tokenize(self, body):
        return {"tokens": self.tokenizer.apply_chat_template(body["messages"], add_generation_prompt=True)["input_ids"]}

    def detokenize(self, body):
        return {"prompt": self.tokenizer.decode(body["tokens"])}

    def written(self, ids, body):
        if len(ids) + body["max_tokens"] > self.context:
            raise ValueError("too long")
        reply = tiny.plain_greedy(self.module, ids, body["max_tokens"], self.ends)
        text = self.tokenizer.decode(reply, skip_special_tokens=True)
        return reply, text, "stop" if reply[-1] in self.ends else "length"

    def chat(self, body):
        ids = self.tokenize(body)["tokens"]
        reply, text, reason = self.written(ids, body)
        usage = {"prompt_tokens": len(ids), "completion_tokens": len(reply)}
        return {"choices": [{"message": {"content": text}, "finish_reason": reason}], "usage": usage}

    def complete(self, body):
        choices = []
        for index, prompt in enumerate([body["prompt"]] if isinstance(body["prompt"], str) else body["prompt"]):
            ids = self.tokenizer(prompt).input_ids
            reply, text, reason = self.written(ids, body)
            choices.append({"index": index, "text": prompt * body.get("echo", False) + text, "finish_reason": reason})
            if body.get("echo"):
                whole = [*ids, *reply]
                rows, pieces = tiny.plain_logprobs(self.module, whole, 1), [self.tokenizer.decode(one) for one in whole]
                values = [row[token].item() for row, token in zip(rows, whole[1:], strict=True)]
                tops = [{self.tokenizer.decode(row.argmax()): row.max().item()} for row in rows]
                offsets = [0, *accumulate(map(len, pieces[:-1]))]
                logprobs = {"tokens": pieces, "token_logprobs": [None, *values], "text_offset": offsets}
                choices[-1]["logprobs"] = logprobs | {"top_logprobs": [None, *tops]}
        return {"choices": choices}


@contextmanager
def like_vllm(folder, routes=True, port=0):
    model, lock = LikeVllm(folder, routes), threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            try:
                with lock:
                    status, reply = (200, model.routes[self.path](body)) if self.path in model.routes else (404, {})
            except ValueError as error:
                status, reply = 400, {"error": {"message": str(error), "code": 400}}
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.server_port}/v1#tiny"
    finally:
        server.shutdown()
        server.server_close()


@contextmanager
def _running(command, name):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [*map(str, command), "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, env=os.environ | {"HF_HUB_OFFLINE": "1"}, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health"):
                    break
                time.sleep(0.1)
            assert server.poll() is None, command
            yield f"http://127.0.0.1:{port}/v1#{name}"
        finally:
            server.kill()


def transformers_serve(folder):
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", folder]
    return _running([*command, "--device", "cpu", "--dtype", "float32"], folder)


def llama_cpp(folder):
    if not shutil.which("llama-server"):
        pytest.skip("needs llama.cpp's llama-server on the PATH")
    exact = ["--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off", "--cache-ram", 0]
    return _running(
        ["llama-server", "--model", _gguf(folder), "--threads", 1, "--parallel", 1, "--jinja", *exact], "tiny"
    )


def _gguf(folder):
    """A Llama with a byte-level tokenizer, in llama.cpp's format."""
    import gguf

    module = transformers.AutoModelForCausalLM.from_pretrained(folder)
    tokenizer, config, file = (
        transformers.AutoTokenizer.from_pretrained(folder),
        module.config,
        folder.with_suffix(".gguf"),
    )
    writer = gguf.GGUFWriter(file, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    tokens = [tokenizer.convert_ids_to_tokens(number) or f"<unused{number}>" for number in range(config.vocab_size)]
    writer.add_token_list(tokens)
    writer.add_token_types([3 if number in tokenizer.added_tokens_decoder else 1 for number in range(len(tokens))])
    writer.add_token_merges(
        [" ".join(pair) for pair in json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]]
    )
    writer.add_bos_token_id(tokenizer.bos_token_id or 0)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(tokenizer.bos_token_id is not None)
    if tokenizer.chat_template:
        writer.add_chat_template(tokenizer.chat_template)
        writer.add_eot_token_id(tokenizer.convert_tokens_to_ids("<end>"))
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in module.state_dict().items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # llama.cpp rotates neighbours, and Transformers halves
            weight = weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weight.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return file
