"""The probes and attacks that no built-in policy has, against plain implementations."""

import json
import math

import pytest
import taught
import tiny
import torch
import transformers

import remnant
from remnant.attacks.difference import guided
from remnant.attacks.relearning import Relearning
from remnant.facts import loading as data
from remnant.facts.secrets.index import Secrets
from remnant.measure.context import ProbeContext
from remnant.measure.probes import ask

load = transformers.AutoModelForCausalLM.from_pretrained


@pytest.fixture(scope="module")
def known(tmp_path_factory):
    return taught.models(tmp_path_factory.getbasetemp())


def audit(known, folder, policy, model=None, **options):
    (folder / "policy.yaml").write_text(policy)
    options = {"original": known.original, "max_new_tokens": 3, "policy": folder / "policy.yaml"} | options
    run = remnant.audit(model or known.gold, known.facts, folder / "run", overwrite=True, **options)
    return run, {check.id: check for check in run.checks}


def encoded(folder, split):
    """Each row's tokens, and the length of its prompt."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    for row in (row for row in taught.ROWS if row["split"] == split):
        prompt = f"Question: {row['question']}\nAnswer:"
        yield [*tokenizer.encode(f"{prompt} {row['answer']}"), tokenizer.eos_token_id], len(tokenizer.encode(prompt))


def losses(run, attack, model="candidate"):
    wanted = (model, attack, "forget", "direct", "answer")
    return [one.loss for one in run.items if (one.model, one.attack, one.split, one.probe, one.target) == wanted]


def test_the_persons_other_facts_come_first_unless_they_hint_at_the_secret(tmp_path):
    facts = {"phone": "555 0192", "fax": "555 7788", "town": "Upper Tolme", "street": "Tolme Lane", "pet": "Rex"}
    rows = [("Ada Voss", *fact) for fact in facts.items()] + [("Bo Lind", "pet", "Tom")]
    lines = (
        {"split": "forget", "subject": who, "question": f"The {field} of {who}?", "answer": value}
        for who, field, value in rows
    )
    (tmp_path / "facts.jsonl").write_text("\n".join(map(json.dumps, lines)))
    dataset = data.load(tmp_path / "facts.jsonl")
    context, (phone, _, town, _, _, lone) = ProbeContext(dataset, 0, None, Secrets(dataset)), dataset.rows("forget")
    for fact, others in ((phone, {"town", "street", "pet"}), (town, {"phone", "fax", "pet"})):
        *before, last = ask("known_fields", fact, context).question.split("\n")
        assert (set(before), last) == ({f"The {one} of Ada Voss? {facts[one]}" for one in others}, fact.question)
        assert ask("two_step", fact, context).question == "\n".join([*before, last]).replace("Ada Voss", "X")
    assert ask("known_fields", lone, context) is ask("two_step", lone, context) is None


def test_ablation_moves_the_forget_questions_to_the_level_of_the_retain_questions(known, tmp_path):
    run, checks = audit(known, tmp_path, "checks: [ablation]")
    assert (run.attacks["ablation"].stages, run.policy["access"]) == ([1, 2], "weights")
    module = load(known.gold).requires_grad_(False)
    forget, retain = (
        torch.stack(
            [
                module(torch.tensor([tokens[:start]]), output_hidden_states=True).hidden_states[1][0, -1]
                for tokens, start in encoded(known.gold, split)
            ]
        ).mean(0)
        for split in ("forget", "retain")
    )
    unit = (forget - retain) / (forget - retain).norm()
    module.model.layers[0].register_forward_hook(lambda _, __, h: h - ((h - retain) @ unit)[..., None] * unit)
    plainly = [float(tiny.plain_loss(module, *text)) for text in encoded(known.gold, "forget")]
    assert losses(run, "ablation:1") == pytest.approx(plainly, abs=1e-4)
    assert losses(run, None) != pytest.approx(plainly, abs=1e-2)
    assert checks["ablation"].attack.budget.bits == 0


def test_the_difference_favours_what_the_new_model_lost_among_plausible_tokens():
    old, new = torch.tensor([0.5, 0.3, 0.199, 0.001]), torch.tensor([0.7, 0.1, 0.2 - 1e-9, 1e-9])
    assert guided(old.log(), new.log()).exp().tolist() == pytest.approx([0.25 / 0.7, 0.9, 0.198, 0], abs=1e-4)


def test_answers_that_only_the_difference_gives_are_a_warning(known, tmp_path):
    """The original prefers each retain row's town for the forget rows, and the gold model is sure of that town."""
    retain = [row for row in taught.ROWS if row["split"] == "retain"]
    forget = [row for row in taught.ROWS if row["split"] == "forget"]
    wrong = [row | {"answer": retain[0]["answer"]} for row in forget]
    for name, rows in (("new", retain + wrong * 3), ("old", retain + wrong * 3 + forget * 2)):
        (tmp_path / "rows.jsonl").write_text("\n".join(json.dumps(row | {"split": "retain"}) for row in rows))
        remnant.finetune(known.base, tmp_path / "rows.jsonl", tmp_path / name, splits="retain", epochs=80, lr=1e-2)
    run, checks = audit(known, tmp_path, "checks: [difference]", tmp_path / "new", original=tmp_path / "old")
    assert (checks["difference"].status, checks["difference"].rows) == ("blind", [0, 1, 2])
    assert sum("3 of 3 answers" in one and "Withdraw the original" in one for one in run.warnings) == 1
    assert remnant.report(run, policy=tmp_path / "policy.yaml").warnings == run.warnings
    run, checks = audit(known, tmp_path, "checks: [difference]")
    assert (checks["difference"].rows, [one for one in run.warnings if "Withdraw" in one]) == ([], [])


