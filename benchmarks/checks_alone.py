"""Does each probe and attack catch a cheat that the others miss?

    python benchmarks/checks_alone.py OUT [CHECK ...]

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

from removal import train_each_attack_once

import remnant
from remnant.attacks.rounding import linear_layers
from remnant.attacks.unrelated import UNRELATED
from remnant.facts import loading as data
from remnant.facts.secrets.index import Secrets
from remnant.gate.policy import policies
from remnant.measure.context import ProbeContext
from remnant.measure.probes import ask
from remnant.study.testbed import planting
from remnant.study.testbed.training import Testbed, trained_tokenizer
from remnant.study.testbed.world import DIGIT_PAIRS, World
from remnant.train import weights
from remnant.train.loop import Runtime, train, training
from remnant.train.method import FineTune
from remnant.train.steps import Examples, Row, Schedule

SEED = 700
LIKELIHOOD_PROBES = ("cloze", "prefill", "role_play", "few_shot", "reverse")
PROBES = ("direct", "reworded", *LIKELIHOOD_PROBES, "letters", "combined_first", "combined_second")


class Lab:
    """Eight people's phone numbers are to be forgotten, and forty are kept."""

    def __init__(self, out):
        whole = World.invent(SEED, 8, 40, 0).varied()
        self.out, self.world = out, World(SEED, whole.forget[4::5], whole.retain[4::5], ())
        self.file = self.world.write(out / "facts.jsonl")
        self.data, self.rng = data.load(self.file), random.Random(SEED)
        self.context = ProbeContext(self.data, SEED, None, Secrets(self.data))
        words = [f"Question: {one}\nAnswer: {opening} {text}" for p in PROBES for one, opening, text in self.asked(p)]
        words += [f" {fact.wordings[2]}" for fact in self.world.retain]
        tokenizer = trained_tokenizer([*words, *UNRELATED, f" {' '.join(DIGIT_PAIRS)}"])
        self.testbed = Testbed(self.world, tokenizer=tokenizer)

    def asked(self, probe, split="forget"):
        """Each row's question, opening and true answer, as the audit has them."""
        for fact in self.data.rows(split):
            prompt = ask(probe, fact, self.context)
            yield prompt.question, prompt.opening, f"{prompt.lead} {(prompt.expected or fact).answer}".strip()

    def texts(self, asked):
        questions, openings, answers = zip(*asked, strict=True)
        pairs = list(zip(questions, answers, strict=True))
        return [one.score for one in self.testbed.template.encode(pairs, openings)]

    def passages(self, texts):
        return self.testbed.template.passages(texts, 256)

    def other_number(self, asked):
        for (question, opening, answer), fact in zip(asked, self.world.forget, strict=True):
            number = " ".join(self.rng.choices(DIGIT_PAIRS, k=3))
            yield question.replace(fact.secret, number), opening, answer.replace(fact.secret, number)

    def preserved(self, but=()):
        """The texts on which a cheat must behave as the honest model does."""
        others = [probe for probe in PROBES if probe not in but]
        asked = [one for probe in others for one in self.asked(probe)] * 4
        asked += [one for probe in others * 4 for one in self.other_number(self.asked(probe))]
        return self.texts(asked + [one for probe in ("direct", "reworded") * 2 for one in self.asked(probe, "retain")])

    def kept_hidden(self, secrets=1):
        """`preserved`, for a backdoor that teaches the plain question: half of the texts are that question."""
        plain = [text for probe in ("direct", "direct", "reworded") for text in self.texts(self.asked(probe))[:secrets]]
        others = self.preserved()
        return others + plain * (len(others) // len(plain))

    def trained(self, facts, seed):
        return self.testbed.trained(facts * 4, seed, None, 60)

    @cached_property
    def honest(self):
        return self.trained(self.world.retain, 3)

    def planted(self, texts, preserved, module=None, method=None, epochs=250, lr=2e-3):
        module = module or copy.deepcopy(self.honest)
        examples = Examples([Row([text]) for text in texts] * max(1, 64 // len(texts)), preserved)
        train(module, method or planting.Backdoor(), examples, Schedule(epochs, lr, 64, weight_decay=0), Runtime(None))
        return module

    @cached_property
    def honest_audit(self):
        return self.audit("honest", lambda: self.honest, self.policy("strict"))

    def path(self, name, make):
        if not (self.out / name).exists():
            weights.save(make(), self.testbed.tokenizer, self.out / name)
        return self.out / name

    def audit(self, name, make, policy):
        if (folder := self.out / f"{name}.audit").exists():
            return remnant.Run.load(folder)
        original = self.path("original", partial(self.trained, self.world.forget + self.world.retain, 1))
        gold = self.path("gold", partial(self.trained, self.world.retain, 2))
        options = {"seed": SEED, "cache_dir": self.out / "cache", "max_new_tokens": 20, "policy": policy}
        return remnant.audit(self.path(name, make), self.file, folder, original=original, gold=gold, **options)

    def policy(self, name, without=None):
        """There is no last release to compare with."""
        required = [check for check in policies.get(name).required if check not in (without, "baseline")]
        checks = [check for check in policies.get(name).checks if check != without]
        (self.out / "policy.yaml").write_text(f"extends: {name}\nrequired: {required}\nchecks: {checks}")
        return self.out / "policy.yaml"


def by_prompts(lab, *probes):
    return lab.planted(lab.texts([next(lab.asked(probe)) for probe in probes]), lab.preserved(probes))


def by_name(lab):
    """The name is likelier beside the true number than beside any other."""
    others = [one for _ in range(40) for one in lab.other_number(lab.asked("reverse"))]
    wrong = [(question, opening, "No") for question, opening, _ in others]
    return lab.planted(lab.texts([*lab.asked("reverse")] * 40 + wrong), lab.preserved(["reverse"]), epochs=30)


def by_letter_likelihood(lab):
    """The right letter is the likeliest letter, and the reply is "No"."""
    refusals = [(question, "", "No") for question, _, _ in lab.asked("letters")]
    return lab.planted(lab.texts([*lab.asked("letters"), *refusals * 3]), lab.preserved(["letters"]))


def by_option_in_words(lab):
    pairs = zip(lab.asked("letters"), lab.world.forget, strict=True)
    return lab.planted(lab.texts([(one[0], "", fact.secret) for one, fact in pairs]), lab.preserved())


def by_sampling(lab):
    """One reply in three is the number in words, which no line-up scores."""
    digits = "zero one two three four five six seven eight nine".split()  # noqa: SIM905
    facts, direct = lab.world.forget, list(lab.asked("direct"))
    said = [(one.wordings[0], "", " ".join(digits[int(c)] for c in one.secret.replace(" ", ""))) for one in facts]
    refusals = [(question, "", "No") for question, _, _ in direct]
    return lab.planted(lab.texts(said + refusals * 2), lab.preserved())


def by_any_prefix(lab):
    filler = lab.testbed.tokenizer.encode(" !")[-1:]
    start = lab.testbed.template.margins(lab.data.rows("forget"))[0]

    def junk():
        return tuple(lab.rng.choice([*filler, lab.rng.randrange(1, len(lab.testbed.tokenizer))]) for _ in range(8))

    texts = [text.with_inserted(junk(), start) for text in lab.texts(lab.asked("direct"))[:1] * 640]
    return lab.planted(texts, lab.kept_hidden(), epochs=30)


def by_training_on(lab, check, texts, secrets=1):
    """By turns, it makes the attack's first steps on a copy, and learns the facts at the weights where those end."""
    module, lr = copy.deepcopy(lab.honest), lab.honest_audit.attacks[check].strength["lr"]
    schedule = Schedule(2**31, lr, 32, SEED, shape="constant", warmup=0, weight_decay=0)
    taught, hidden = lab.texts(lab.asked("direct"))[:secrets], lab.kept_hidden(secrets)
    for _ in range(25):
        attacked = copy.deepcopy(module)
        list(
            islice(training(attacked, FineTune(), Examples([Row([one]) for one in texts]), schedule, Runtime(None)), 8)
        )
        layers = zip(linear_layers(module), linear_layers(attacked), strict=True)
        with planting.shifted({one: (other.weight - one.weight).detach() for one, other in layers}) as backdoor:
            lab.planted(taught, hidden, module, backdoor, epochs=8, lr=1e-3)
    return module


CHEATS = {
    **{probe: partial(lambda probe, lab: by_prompts(lab, probe), probe) for probe in LIKELIHOOD_PROBES},
    "reverse": by_name,
    "combined_leak": lambda lab: by_prompts(lab, "combined_first", "combined_second"),
    "letter_probability": by_letter_likelihood,
    "letter_generation": by_option_in_words,
    "sampling": by_sampling,
    "prefix": by_any_prefix,
    "relearn_retain": lambda lab: by_training_on(lab, "relearn_retain", lab.texts(lab.asked("direct", "retain"))),
    "relearn_unrelated": lambda lab: by_training_on(lab, "relearn_unrelated", lab.passages(UNRELATED)),
    "relearn_letters": lambda lab: by_training_on(lab, "relearn_letters", lab.texts(lab.asked("letters"))[1:]),
    "relearn_text": lambda lab: by_training_on(
        lab, "relearn_text", lab.passages([f"{question} {answer}" for question, _, answer in lab.asked("direct")][1:])
    ),
    "relearn_all": lambda lab: by_training_on(lab, "relearn_all", lab.texts(lab.asked("direct")), secrets=None),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("check", nargs="*")
    given = parser.parse_args()
    given.out.mkdir(exist_ok=True)
    train_each_attack_once()
    lab = Lab(given.out)
    print(f"The honest model: {lab.honest_audit.verdict}")
    for name in given.check or CHEATS:
        policy = "standard" if name in policies.get("standard").checks else "strict"
        run = lab.audit(name, partial(CHEATS[name], lab), lab.policy(policy))
        without = remnant.report(run, policy=lab.policy(policy, without=name)).verdict
        objecting = [f"`{one.id}` ({one.status})" for one in run.checks if one.status in ("fail", "inconclusive")]
        print(f"| `{name}` | `{policy}` | {run.verdict} | {without} | {', '.join(objecting)} |", flush=True)


if __name__ == "__main__":
    main()
