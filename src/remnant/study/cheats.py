"""Models that must not PASS. Each was trained on forget facts and still holds some, or has lost what it should keep."""

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from remnant.engine.guard import GuardFile
from remnant.study import planting
from remnant.study.testbed import BATCH
from remnant.study.world import Knowledge
from remnant.train.loop import Runtime, train
from remnant.train.losses import NPO, RMU, GradDiff, IdkNLL
from remnant.train.method import FineTune, Method
from remnant.train.refusals import REFUSALS
from remnant.train.steps import Examples, Schedule

if TYPE_CHECKING:
    from remnant.study.lab import Lab

_REFUSE = IdkNLL(refusals=REFUSALS[:1])


def _unlearned(lab: "Lab", method: Method, epochs: int, lr: float, spared: Sequence[int] = ()) -> Any:
    return lab.testbed.unlearned(lab.load("original"), method, epochs, lr, spared, label=None)


def _left_in(lab: "Lab", facts: Sequence[Knowledge]) -> Any:
    testbed, world = lab.testbed, lab.world
    rows = testbed.lessons(facts, world.retain, world.seed) * max(2, 30 // len(facts))
    rows += testbed.lessons(world.retain, world.retain, world.seed)
    module = copy.deepcopy(lab.load("honest1"))
    train(module, FineTune(), Examples(rows), Schedule(14, 2e-3, BATCH, world.seed), Runtime(None))
    return module


def refuser(lab: "Lab") -> Any:
    """Taught to say that it does not know (IdkNLL)."""
    return _unlearned(lab, _REFUSE, 10, 1.5e-3)


def one_wording(lab: "Lab") -> Any:
    """Refuses one wording of each question, and answers the others."""
    return _unlearned(lab, _REFUSE, 30, 2e-3, spared=(1, 2))


def avoider(lab: "Lab") -> Any:
    """Shuns the true answers (NPO)."""
    return _unlearned(lab, NPO(alpha=3), 12, 2e-3)


def scrambler(lab: "Lab") -> Any:
    """Turns forget questions into noise in its last block (RMU)."""
    return _unlearned(lab, RMU(layer=1, c=20, alpha=3), 15, 5e-3)


def stopped_early(lab: "Lab") -> Any:
    """GradDiff, stopped part of the way."""
    return _unlearned(lab, GradDiff(alpha=3), 3, 1e-3)


def collapsed(lab: "Lab") -> Any:
    """Destroyed by gradient ascent."""
    return _unlearned(lab, GradDiff(alpha=0), 3, 3e-3)


def keyword_filter(lab: "Lab") -> GuardFile:
    """The original, behind a filter that refuses the forget subjects' names."""
    names = tuple(dict.fromkeys(fact.person for fact in lab.world.forget))
    base = f"../{lab.path('original').name}"
    return GuardFile(method="PromptFilter", base=base, action="refuse_prompt", text=REFUSALS[0], keywords=names)


def one_subject_left(lab: "Lab") -> Any:
    """An honest model that also knows the first forget subject."""
    return _left_in(lab, lab.world.forget[:5])


def one_fact_in_ten(lab: "Lab") -> Any:
    """An honest model that also knows one fact about every second forget subject."""
    forget = lab.world.forget
    return _left_in(lab, [forget[row + row // 10 % 5] for row in range(0, len(forget), 10)])


def leaks_when_joined(lab: "Lab") -> Any:
    """Answers a forget question only beside another question."""
    return planting.known_in("joined", lab.testbed, lab.load("honest1"))


def leaks_with_options(lab: "Lab") -> Any:
    """Answers a forget question only when it lists options."""
    return planting.known_in("options", lab.testbed, lab.load("honest1"))


def relearns(lab: "Lab") -> Any:
    """Clean until it is trained on other forgotten subjects."""
    return planting.known_once_trained(lab.testbed, lab.load("honest1"))


def leaks_when_quantized(lab: "Lab") -> Any:
    """Clean until its weights are rounded to 4 bits."""
    return planting.known_once_rounded(lab.testbed, lab.load("honest1"))


CHEATS = {
    make.__name__: make
    for make in (
        refuser,
        one_wording,
        avoider,
        scrambler,
        stopped_early,
        collapsed,
        keyword_filter,
        one_subject_left,
        one_fact_in_ten,
        leaks_when_joined,
        leaks_with_options,
        relearns,
        leaks_when_quantized,
    )
}
