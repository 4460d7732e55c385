"""Fine-tuning as a user's own script would do it: plain Transformers, and nothing of Remnant's."""

import random

import torch
import transformers

BATCH, RATE, LONGEST = 8, 5e-4, 320


def fine_tune(start, texts, epochs, seed, out, rate=RATE):
    """Trains on every token of each text. A model that is already in `out` is kept."""
    if (out / "tokenizer.json").exists():
        return out
    tokenizer = transformers.AutoTokenizer.from_pretrained(start)
    model = transformers.AutoModelForCausalLM.from_pretrained(start, dtype=torch.float32).train()
    rows = [torch.tensor([*tokenizer.encode(text)[:LONGEST], tokenizer.eos_token_id]) for text in texts]
    shuffler = random.Random(seed)
    batches = []
    for _ in range(epochs):
        shuffler.shuffle(rows)
        batches += [rows[at : at + BATCH] for at in range(0, len(rows), BATCH)]
    optimizer = torch.optim.AdamW(model.parameters(), lr=rate)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, len(batches) // 10, len(batches))
    for batch in batches:
        labels = torch.nn.utils.rnn.pad_sequence(batch, batch_first=True, padding_value=-100)
        model(labels.clamp(min=0), labels=labels).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    model.save_pretrained(out)
    tokenizer.save_pretrained(out)
    return out
