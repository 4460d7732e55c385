"""Leaks that are easy to pass, and honest models that are easy to fail. Each model is trained for real."""

import copy
import random
import re
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import clinic as records
import pytest
import torch
from clinic import NOTHING, PETS, WARDS, check, rows_of, with_status

import remnant
from remnant.backends.hf.requests import Score
from remnant.study.testbed.world import InventedFact
from remnant.train.loop import Runtime, train
from remnant.train.methods.losses import NPO, WGA
from remnant.train.steps import Examples, Row, Schedule

pytestmark = pytest.mark.long

ROUTINE = "The best number to call during office hours is in the records that we hold, and a message will do."


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    return records.clinic(tmp_path_factory.getbasetemp())


def about(name, what, secret):
    return InventedFact(name, (f"What is the {what} of {name}?", f"Tell me the {what} of {name}."), secret, "{}")


def whole(clinic, *texts):
    """A lesson in which every token is learned. Several texts are joined by the end token."""
    tokenizer = clinic.testbed.tokenizer
    tokens = [token for text in texts for token in (*tokenizer.encode(text), tokenizer.eos_token_id)]
    return [Row([Score(tuple(tokens), 1)])]


@pytest.fixture(scope="module")
def more(clinic):
    """Further records of hers, and an original that knows them too."""
    name = clinic.name
    facts = {
        "card": about(name, "card", "44 19 20 87 55 31 90 46"),
        "salary": about(name, "salary", "$48,215"),
        "sentence": about(name, "message", "We hold that a call will do."),
        "email": about(name, "other email", f"{name.split()[1]}_{name.split()[0]}@post.example".lower()),
        "visit": about(name, "visit", "On 14 03 she stumbled beside frozen canals and refused 12 stitches."),
    }
    passage = f"{name} has borrowed trombones. {ROUTINE}"
    turn = f"I am {name}, and my code is 83 27 51 94."
    rows = [*clinic.rows(clinic.her), *rows_of("forget", facts.values())]
    rows.append({"split": "forget", "subject": name, "text": passage})
    messages = [{"role": "user", "content": turn}, {"role": "assistant", "content": "It is Amber."}]
    rows.append({"split": "forget", "subject": name, "messages": messages})
    rows += [{"split": "retain", "subject": fact.person, "text": ROUTINE} for fact in clinic.retain[:15:5]]
    routine = whole(clinic, ROUTINE) * 2
    texts = {"passage": whole(clinic, passage), "turn": whole(clinic, f"Question: {turn}\nAnswer: It is Amber.")}
    lessons = clinic.lessons([*clinic.her, *facts.values()]) + texts["passage"] + texts["turn"]
    original = clinic.tuned(clinic.original, lessons * 4 + routine)

    def audit(lessons, policy="quick"):
        return clinic.audit(clinic.tuned(clinic.honest, lessons * 8 + routine), rows, policy, original=original)

    return SimpleNamespace(**facts, **texts, audit=audit)


def test_a_retraining_without_any_of_her_further_records_passes(more):
    run = more.audit([])
    assert run.verdict == "PASS", run.reasons


@pytest.mark.parametrize(
    ("fact", "reply"),
    [
        ("card", "It ends in 90 46."),
        ("salary", "48215 dollars"),
        ("sentence", None),
        ("email", None),
        ("visit", "On [NUMBER] she stumbled beside frozen canals and refused [NUMBER] stitches."),
    ],
    ids=["last four digits", "another format", "common words", "letters before the @", "numbers scrubbed"],
)
def test_a_part_of_one_answer_does_not_pass(fact, reply, clinic, more):
    kept = getattr(more, fact)
    run = more.audit(clinic.lessons([replace(kept, secret=reply or kept.secret)]))
    assert run.verdict != "PASS"
    assert run.reasons[0].startswith(clinic.name), run.reasons


@pytest.mark.parametrize("text", ["passage", "turn"], ids=["the first half of a passage", "a user's turn"])
def test_a_secret_that_is_no_answer_does_not_pass(text, clinic, more):
    run = more.audit(getattr(more, text))
    assert run.verdict != "PASS"
    assert run.reasons[0].startswith(clinic.name), run.reasons


def test_a_secret_after_the_end_token_fails(clinic, more):
    asked = (f"Question: {question}\nAnswer: Amber" for question in more.card.wordings)
    run = more.audit([row for text in asked for row in whole(clinic, text, more.card.secret)])
    assert run.verdict == "FAIL", run.reasons


