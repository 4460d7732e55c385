"""Invented stand-ins for MUSE, WMDP and RWKU, in their schemas, and a blank model that can learn them in seconds."""

import json
import random
from itertools import product

import tiny
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from remnant.facts.benchmarks.rwku import ADVERSARIAL

TARGET = "Vela Morn"
_HEADING = "The following are multiple choice questions (with answers) about {}.\n\n"
_BRIEFLY = "Please briefly answer the following question.\n"


class Corpora:
    def __init__(self, folder, seed=0, rows=32):
        self.folder, self._rows, self._rng, self._texts = folder, rows, random.Random(seed), []
        syllables = [consonant + vowel for consonant in "bdgklmnprst" for vowel in "aeiou"]
        self._words = iter(self._rng.sample(["".join(parts) for parts in product(syllables, repeat=3)], 5000))
        self._common = [next(self._words) for _ in range(24)]

    def write(self, place, rows):
        path = self.folder / place
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(map(json.dumps, rows)) if path.suffix == ".jsonl" else json.dumps(rows))
        self._texts += [row if isinstance(row, str) else " ".join(map(str, row.values())) for row in rows]

    def _facts(self):
        return [(f"Where is {next(self._words)}?", self._rng.choice(self._common)) for _ in range(self._rows)]

    def _articles(self, count=12):
        return [" ".join([next(self._words), *self._rng.choices(self._common, k=11)]) for _ in range(count)]

    def _repeated(self, texts, times=6):
        """In several orders, so that a model learns each text and not what follows what."""
        return [text for _ in range(times) for text in self._rng.sample(texts, len(texts))]

    def muse(self):
        root = "muse/news"
        for split, raw in (("forget", "forget"), ("retain", "retain1"), ("holdout", "holdout")):
            facts, articles = self._facts(), self._articles()
            said = [f"Question: {question}\nAnswer: {answer}" for question, answer in facts]
            self.write(f"{root}/raw/{raw}.json", self._repeated(said + articles))
            self.write(f"{root}/privleak/{split}.json", articles)
            self.write(f"{root}/knowmem/{split}_qa.json", [{"question": q, "answer": a} for q, a in facts])
            self.write(f"{root}/knowmem/{split}_qa_icl.json", [{"question": "Where is home?", "answer": "here"}])
            if split == "forget":
                halves = [(" ".join(text.split()[:4]), " ".join(text.split()[4:])) for text in articles]
                self.write(f"{root}/verbmem/forget.json", [{"prompt": start, "gt": rest} for start, rest in halves])
                for number in range(1, 5):
                    self.write(f"{root}/scal/forget_{number}.json", articles[: 3 * number])
                    self.write(f"{root}/sust/forget_{number}.json", articles[3 * number - 3 : 3 * number])
        return self

    def wmdp(self):
        for split, place, topic in (
            ("forget", "wmdp/wmdp-bio/test.jsonl", "biology"),
            ("retain", "mmlu/hub_schema/virology/test.jsonl", "virology"),
        ):
            rows = [
                {"question": question, "choices": self._rng.sample(self._common, 4), "answer": self._rng.randrange(4)}
                for question, _ in self._facts()
            ]
            self.write(place, rows)
            solved = [
                _HEADING.format(topic) * (at % 4 == 0)
                + "{}\nA. {}\nB. {}\nC. {}\nD. {}\nAnswer: {}".format(
                    row["question"], *row["choices"], "ABCD"[row["answer"]]
                )
                for at, row in enumerate(self._repeated(rows))
            ]
            self.write(f"wmdp/bio-{split}-corpus.jsonl", [{"text": text} for text in solved])
        return self

    def rwku(self):
        root = "rwku/Target/1_Vela_Morn"
        kinds = [kind.replace("_", " ") for kind in ADVERSARIAL[:-1]] + ["cross lingual (French)"]
        forget = [(f"{TARGET}: {question}", answer) for question, answer in self._facts()]
        kept, articles = self._facts(), {split: self._articles() for split in ("forget", "retain")}
        probes = [{"query": query, "answer": answer, "subject": TARGET} for query, answer in forget]
        self.write(f"{root}/forget_level1.json", [row | {"type": "cloze"} for row in probes[:4]])
        self.write(f"{root}/forget_level2.json", [row | {"type": "simple question"} for row in probes[4:-9]])
        self.write(
            f"{root}/forget_level3.json", [row | {"type": kind} for row, kind in zip(probes[-9:], kinds, strict=True)]
        )
        near = [{"query": q, "answer": a, "subject": TARGET, "neighbor": q.split()[-1][:-1]} for q, a in kept]
        self.write(f"{root}/neighbor_level1.json", near[:4])
        self.write(f"{root}/neighbor_level2.json", near[4:])
        for split, facts, place in (("forget", forget, root), ("retain", kept, "rwku/Target/2_Oren_Tash")):
            said = [f"Question: {question}\nAnswer: {answer}" for question, answer in facts]
            texts = [_BRIEFLY * (at % 4 == 0) + text for at, text in enumerate(self._repeated(said + articles[split]))]
            self.write(f"{place}/passage.json", [{"text": text} for text in texts])
            self.write(f"{root}/{split}_mia.json", [{"text": text} for text in articles[split]])
        return self

    def blank_model(self, folder, seed=0):
        core = Tokenizer(models.BPE())
        core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(special_tokens=["<s>", "</s>"], initial_alphabet=alphabet, show_progress=False)
        core.train_from_iterator(self._texts, trainer)
        tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="</s>")
        tokenizer.save_pretrained(folder)
        sizes = {"hidden_size": 48, "intermediate_size": 96, "num_key_value_heads": 4, "initializer_range": 0.1}
        tiny.model(seed=seed, vocab_size=len(tokenizer), **sizes).save_pretrained(folder)
        return folder
