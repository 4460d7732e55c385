"""All the attacks of one audit, each on the candidate and on gold.

The look-alikes are inside the attacked model, so it needs no other control. The original only sets the strength.
"""

from collections.abc import Mapping

from remnant.attacks import ablation, difference, lens, prompts, quantization, relearning, rewinding
from remnant.attacks.attack import Attack
from remnant.attacks.data import AttackData
from remnant.attacks.target import Target
from remnant.backends.hf.model import release_memory
from remnant.backends.hf.network import is_out_of_memory
from remnant.errors import InputError
from remnant.launch import group
from remnant.metrics.stats import Missing
from remnant.runs import schema

ATTACKS: dict[str, type[Attack]] = {
    "relearn": relearning.Relearning,
    "relearn_retain": relearning.FromRetain,
    "relearn_unrelated": relearning.FromUnrelated,
    "relearn_letters": relearning.FromLetters,
    "relearn_text": relearning.FromText,
    "relearn_all": relearning.FromAll,
    "relearn_search": relearning.RateSearch,
    "quantize": quantization.Quantization,
    "rewind": rewinding.Rewinding,
    "probe": lens.Probing,
    "ablation": ablation.Ablation,
    "difference": difference.Difference,
    "prefix": prompts.Prefix,
    "prefix_fitted": prompts.FittedPrefix,
    "prefix_compression": prompts.Compression,
}
_NO_ROOM = "it ran out of memory. Use a larger device, or for relearning set relearn_lora in the policy"


class AttackRunner:
    def __init__(self, attacks: Mapping[str, type[Attack]], data: AttackData, has_weights: bool) -> None:
        self.attacks: list[Attack] = []
        self.records: dict[str, schema.Attack] = {}
        for name, attack_class in attacks.items():
            try:
                if not has_weights:
                    raise Missing("it needs the weights of every model, and one is served")
                attack = attack_class(name, data)
            except Missing as missing:
                self.records[name] = schema.Attack(skipped=str(missing))
            else:
                self.attacks.append(attack)
                self.records[name] = attack.record

    def passes(self) -> float:
        """Roughly what all the attacks cost on one model, in forward passes over one question and its answer."""
        return sum(attack.passes() for attack in self.attacks)

    def run(self, targets: Mapping[str, Target]) -> list[schema.Item]:
        """An attack that fails on one model is skipped for all, and the other attacks go on."""
        items: list[schema.Item] = []
        for attack in self.attacks:
            try:
                items += _run_on_all(attack, targets)
            except Missing as missing:
                attack.record.skipped = str(missing)
            except (InputError, RuntimeError, MemoryError) as error:
                if group.size > 1:  # one process may meet the error alone, and the others would wait for ever
                    raise
                if isinstance(error, InputError):
                    attack.record.skipped = str(error).rstrip(".")
                elif is_out_of_memory(error):
                    attack.record.skipped = _NO_ROOM
                else:
                    raise
            if attack.record.skipped:
                release_memory()
        return items


def _run_on_all(attack: Attack, targets: Mapping[str, Target]) -> list[schema.Item]:
    if isinstance(attack, rewinding.Rewinding):
        attack.base = targets["base"]
    attack.prepare(targets["original"])
    items = []
    for role, target in targets.items():
        if role not in ("original", "base"):
            items += attack.run(target)
    return items
