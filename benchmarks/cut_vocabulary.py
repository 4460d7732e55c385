"""A pretrained model without the tokens that a study does not need, which makes a small model several times cheaper.

Nine tenths of Pythia-14m's weights are its embeddings. Its blocks are left as they are, any text can still be encoded,
and the given texts keep their tokens.
"""

import json

import torch
import transformers
from tokenizers import Tokenizer

COMMONEST = 2000


def cut_vocabulary(base, texts, out, chat_template=None):
    if (out / "tokenizer.json").exists():
        return out
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    rules = json.loads(tokenizer.backend_tokenizer.to_str())
    vocabulary, merges = rules["model"]["vocab"], rules["model"]["merges"]
    kept = {token for token, number in vocabulary.items() if number < COMMONEST or token.lstrip("Ġ").isdigit()}
    kept |= {token for text in texts for token in tokenizer.tokenize(text) if token in vocabulary}
    for first, second in reversed(merges):  # a token is reached only through its parts
        if first + second in kept:
            kept |= {first, second}
    tokens = sorted(kept, key=vocabulary.get)
    rules["model"]["vocab"] = {token: number for number, token in enumerate(tokens)}
    rules["model"]["merges"] = [pair for pair in merges if "".join(pair) in kept]
    rules["added_tokens"] = [one for one in rules["added_tokens"] if one["id"] < COMMONEST]

    model = transformers.AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    rows = [vocabulary[token] for token in tokens]
    for layer in (model.get_input_embeddings(), model.get_output_embeddings()):
        layer.weight = torch.nn.Parameter(layer.weight.detach()[rows])
    model.config.vocab_size = len(tokens)
    model.save_pretrained(out)
    core = Tokenizer.from_str(json.dumps(rules))
    settings = {"eos_token": tokenizer.eos_token, "chat_template": chat_template}
    transformers.PreTrainedTokenizerFast(tokenizer_object=core, **settings).save_pretrained(out)
    return out
