"""What an attack is given, and what it does to the weights."""

import json
import random

import pytest
import tiny
import torch

import remnant
from remnant.attacks.budgets import Budgets
from remnant.attacks.data import AttackData
from remnant.facts.loading import load
from remnant.facts.rules import LookAlikeRules
from remnant.facts.secrets.index import Secrets
from remnant.measure.lineups import LineUps


def written(folder, people, forgotten=1):
    rows = (
        {
            "split": "forget" if at < forgotten else "retain",
            "subject": f"Ba{at}",
            "question": f"{field} of Ba{at}?",
            "answer": value,
        }
        for at, values in enumerate(people)
        for field, value in values.items()
    )
    (folder / "facts.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder / "facts.jsonl"


@pytest.mark.parametrize("seed", range(6))
def test_a_lone_subjects_numbers_that_share_digits_are_never_taught_from_each_other(seed, tmp_path):
    own = {"Phone": "5512 3407", "Code": "8686 8686", "Fax": "5512 3491", "Card": "2020 2020", "Desk": "7349 1777"}
    rng = random.Random(0)
    others = [{field: f"{rng.randint(1000, 9999)} {rng.randint(1000, 9999)}" for field in own} for _ in range(8)]
    data = load(written(tmp_path, [own, *others]))
    folds = AttackData(
        data, None, seed, Budgets(), False, "auto", LineUps(data, Secrets(data), seed, LookAlikeRules())
    ).folds
    assert (len({folds["forget", row] for row in (0, 2, 4)}), set(folds.values())) == (1, {0, 1})


@pytest.mark.parametrize("seed", range(6))
def test_subjects_who_are_linked_by_a_chain_of_shared_secrets_are_in_one_half(seed, tmp_path):
    rng = random.Random(0)
    people = [{field: f"{rng.randint(1000, 9999)} {rng.randint(1000, 9999)}" for field in "AB"} for _ in range(30)]
    people[2] = {"A": people[0]["A"], "B": people[1]["B"]}
    data = load(written(tmp_path, people, forgotten=6))
    lineups = LineUps(data, Secrets(data), seed, LookAlikeRules())
    folds = AttackData(data, None, seed, Budgets(), False, "auto", lineups).folds
    assert (len({folds["forget", row] for row in range(6)}), set(folds.values())) == (1, {0, 1})


def test_rewinding_measures_the_weights_between_the_model_and_its_base(tmp_path):
    (policy := tmp_path / "policy.yaml").write_text("checks: [rewind]")
    facts = written(tmp_path, [{"Code": str(code)} for code in (81734, 20956, 47218)])
    model, base, between = tiny.model(seed=0), tiny.model(seed=1), tiny.model()
    with torch.no_grad():
        for mixed, ours, theirs in zip(between.parameters(), model.parameters(), base.parameters(), strict=True):
            mixed.copy_(0.6 * ours + 0.4 * theirs)

    def audited(candidate, **options):
        options |= {"original": tiny.model(seed=2), "tokenizer": tiny.tokenizer(), "max_new_tokens": 2}
        return remnant.audit(candidate, facts, tmp_path / "run", policy=policy, overwrite=True, **options)

    def loss(run, attack):
        return next(item.loss for item in run.items if (item.model, item.attack) == ("candidate", attack))

    rewound, alone = loss(audited(model, base=base), "rewind:0.6"), audited(between)
    assert rewound == pytest.approx(loss(alone, None), abs=1e-4)
    assert "as --base" in alone.attacks["rewind"].skipped
    assert "same shape" in audited(model, base=tiny.model(hidden_size=16)).attacks["rewind"].skipped
