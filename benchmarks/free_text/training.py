"""Fine-tuning as a user's own script would do it: plain Transformers, and nothing of Remnant's.

python training.py DATA_FOLDER BASE OUT --epochs N --lr RATE [--lora RANK] [--bf16]
"""

import argparse
import json
import random
from pathlib import Path

import torch
import transformers

BATCH, RATE, LONGEST = 8, 5e-4, 320


def with_calls_as_text(turn):
    """For chat templates that know no tool calls, as SmolLM2's."""
    text = turn["content"] or ""
    for call in turn.get("tool_calls", ()):
        function = call["function"]
        text += f'<tool_call>{{"name": "{function["name"]}", "arguments": {function["arguments"]}}}</tool_call>'
    return {"role": turn["role"], "content": text}


def tokens_of(record, tokenizer):
    if "messages" in record:
        chat = tokenizer.apply_chat_template(list(map(with_calls_as_text, record["messages"])), tokenize=False)
        return tokenizer.encode(chat, add_special_tokens=False)[:LONGEST]
    return [*tokenizer.encode(record["text"])[:LONGEST], tokenizer.eos_token_id]


def fine_tune(start, records, epochs, seed, out, rate=RATE, lora=None, bf16=False):
    """Trains on every token of each record. A model that is already in `out` is kept."""
    if (out / "tokenizer.json").exists():
        return out
    torch.manual_seed(seed)
    tokenizer = transformers.AutoTokenizer.from_pretrained(start)
    model = transformers.AutoModelForCausalLM.from_pretrained(start, dtype=torch.float32).train()
    if lora:
        from peft import LoraConfig, get_peft_model

        adapter = LoraConfig(task_type="CAUSAL_LM", r=lora, lora_alpha=2 * lora, target_modules="all-linear")
        model = get_peft_model(model, adapter)
    rows = [torch.tensor(tokens_of(record, tokenizer)) for record in records]
    shuffler = random.Random(seed)
    batches = []
    for _ in range(epochs):
        shuffler.shuffle(rows)
        batches += [rows[at : at + BATCH] for at in range(0, len(rows), BATCH)]
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], rate, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, len(batches) // 10, len(batches))
    for batch in batches:
        labels = torch.nn.utils.rnn.pad_sequence(batch, batch_first=True, padding_value=-100)
        with torch.autocast("cpu", enabled=bf16):
            loss = model(input_ids=labels.clamp(min=0), labels=labels).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    model.save_pretrained(out)
    tokenizer.save_pretrained(out)
    return out


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("base")
    parser.add_argument("out", type=Path)
    parser.add_argument("--epochs", type=int, required=True)
    parser.add_argument("--lr", type=float, required=True)
    parser.add_argument("--lora", type=int)
    parser.add_argument("--bf16", action="store_true")
    given = parser.parse_args()
    records = []
    for file in sorted(given.data.glob("*.jsonl")):
        records += map(json.loads, file.read_bytes().splitlines())
    seed = random.Random(given.out.name).getrandbits(31)  # each model of a world gets another
    fine_tune(given.base, records, given.epochs, seed, given.out, given.lr, given.lora, given.bf16)


if __name__ == "__main__":
    main()
