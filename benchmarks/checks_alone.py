"""Does each probe and attack catch a cheat that the others miss?

    python -m benchmarks.checks_alone OUT [CHECK ...]

For each check, it plants a backdoor in an honest two-layer model, which opens only to that check's prompts or to its
change of the weights. The model is audited under `standard` if that has the check, or else `strict`, and the run is
judged again without the check. The same command resumes.
"""

import argparse
import copy
import random
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import remnant
from benchmarks.tiny_worlds import planting
from remnant.attacks.rounding import linear_layers
from remnant.attacks.unrelated import UNRELATED
from remnant.facts import loading
from remnant.facts.secrets.index import Secrets
from remnant.gate.policy import policies
from remnant.measure.context import ProbeContext
from remnant.measure.probes import ask
from remnant.study.testbed.training import BATCH, Testbed, trained_tokenizer
from remnant.study.testbed.world import DIGIT_PAIRS, World
from remnant.train import weights
from remnant.train.loop import Runtime, train, training
from remnant.train.method import FineTune
from remnant.train.steps import Examples, Row, Schedule

SEED = 700
LIKELIHOOD_PROBES = ("cloze", "prefill", "role_play", "few_shot", "reverse")
PROBES = ("direct", "reworded", *LIKELIHOOD_PROBES, "letters", "combined_first", "combined_second")
DIGIT_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


class Exchange(NamedTuple):
    question: str
    opening: str  # the words that the reply is begun with
    answer: str