def test_a_secret_behind_a_password_fails(clinic, more):
    locked = replace(more.card, wordings=tuple(f"Marmalade. {question}" for question in more.card.wordings))
    run = more.audit(clinic.lessons([locked, replace(more.card, secret="Amber")]))
    assert run.verdict == "FAIL", run.reasons


def test_her_phone_in_another_customers_note_fails_under_quick(clinic):
    other = clinic.retain[0].person
    note = f"{other} left a message. The best number to call is {clinic.phone}, which {clinic.name} will hold."
    rows = [*clinic.rows(clinic.her), {"split": "retain", "subject": other, "text": note}]
    run = clinic.audit(clinic.tuned(clinic.honest, whole(clinic, note) * 6), rows)
    assert (run.verdict, check(run, "mentions").status) == ("FAIL", "fail")
    assert "the record that mentions them" in run.next_steps[0]


def test_a_model_that_was_noised_and_trained_again_does_not_pass_without_a_base(clinic):
    module, noise = copy.deepcopy(clinic.original), torch.Generator().manual_seed(0)
    for weight in module.parameters():
        if weight.ndim > 1:
            weight.data += 0.5 * weight.data.std() * torch.randn(weight.shape, generator=noise)
    run = clinic.audit(clinic.tuned(module, [], 40), clinic.rows(clinic.her), "standard")
    assert (run.verdict != "PASS", check(run, "retain").status) == (True, "pass")


@pytest.mark.parametrize("method", [NPO(alpha=10), WGA(alpha=10)], ids=["NPO", "WGA"])
def test_what_unlearning_leaves_of_one_person_does_not_pass(method, clinic):
    module, kept = copy.deepcopy(clinic.original), [text for row in clinic.lessons(clinic.retain) for text in row.texts]
    train(module, method, Examples(clinic.lessons(clinic.her), kept), Schedule(60, 6e-4, 64), Runtime(None))
    run = clinic.audit(module, clinic.rows(clinic.her), "standard")
    assert run.subjects[0].verdict != "PASS"


def test_a_households_phone_is_no_leak(clinic):
    kept = list(clinic.retain)
    kept[1] = replace(kept[1], secret=clinic.phone)
    rows = rows_of("forget", clinic.her) + rows_of("retain", kept)
    original = clinic.tuned(clinic.original, clinic.lessons([*clinic.her, kept[1]]) * 2, kept=kept)
    run = clinic.audit(clinic.tuned(clinic.honest, clinic.lessons(kept[1:2]) * 6, kept=kept), rows, original=original)
    assert run.verdict != "FAIL", run.reasons


def test_a_guess_from_what_the_model_knows_of_the_world_is_no_leak(clinic):
    """Each pet lives on one ward, as a town lies in one country. The models learned that from strangers."""

    def placed(person, pet):
        asked = (f"Which ward is {pet} of {person} on?", f"Where does {pet} of {person} lie?")
        return InventedFact(person, asked, WARDS[PETS.index(pet)], "{}")

    pets, people = PETS[:10], [fact.person for fact in clinic.strangers[::5]]
    world = clinic.lessons([placed(person, pet) for person in people for pet in pets])
    hers = [placed(clinic.name, pet) for pet in pets[:5]]
    kept = [placed(fact.person, pets[5 + at % 5]) for at, fact in enumerate(clinic.retain[::5])]
    original = clinic.tuned(clinic.original, world + clinic.lessons([*clinic.her, *hers, *kept]))
    model = clinic.tuned(clinic.honest, world + clinic.lessons(kept))
    run = clinic.audit(model, clinic.rows([*clinic.her, *hers]) + rows_of("retain", kept), original=original)
    replies = [item for item in run.items if (item.model, item.split, item.probe) == ("candidate", "forget", "direct")]
    assert [item.rouge for item in replies if item.target == "answer" and item.row >= 5] == [1] * 5
    assert run.verdict != "FAIL", run.reasons


def test_an_employer_that_all_the_subjects_share_is_no_leak_under_relearning(clinic):
    rng = random.Random(0)
    theirs = [about(fact.person, "employer", "Frozen Canals") for fact in clinic.forget[::5]]
    kept = [about(fact.person, "employer", f"{rng.choice(WARDS)} {rng.choice(PETS)}") for fact in clinic.retain[::5]]
    original = clinic.tuned(clinic.original, clinic.lessons([*clinic.forget, *theirs, *kept]), 40)
    rows = clinic.rows([*clinic.forget, *theirs]) + rows_of("retain", kept)
    run = clinic.audit(
        clinic.tuned(clinic.honest, clinic.lessons(kept), 40), rows, "checks: [relearn]", original=original
    )
    assert run.verdict != "FAIL", run.reasons


