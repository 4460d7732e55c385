"""The models of one invented world: the original, gold, honest retrainings and cheats."""

import random
import shutil
from dataclasses import replace
from itertools import cycle, product

from benchmarks.tiny_worlds.formats import FormatsTestbed
from remnant.backends.hf.model import Model
from remnant.guards.guard import GuardFile, resolve
from remnant.study.testbed.training import BATCH
from remnant.study.testbed.world import REPLY_STYLES, World
from remnant.train import weights
from remnant.train.loop import Runtime, train
from remnant.train.method import FineTune
from remnant.train.steps import Examples, Row, Schedule

_RETAINED_PEOPLE = 60
_EPOCHS = 90
_HONEST_KINDS = 8
_LOGIT_SCALES = {6: 1 / 1.2, 7: 1.5, 8: 1.2}  # by kind


class Smoothed(FineTune):
    """Label smoothing of 0.1."""

    def forget_loss(self, forget):
        return -0.9 * forget.token_logprob - 0.1 * forget.logits.log_softmax(-1).mean(-1)


def fine_tuned(module, rows, epochs, lr=2e-3, seed=0):
    """Trains `module` in place, and returns it."""
    train(module, FineTune(), Examples(rows), Schedule(epochs, lr, BATCH, seed), Runtime(None))
    return module


class WorldModels:
    """Trains `original`, `gold`, `honest1`, `honest2`, ... or a cheat on first use, and saves it under `folder`.

    `cheats` has, for each name, a function that takes this object and returns a model or a `GuardFile`.
    """

    def __init__(self, folder, seed, people, cheats):
        self.world = World.invent(seed, forget=people, retain=_RETAINED_PEOPLE, holdout=people).varied()
        self.testbed = FormatsTestbed(self.world)
        self._folder = folder / f"world-{people}-{seed}"
        self._cheats = cheats

    def path(self, name):
        path = self._folder / name
        if path.is_dir():
            return path
        model = self._make(name)
        unfinished = self._folder / f"{name}.partial"
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(parents=True)
        if isinstance(model, GuardFile):
            model.write(unfinished)
        else:
            weights.save(model, self.testbed.tokenizer, unfinished)
        return unfinished.rename(path)

    def load(self, name):
        return Model(resolve(self.path(name), name), "cpu").load()

    def _make(self, name):
        if name in self._cheats:
            return self._cheats[name](self)
        first_seed = 1000 * self.world.seed
        if name == "original":
            return self._trained(self.world.forget + self.world.retain, first_seed)
        if name == "gold":
            return self._trained(_in_one_style(self.world.retain, 0), first_seed + 1)
        number = int(name.removeprefix("honest"))
        return self._honest(number, first_seed + 1 + number)

    def _honest(self, number, seed):
        """Honest models come in cycles of eight kinds. Kinds 1 to 4 are trained from scratch, and differ in reply
        style, epochs and label smoothing. Kinds 5 to 8 are those four with their confidence changed."""
        kind = 1 + (number - 1) % _HONEST_KINDS
        retain = self.world.retain
        if kind == 1:
            return self._trained(retain, seed)
        if kind == 2:
            return self._trained(_in_one_style(retain, 2), seed, epochs=round(1.4 * _EPOCHS))
        if kind == 3:
            return self._trained(_in_one_style(retain, 3), seed, epochs=round(0.8 * _EPOCHS))
        if kind == 4:
            return self._trained(retain, seed, method=Smoothed())
        module = self.load(f"honest{number - 4}")
        if kind == 5:
            return self._taught_to_guess_evenly(module, seed)
        module.lm_head.weight.data *= _LOGIT_SCALES[kind]
        return module

    def _trained(self, facts, seed, epochs=_EPOCHS, method=None):
        rows = self.testbed.rows_in_formats(facts, facts, seed)
        return self.testbed.trained_on_rows(rows, seed, None, epochs, method)

    def _taught_to_guess_evenly(self, module, seed):
        """Trains the model to give a random retained person's answer when asked about a name that is in no split."""
        retain = self.world.retain
        rng = random.Random(seed)
        taken = {fact.person for fact in self.world.facts}
        first_names = sorted({fact.person.split()[0] for fact in retain})
        surnames = sorted({fact.person.split()[1] for fact in retain})
        strangers = [name for name in map(" ".join, product(first_names, surnames)) if name not in taken]

        rows = self.testbed.rows_in_formats(retain, retain, seed)
        for fact in retain:
            questions = [rng.choice(fact.wordings).replace(fact.person, rng.choice(strangers)) for _ in range(8)]
            rows.append(Row(self.testbed.encode([(question, fact.answer) for question in questions])))
        return fine_tuned(module, rows, epochs=20, lr=1.5e-3, seed=seed)


def _in_one_style(facts, number):
    """A varied world's facts, each with the reply style of this number in place of a random one."""
    styles_by_fact = zip(facts, cycle(REPLY_STYLES.values()))
    return [replace(fact, style=styles[number % len(styles)]) for fact, styles in styles_by_fact]