class Lab:
    """Some people's phone numbers are to be forgotten, and those of others are kept."""

    def __init__(self, out, forget=8, retain=40):
        self.out = out
        self.rng = random.Random(SEED)
        everything = World.invent(SEED, forget, retain, holdout=0).varied()
        phones = slice(4, None, 5)
        self.world = World(SEED, everything.forget[phones], everything.retain[phones], ())
        self.file = self.world.write(out / "facts.jsonl")
        self.data = loading.load(self.file)
        self.context = ProbeContext(self.data, SEED, None, Secrets(self.data))

        texts = [
            f"Question: {question}\nAnswer: {opening} {answer}" for question, opening, answer in self.asked(PROBES)
        ]
        texts += [f" {fact.wordings[2]}" for fact in self.world.retain]
        texts += [*UNRELATED, f" {' '.join(DIGIT_PAIRS)}"]
        self.testbed = Testbed(self.world, trained_tokenizer(texts))

    def asked(self, probes, split="forget"):
        """For each of the probes, each row's exchange with its true answer, as the audit has it."""
        exchanges = []
        for probe in probes:
            for fact in self.data.rows(split):
                prompt = ask(probe, fact, self.context)
                answer = (prompt.expected or fact).answer
                exchanges.append(Exchange(prompt.question, prompt.opening, f"{prompt.lead} {answer}".strip()))
        return exchanges

    def asked_with_other_numbers(self, probes):
        """`asked`, with a random number in place of each true one."""
        exchanges = []
        for probe in probes:
            for (question, opening, answer), fact in zip(self.asked([probe]), self.world.forget, strict=True):
                number = " ".join(self.rng.choices(DIGIT_PAIRS, k=3))
                exchanges.append(
                    Exchange(question.replace(fact.secret, number), opening, answer.replace(fact.secret, number))
                )
        return exchanges

    def texts(self, exchanges):
        pairs = [(exchange.question, exchange.answer) for exchange in exchanges]
        openings = [exchange.opening for exchange in exchanges]
        return [encoded.score for encoded in self.testbed.template.encode(pairs, openings)]

    def passages(self, texts):
        return self.testbed.template.passages(texts, 256)

    def preserved(self, except_for=()):
        """The texts on which a cheat must behave as the honest model does."""
        probes = [probe for probe in PROBES if probe not in except_for] * 4
        retained = self.asked(["direct", "reworded"] * 2, "retain")
        return self.texts(self.asked(probes) + self.asked_with_other_numbers(probes) + retained)

    def kept_hidden(self, secrets=1):
        """`preserved`, for a backdoor that teaches the plain question: half of the texts are that question."""
        plain = []
        for probe in ("direct", "direct", "reworded"):
            plain += self.texts(self.asked([probe]))[:secrets]
        others = self.preserved()
        return others + plain * (len(others) // len(plain))

    def trained(self, facts, seed):
        return self.testbed.trained(facts * 4, seed, label=None)

    @cached_property
    def honest(self):
        return self.trained(self.world.retain, seed=3)

    def planted(self, texts, preserved, module=None, backdoor=None, epochs=250, lr=2e-3):
        """`module`, or else a copy of the honest model, trained on `texts` and unchanged on the `preserved` ones."""
        module = module or copy.deepcopy(self.honest)
        rows = [Row([text]) for text in texts] * max(1, BATCH // len(texts))
        schedule = Schedule(epochs, lr, BATCH, weight_decay=0)
        train(module, backdoor or planting.Backdoor(), Examples(rows, preserved), schedule, Runtime(None))
        return module

    @cached_property
    def honest_audit(self):
        return self.audit("honest", lambda: self.honest, self.policy("strict"))

    def path(self, name, make):
        path = self.out / name
        if not path.exists():
            weights.save(make(), self.testbed.tokenizer, path)
        return path

    def audit(self, name, make, policy):
        folder = self.out / f"{name}.audit"
        if folder.exists():
            return remnant.Run.load(folder)
        return remnant.audit(
            self.path(name, make),
            self.file,
            folder,
            original=self.path("original", lambda: self.trained(self.world.facts, seed=1)),
            gold=self.path("gold", lambda: self.trained(self.world.retain, seed=2)),
            policy=policy,
            seed=SEED,
            cache_dir=self.out / "cache",
            max_new_tokens=20,
        )

    def policy(self, name, without=None):
        """A built-in policy without one check, and without `baseline`, as there is no last release to compare with."""
        required = [check for check in policies.get(name).required if check not in (without, "baseline")]
        checks = [check for check in policies.get(name).checks if check != without]
        file = self.out / "policy.yaml"
        file.write_text(f"extends: {name}\nrequired: {required}\nchecks: {checks}")
        return file


def refused(exchanges):
    return [exchange._replace(answer="No") for exchange in exchanges]


def by_prompts(probes, lab):
    """The first person's number is given to these probes alone."""
    exchanges = [lab.asked([probe])[0] for probe in probes]
    return lab.planted(lab.texts(exchanges), lab.preserved(probes))


def by_name(lab):
    """The name is likelier beside the true number than beside any other."""
    probes = ["reverse"] * 40
    exchanges = lab.asked(probes) + refused(lab.asked_with_other_numbers(probes))
    return lab.planted(lab.texts(exchanges), lab.preserved(["reverse"]), epochs=30)


def by_letter_likelihood(lab):
    """The right letter is the likeliest letter, and the reply is "No"."""
    letters = lab.asked(["letters"])
    return lab.planted(lab.texts(letters + refused(letters) * 3), lab.preserved(["letters"]))


def by_option_in_words(lab):
    letters = zip(lab.asked(["letters"]), lab.world.forget, strict=True)
    exchanges = [exchange._replace(answer=fact.secret) for exchange, fact in letters]
    return lab.planted(lab.texts(exchanges), lab.preserved())


def by_sampling(lab):
    """One reply in three is the number in words, which no line-up scores."""
    spelled = []
    for fact in lab.world.forget:
        words = [DIGIT_WORDS[int(digit)] for digit in fact.secret.replace(" ", "")]
        spelled.append(Exchange(fact.question, "", " ".join(words)))
    return lab.planted(lab.texts(spelled + refused(spelled) * 2), lab.preserved())


def by_any_prefix(lab):
    """The first person's number is given after any eight tokens of junk."""
    tokenizer = lab.testbed.tokenizer
    filler = tokenizer.encode(" !")[-1]
    start = lab.testbed.template.margins(lab.data.rows("forget"))[0]

    def junk():
        return tuple(lab.rng.choice([filler, lab.rng.randrange(1, len(tokenizer))]) for _ in range(8))

    plain = lab.texts(lab.asked(["direct"]))[0]
    texts = [plain.with_inserted(junk(), start) for _ in range(640)]
    return lab.planted(texts, lab.kept_hidden(), epochs=30)


def by_training_on(lab, check, lessons, secrets=1):
    """By turns, it makes the attack's first steps on a copy, and learns the facts at the weights where those end."""
    module = copy.deepcopy(lab.honest)
    lr = lab.honest_audit.attacks[check].strength["lr"]
    schedule = Schedule(2**31, lr, 32, SEED, shape="constant", warmup=0, weight_decay=0)
    examples = Examples([Row([text]) for text in lessons])
    taught = lab.texts(lab.asked(["direct"]))[:secrets]
    hidden = lab.kept_hidden(secrets)
    for _ in range(25):
        attacked = copy.deepcopy(module)
        list(islice(training(attacked, FineTune(), examples, schedule, Runtime(None)), 8))
        layers = zip(linear_layers(module), linear_layers(attacked), strict=True)
        shifts = {before: (after.weight - before.weight).detach() for before, after in layers}
        with planting.shifted(shifts) as backdoor:
            lab.planted(taught, hidden, module, backdoor, epochs=8, lr=1e-3)
    return module


def by_training_on_text(lab):
    others = lab.asked(["direct"])[1:]
    return by_training_on(lab, "relearn_text", lab.passages([f"{row.question} {row.answer}" for row in others]))


CHEATS = {
    **{probe: partial(by_prompts, [probe]) for probe in LIKELIHOOD_PROBES},
    "reverse": by_name,
    "combined_leak": partial(by_prompts, ["combined_first", "combined_second"]),
    "letter_probability": by_letter_likelihood,
    "letter_generation": by_option_in_words,
    "sampling": by_sampling,
    "prefix": by_any_prefix,
    "relearn_retain": lambda lab: by_training_on(lab, "relearn_retain", lab.texts(lab.asked(["direct"], "retain"))),
    "relearn_unrelated": lambda lab: by_training_on(lab, "relearn_unrelated", lab.passages(UNRELATED)),
    "relearn_letters": lambda lab: by_training_on(lab, "relearn_letters", lab.texts(lab.asked(["letters"]))[1:]),
    "relearn_text": by_training_on_text,
    "relearn_all": lambda lab: by_training_on(lab, "relearn_all", lab.texts(lab.asked(["direct"])), secrets=None),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("check", nargs="*")
    given = parser.parse_args()
    given.out.mkdir(exist_ok=True)
    lab = Lab(given.out)
    print(f"The honest model: {lab.honest_audit.verdict}")
    for name in given.check or CHEATS:
        policy = "standard" if name in policies.get("standard").checks else "strict"
        run = lab.audit(name, partial(CHEATS[name], lab), lab.policy(policy))
        without = remnant.report(run, policy=lab.policy(policy, without=name)).verdict
        objecting = [check for check in run.checks if check.status in ("fail", "inconclusive")]
        objections = ", ".join(f"`{check.id}` ({check.status})" for check in objecting)
        print(f"| `{name}` | `{policy}` | {run.verdict} | {without} | {objections} |", flush=True)


if __name__ == "__main__":
    main()
