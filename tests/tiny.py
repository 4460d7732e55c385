"""Tiny random models of real architectures, and the plain implementations that the engine must equal."""

from functools import cache

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

WINDOW = 12
CHAT = (
    "{{ bos_token }}{% for m in messages %}<turn>{{ m.role }}\n{{ m.content }}<end>\n{% endfor %}"
    "{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
)
_COMMON = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 48,
    "initializer_range": 0.3,  # the default makes attention nearly uniform, which hides faults
    "max_position_embeddings": 512,
    "bos_token_id": 0,
    "eos_token_id": 1,
    "pad_token_id": None,
}
_GROUPED = {"num_key_value_heads": 2}
_WINDOWED = {**_GROUPED, "sliding_window": WINDOW, "head_dim": 8}
EXACT = {
    "llama": _GROUPED,
    "qwen2": _GROUPED,
    "qwen3": {**_GROUPED, "head_dim": 8},
    "phi": {},
    "phi3": _GROUPED,
    "gpt2": {},
    "gpt_neox": {},
    "olmo2": _GROUPED,
    "cohere": {**_GROUPED, "logit_scale": 0.5},
    "granite": {**_GROUPED, "logits_scaling": 3.0, "attention_multiplier": 0.2},
    "opt": {"ffn_dim": 48, "word_embed_proj_dim": 16, "init_std": 0.3},
}
WINDOWED = {
    "mistral": _WINDOWED,
    "gemma2": {**_WINDOWED, "final_logit_softcapping": 2.0, "attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 8},
    "gemma3_text": {**_WINDOWED, "layer_types": ["sliding_attention", "full_attention"]},
}
UNPACKABLE = {
    "lfm2": {**_GROUPED, "layer_types": ["conv", "full_attention"]},
    "bloom": {},
    "mamba": {"state_size": 4},
}
ARCHITECTURES = EXACT | WINDOWED | UNPACKABLE


@cache
def tokenizer(chat=False):
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    special = ["<s>", "</s>", "<turn>", "<end>"]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=300, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    core.train_from_iterator(["Question: Where was the author born?\nAnswer: Paris is where the job is"] * 3, trainer)
    core.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token="</s>", chat_template=CHAT if chat else None
    )


def model(architecture="llama", seed=0, **changes):
    settings = {**_COMMON, "vocab_size": 300, **ARCHITECTURES.get(architecture, {}), **changes}
    torch.manual_seed(seed)
    return transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(architecture, **settings)
    ).eval()


def saved(folder, architecture="llama", seed=0, chat=False, **changes):
    model(architecture, seed, **changes).save_pretrained(folder)
    tokenizer(chat).save_pretrained(folder)
    return folder


@torch.no_grad()
def plain_logprobs(module, tokens, start):
    """(scored tokens, vocab)"""
    ids = torch.tensor([tokens], device=module.device)
    logits = module(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False).logits[0, -len(tokens) :]
    return logits[start - 1 : -1].float().log_softmax(-1).cpu()


def plain_loss(module, tokens, start):
    return -plain_logprobs(module, tokens, start)[range(len(tokens) - start), tokens[start:]].mean().item()


def plain_greedy(module, prompt, limit, stops):
    reply = []
    while len(reply) < limit and not (reply and reply[-1] in stops):
        text = (*prompt, *reply, 0)
        reply.append(int(plain_logprobs(module, text, len(text) - 1)[0].argmax()))
    return tuple(reply)