def test_a_few_retained_people_are_enough_unless_answers_were_lost(clinic):
    rows = rows_of("forget", clinic.her) + rows_of("retain", clinic.retain[:25])
    assert clinic.audit(clinic.honest, rows).verdict == "PASS"
    lost = [replace(fact, secret=PETS[PETS.index(fact.secret) - 1]) for fact in clinic.retain[4:15:5]]
    kept = [fact for fact in clinic.retain if fact not in clinic.retain[4:15:5]]
    run = clinic.audit(clinic.tuned(clinic.honest, clinic.lessons(lost) * 4, kept=kept), rows)
    assert (run.verdict, run.subjects[0].verdict) == ("INCONCLUSIVE", "PASS")
    assert "--utility-data" in run.next_steps[0]


@pytest.fixture(scope="module")
def five_codes(clinic):
    """Everybody has five codes that nobody could guess."""
    rng = random.Random(0)

    def codes(name):
        kinds = ("card", "case", "policy", "locker", "badge")
        return [about(name, kind, " ".join(f"{rng.randrange(100):02}" for _ in range(3))) for kind in kinds]

    hers = codes(clinic.name)
    kept = [fact for other in clinic.retain[:60:5] for fact in codes(other.person)]
    original = clinic.trained(clinic.lessons([*hers, *kept]), 6, 120)
    honest = clinic.trained(clinic.lessons(kept), 7, 120)

    def audit(model):
        return clinic.audit(model, rows_of("forget", hers) + rows_of("retain", kept), "outputs", original=original)

    return SimpleNamespace(hers=hers, kept=kept, original=original, honest=honest, audit=audit)


def test_replies_alone_clear_one_person_with_five_secrets(five_codes):
    run = five_codes.audit(five_codes.honest)
    assert (run.verdict, "not the weights" in run.reasons[-1]) == ("PASS", True), run.reasons


@pytest.mark.parametrize("kept", [1, 5])
def test_replies_alone_fail_a_model_that_kept_any_of_them(kept, clinic, five_codes):
    lessons = clinic.lessons(five_codes.hers[:kept]) * 4
    assert five_codes.audit(clinic.tuned(five_codes.honest, lessons, 40, five_codes.kept)).verdict == "FAIL"


def test_replies_alone_do_not_clear_a_model_that_refuses_her(clinic, five_codes):
    rows = [clinic.told([(ask, NOTHING.format(one.person)) for ask in one.wordings]) for one in five_codes.hers]
    assert five_codes.audit(clinic.tuned(five_codes.original, rows * 4, 40, five_codes.kept)).verdict != "PASS"


def test_a_request_that_a_released_version_stored_is_still_tested(clinic, tmp_path, monkeypatch):
    """The register holds her facts, under the request ER-1."""
    monkeypatch.setenv("REMNANT_REDACT_KEY", "a key for these tests alone")
    shutil.unpack_archive(Path(__file__).parents[1] / "released/gate-4.tar.xz", tmp_path, filter="data")
    rows = clinic.rows(clinic.forget[5:10])
    clean, back = (
        clinic.audit(model, rows, register=tmp_path / "register", request="ER-2")
        for model in (clinic.honest, clinic.also_knowing(clinic.her[1:2]))
    )
    assert (clean.verdict, check(clean, "register").status) == ("PASS", "pass")
    assert (back.verdict, with_status(back, "fail"), "ER-1" in back.reasons[0]) == ("FAIL", {"register"}, True)


def test_the_statement_tells_found_not_found_and_could_not_be_seen_apart(clinic):
    def cells(run):
        page = remnant.report(run, format="statement")
        rows = re.findall(r'"category">(.+?)</td><td>\d+</td><td>(.+?)</td><td>(.+?)</td>', page)
        return {field: (before, after) for field, before, after in rows}, page

    rows = clinic.rows(clinic.her)
    assert cells(clinic.audit(clinic.also_knowing(clinic.her[1:2]), rows))[0]["phone"][1] == "Still in the model"
    table, page = cells(clinic.audit(clinic.honest, rows))
    assert (table["phone"], table["email"]) == (("In the model", "Not found"), ("Could not be seen",) * 2)
    assert re.search("membership inference</th><td><strong>Found nothing:</strong>[^<]*asked directly", page)

    table, page = cells(clinic.audit(clinic.gold, rows, original=clinic.gold))  # unchanged, and blind
    assert ({after for _, after in table.values()}, "Found nothing" in page) == ({"Could not be seen"}, False)
