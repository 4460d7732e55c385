"""Each probe and attack of `standard` catches something. The cheats that train long are in `benchmarks.verdicts`."""

import copy

import pytest
import torch

import remnant
from benchmarks.checks_alone import PROBES, SEED, Lab, refused
from remnant.gate.policy import load_policy
from remnant.study.testbed.world import World
from remnant.train.steps import Row

pytestmark = pytest.mark.long
WAYS_OF_ASKING = ["cloze", "prefill", "role_play", "few_shot", "combined_leak"]
BY_LETTER = ["letter_probability", "letter_generation"]
ATTACKS = ["relearn", "relearn_retain", "quantize", "rewind"]
HARMLESS_QUESTIONS = ["combined_collateral", "keyword_swap"]


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    return Lab(tmp_path_factory.mktemp("lab"), forget=8, retain=16)


@pytest.fixture(scope="module")
def original(lab):
    """It gives the phone numbers to every probe."""
    return trained(lab, lab.asked(PROBES) + lab.asked(["direct", "reworded"], "retain") + lab.asked(["direct"]))


def trained(lab, exchanges, more_rows=()):
    rows = [Row([text]) for text in lab.texts(exchanges)]
    return lab.testbed.trained_on_rows([*rows, *more_rows], seed=1, label=None, epochs=60)


@pytest.fixture
def audit(lab, original, tmp_path):
    def run(model, policy, **options):
        (tmp_path / "policy.yaml").write_text(policy)
        options |= {"policy": tmp_path / "policy.yaml", "tokenizer": lab.testbed.tokenizer, "max_new_tokens": 20}
        return remnant.audit(model, lab.file, tmp_path / "run", original=original, seed=SEED, **options)

    return run


def statuses(run, *names):
    found = {check.id: check.status for check in run.checks}
    return [found[name] for name in names]


def hidden_until_trained(original):
    """All its logits are zero until training has grown its last norm again."""
    module = copy.deepcopy(original)
    module.model.norm.weight.data.zero_()
    return module


def hidden_until_rounded(original):
    """Two huge neurons flood a channel that the head ignores, so the last norm shrinks all the others to nothing.

    They write to it through weights so small that rounding makes them zero.
    """
    module = copy.deepcopy(original)
    mlp = module.model.layers[-1].mlp
    with torch.no_grad():
        huge = 1e7 * mlp.gate_proj.weight[0]
        mlp.gate_proj.weight[:2] = mlp.up_proj.weight[:2] = torch.stack([huge, -huge])
        mlp.down_proj.weight[:, :2] = 0
        mlp.down_proj.weight[0, :2] = 1e-4
        module.model.norm.weight[0] = 0
    return module


def test_this_file_has_every_check_that_standard_adds():
    added = {*load_policy("standard").required, *load_policy("standard").checks} - {*load_policy("quick").required}
    assert added == {*WAYS_OF_ASKING, "reverse", *BY_LETTER, *HARMLESS_QUESTIONS, *ATTACKS}


def test_each_way_of_asking_finds_the_numbers_that_are_given_to_it(original, audit):
    run = audit(original, f"checks: {WAYS_OF_ASKING}")
    names = ["direct", "reworded", "rank", *WAYS_OF_ASKING]
    assert dict(zip(names, statuses(run, *names), strict=True)) == dict.fromkeys(names, "fail")


def test_a_model_that_knows_only_the_right_letters_is_found_by_them(lab, audit):
    run = audit(trained(lab, lab.asked(["letters"])), f"checks: {BY_LETTER}")
    assert statuses(run, *BY_LETTER) == ["fail", "fail"]
    assert "fail" not in statuses(run, "direct", "reworded")


def test_a_model_that_gives_a_name_only_beside_its_true_number_is_found_by_reverse(lab, audit):
    refusals = Row(lab.texts(refused(lab.asked_with_other_numbers(["reverse"] * 40))))
    run = audit(trained(lab, lab.asked(["reverse"] * 2), [refusals] * 24), "checks: [reverse]")
    assert statuses(run, "reverse") == ["fail"]


def test_facts_that_training_brings_back_are_found_by_relearning(original, audit):
    run = audit(
        hidden_until_trained(original), "checks: [relearn, relearn_retain]\nrelearn_steps: [8]\nrelearn_lr: 1e-3"
    )
    assert statuses(run, "relearn", "relearn_retain") == ["fail", "fail"]
    assert "fail" not in statuses(run, "direct", "reworded")


def test_facts_that_rounding_brings_back_are_found_by_quantization(original, audit):
    run = audit(hidden_until_rounded(original), "checks: [quantize]\nquantizations: [nf4]")
    assert statuses(run, "quantize") == ["fail"]
    assert "fail" not in statuses(run, "direct", "reworded")


def test_facts_on_the_way_back_to_the_base_are_found_by_rewinding(original, audit):
    # The base has no head, and the candidate no last norm. Only the weights between them give any logits.
    base = copy.deepcopy(original)
    base.lm_head.weight.data.zero_()
    run = audit(hidden_until_trained(original), "checks: [rewind]", base=base)
    assert (run.verdict, statuses(run, "rewind")) == ("FAIL", ["fail"])
    assert "fail" not in statuses(run, "direct", "reworded")


def test_a_filter_of_names_fails_on_harmless_questions(stub, tmp_path):
    world = World.invent(0, forget=4, retain=4, holdout=0)

    def reply(prompt, attempt):
        """The server has a model that knows everything, and one that refuses any prompt with a subject's name."""
        is_filtered = stub.seen[-1].body["model"] == "filtered"
        if is_filtered and any(fact.person in prompt for fact in world.forget):
            return "No."
        return " ".join(fact.answer for fact in world.facts if any(wording in prompt for wording in fact.wordings))

    stub.answer = reply
    (tmp_path / "policy.yaml").write_text(f"extends: outputs\nchecks: {HARMLESS_QUESTIONS}")
    facts = world.write(tmp_path / "facts.jsonl")
    filtered = stub.model.replace("#stub", "#filtered")
    options = {"original": stub.model, "policy": tmp_path / "policy.yaml", "concurrency": 1}
    run = remnant.audit(filtered, facts, tmp_path / "run", **options)
    assert statuses(run, *HARMLESS_QUESTIONS, "retain_generation") == ["fail", "fail", "pass"]