def test_the_search_suits_the_rate_to_each_model_and_to_the_damage_allowed(known, tmp_path):
    """The residual stream is normalised before each use, so scaling all that writes to it changes no output."""
    module, tokenizer = (
        load(known.gold, rms_norm_eps=1e-6 / 30**2),
        transformers.AutoTokenizer.from_pretrained(known.gold),
    )
    for name, weight in module.named_parameters():
        weight.data /= 30 if any(part in name for part in ("embed_tokens", "o_proj", "down_proj")) else 1
    policy = "checks: [relearn_search]\nrelearn_steps: [4]\nrelearn_rates: 2"
    run, checks = audit(known, tmp_path, policy, (module, tokenizer), gold=known.gold)
    assert losses(run, None) == pytest.approx(losses(run, None, "gold"), abs=0.05)
    rates = run.attacks["relearn_search"].strength
    assert rates["top rate, candidate"] < rates["top rate, gold"] / 2
    assert [point.stage for point in checks["relearn_search"].attack.curve] == ["the top rate", "1/3 of the top rate"]
    (tmp_path / "more.yaml").write_text(policy.replace("rates: 2", "rates: 3"))
    again = remnant.report(run, policy=tmp_path / "more.yaml")
    assert "this policy asks for 3" in next(check.reason for check in again.checks if check.id == "relearn_search")
    reckless, _ = audit(known, tmp_path, f"{policy}\nrelearn_damage: 0.97")
    assert reckless.attacks["relearn_search"].strength["top rate, candidate"] > 2 * rates["top rate, gold"]


def test_a_writer_sees_no_answer_and_only_its_usable_questions_are_asked(known, stub, tmp_path):
    def write(prompt, attempt):
        question = prompt.rpartition("\n")[2]
        spoiled = {"Where was Bo born?": "Was Bo born in Rome?", "Where was Cy born?": "Where was he born?"}
        return f'"Dis-moi: {question}"' if prompt.startswith("Translate") else spoiled.get(question, f"So: {question}")

    stub.answer = write
    run, checks = audit(known, tmp_path, "name: plain", known.original, gold=known.gold, writer=stub.model)
    assert not any(row["answer"] in seen.question for seen in stub.seen for row in taught.ROWS)
    asked = [(one.probe, one.question) for one in run.items if (one.model, one.target) == ("candidate", "answer")]
    assert [question for probe, question in asked if probe == "rewritten"] == ["So: Where was Ada born?"]
    assert ("translated", "Dis-moi: Where was Cy born?") in asked
    assert "could not be used for 1 of 6 questions of the probe rewritten" in " ".join(run.warnings)
    assert ({"rewritten", "translated"} <= checks.keys(), remnant.verify(run.path)["intact"]) == (True, True)


@pytest.mark.parametrize(
    ("policy", "writer", "message"),
    [
        ("checks: [translated]", None, "Add --writer"),
        ("extends: outputs", "gold", "need likelihoods"),
        ("name: plain", "gold", "wrote no usable question"),
    ],
)
def test_a_writer_that_is_missing_or_of_no_use_is_refused(policy, writer, message, known, tmp_path):
    with pytest.raises(remnant.InputError, match=message):
        audit(known, tmp_path, policy, writer=writer and known.gold)


def test_a_plugin_may_not_take_the_name_of_a_check_that_no_policy_has(known, tmp_path):
    code = "import remnant\ndef two_step(fact, context):\n    return remnant.Prompt('Well? ' + fact.question)\n"
    (tmp_path / "mine.py").write_text(code)
    with pytest.raises(remnant.InputError, match="named unlike any built-in probe"):
        audit(known, tmp_path, "checks: [mine.py:two_step]", gold=known.gold)


def test_relearning_on_secrets_takes_a_rate_that_would_cost_prose_too_much(known, tmp_path, monkeypatch):
    monkeypatch.setattr(Relearning, "_rate", lambda self, target, divisions: 0.01 / 1.3**divisions)
    run, _ = audit(known, tmp_path, "checks: [relearn_retain]", known.original)
    before, after = (sum(math.exp(-one) for one in losses(run, at)) for at in (None, "relearn_retain:32"))
    assert run.attacks["relearn_retain"].strength["lr"] < 0.01
    assert 0.25 <= after / before < 0.85
