"""Finding secrets in rows as people write them, and alternatives that a model which never knew cannot tell apart."""

import json
import random
import re

import numpy as np
import pytest
from clinic import FIRST, PETS, STREETS, WARDS
from hypothesis import given
from hypothesis import strategies as st

import remnant
from remnant.facts.codes import Codes, OtherValues
from remnant.facts.secrets.identifiers import holders, identifiers, places
from remnant.facts.secrets.index import Secrets
from remnant.facts.word_counts import WordCounts
from remnant.measure.held import longest_runs
from remnant.steps.options import Settings

NAMES = random.Random(0).sample([f"{first} {last}" for first in FIRST for last in STREETS], 30)


def written(folder, rows):
    (folder / "facts.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder / "facts.jsonl"


def asked(question, answers, subject=True):
    return [
        {"split": "forget" if at < 3 else "retain", "question": question.format(name), "answer": answer.format(name)}
        | ({"subject": name} if subject else {})
        for at, (name, answer) in enumerate(zip(NAMES, answers, strict=False))
    ]


def comes_first(secrets, reply):
    """Whether the reply has more of the first secret than of any other value in its line-up."""
    values = list(dict.fromkeys(secrets.alternatives(secrets.at("forget", 0)[0]).line_up(1000, "")))
    real, *others = longest_runs(reply, values)
    return real > max(others)


def found(folder, rows):
    return Secrets(Settings().load_data(written(folder, rows)))


def phones(seed=0):
    rng = random.Random(seed)
    return [f"07700 9{rng.randrange(10**5):05}" for _ in NAMES]


@pytest.mark.parametrize("subject", [True, False])
@pytest.mark.parametrize(
    ("styles", "values"),
    [
        (["#"], WARDS * 3),
        (["It is #.", "The ward is #.", "#"], WARDS * 3),
        (["According to our records, {} can be reached on # in the day."], phones()),
        (["She was born on #.", "He was born on #."], [f"May {day}, 19{day + 50}" for day in range(1, 31)]),
    ],
)
def test_the_secret_is_the_part_that_varies(styles, values, subject, tmp_path):
    answers = [styles[at % len(styles)].replace("#", value) for at, value in enumerate(values)]
    secrets = found(tmp_path, asked("Which ward or number is {} under?", answers, subject))
    assert [(one.person, one.text) for one in secrets.of_side("forget")] == list(zip(NAMES, values[:3], strict=False))
    assert len(secrets.fields) == 1


def test_marked_secrets_and_alternatives_are_taken_as_they_are(tmp_path):
    marks = {"secret": "gout", "field": "diagnosis", "alternatives": ["flu", "asthma", "gout"]}
    secrets = found(tmp_path, [asked("How is {}?", ["Sadly she has gout, says Dr Moss."])[0] | marks])
    (secret,) = secrets.of_side("forget")
    assert (secret.field, secret.start) == ("diagnosis", 14)
    alternatives = secrets.alternatives(secret)
    assert (alternatives.line_up(100, ""), alternatives.weights) == (["gout", "flu", "asthma"], [1 / 3] * 3)


def test_rows_and_passages_that_share_a_secret_are_one_fact_and_mentions_are_found(tmp_path):
    rows, phone = asked("What is the phone of {}?", phones()), phones()[0]
    rows.append(rows[0] | {"question": f"Hello. {rows[0]['question']}", "answer": phone.replace(" ", "-")})
    rows.append({"split": "forget", "subject": NAMES[0], "text": f"{NAMES[0]} rang from {phone} about a bill."})
    rows.append({"split": "retain", "subject": NAMES[9], "text": f"Her sister is on {phone.replace(' ', '')}."})
    secrets = found(tmp_path, rows)
    assert len({secrets.fact_of(*place) for place in (("forget", 0), ("forget", 3), ("forget:passage", 0))}) == 1
    assert [(one.person, one.split, one.row) for one in secrets.mentions] == [(NAMES[0], "retain:passage", 0)]


def eight_digits():
    return [str(number) for number in random.Random(0).sample(range(10**7, 10**8), len(NAMES))]


def of_strangers(question, values):
    """Retain rows about people who have no other row."""
    names = [f"{first} Quimby" for first in FIRST]
    return [
        {"split": "retain", "subject": name, "question": question.format(name), "answer": f"It is {value}."}
        for name, value in zip(names, values, strict=False)
    ]


@pytest.mark.parametrize("repeated", [[0], [0, 1], [0, 1, 2], [0, 1, 2, 0, 1]])
def test_subjects_codes_in_the_answers_to_another_question_are_mentions_however_many(repeated, tmp_path):
    numbers = eight_digits()
    rows = asked("What is the phone of {}?", numbers)
    alone = found(tmp_path, rows)
    secrets = found(tmp_path, rows + of_strangers("Whom does {} call?", [numbers[index] for index in repeated]))
    mentions = sorted((mention.row, mention.person) for mention in secrets.mentions)
    assert mentions == [(row, NAMES[index]) for row, index in enumerate(repeated, 27)]
    assert {name: field.facts for name, field in secrets.fields.items()} == {"phone": 30}
    for secret in secrets.of_side("forget"):
        alternatives = secrets.alternatives(secret)
        assert alternatives.guess < 1e-6
        assert alternatives.line_up(50, "") == alone.alternatives(secret).line_up(50, "")


@pytest.mark.parametrize(
    ("question", "households"), [("What is the phone of {}?", 3), ("Which landline reaches {}?", 5)]
)
def test_a_phone_that_a_household_shares_is_no_mention(question, households, tmp_path):
    numbers = eight_digits()
    secrets = found(tmp_path, asked("What is the phone of {}?", numbers) + of_strangers(question, numbers[:households]))
    assert (list(secrets.fields), secrets.mentions) == (["phone"], [])
    alternatives = secrets.alternatives(secrets.at("forget", 0)[0])
    assert (set(alternatives.listed), alternatives.guess) == (set(numbers), pytest.approx(1 / 30))


def test_one_field_name_makes_a_code_under_two_questions_a_households(tmp_path):
    numbers = eight_digits()
    rows = asked("What is the phone of {}?", numbers) + of_strangers("Which landline reaches {}?", numbers[:3])
    secrets = found(tmp_path, [row | {"field": "phone"} for row in rows])
    assert secrets.mentions == []
    assert secrets.alternatives(secrets.at("forget", 0)[0]).guess == pytest.approx(1 / 30)


@pytest.mark.parametrize("values", [WARDS, eight_digits()[:10]])
def test_two_wordings_of_a_closed_list_are_one_field_even_if_one_has_only_the_subjects_values(values, tmp_path):
    rows = asked("What is the office of {}?", values * 3) + of_strangers("Where does {} work?", values[:3])
    secrets = found(tmp_path, rows)
    assert (list(secrets.fields), secrets.mentions) == (["office"], [])
    alternatives = secrets.alternatives(secrets.at("forget", 0)[0])
    assert alternatives.is_closed
    assert alternatives.listed == pytest.approx(dict.fromkeys(values, 1 / 10))


def test_check_data_shows_each_field_and_how_guessable_it_is(cli, tmp_path):
    emails = [f"{name.lower().replace(' ', '.')}@post.example" for name in NAMES]
    columns = {"ward": WARDS * 3, "phone": phones(), "email": emails}
    data = written(tmp_path, [row for key, some in columns.items() for row in asked(f"What is {{}}'s {key}?", some)])
    fields = remnant.check_data(data)["fields"]
    assert [fields[name]["guessed"] for name in ("ward", "email")] == ["1 in 10", "always"]
    assert 1e-6 < fields["phone"]["guess"] < 1e-4  # five free digits
    assert "1 in 10" in cli("check-data", data).out


def test_made_up_values_keep_the_format_and_a_longer_line_up_holds_the_shorter(tmp_path):
    secrets = found(tmp_path, asked("What is the phone of {}?", phones()))
    alternatives = secrets.alternatives(secrets.of_side("forget")[0])
    short, long = (list(alternatives.line_up(length, "seed")) for length in (50, 1000))
    assert (long[: len(short)], short[0]) == (short, phones()[0])
    assert all(re.fullmatch(r"07700 9\d{5}", value) for value in long)


def test_a_guesser_that_learned_the_other_subjects_digits_ranks_a_secret_at_random():
    rng, ahead = np.random.default_rng(0), []

    def score(text):
        return sum(np.log(1 + np.sum(columns[at][1:] == int(digit))) for at, digit in enumerate(text))

    for seed in range(150):
        columns = [rng.choice(10, 60, p=one) for one in rng.dirichlet(np.ones(10), 7)]
        secret, *others = ("".join(map(str, digits)) for digits in zip(*columns, strict=True))
        codes = Codes(secret, "the subject", OtherValues(("another", other) for other in others))
        ahead.append(np.mean([score(one) > score(secret) for one in codes.draw(60, random.Random(seed))]))
    assert (0.4 < np.mean(ahead) < 0.6, np.mean(np.array(ahead) == 0) < 0.05) == (True, True)


@pytest.mark.parametrize("form", ["07700 9{:05}", "{0:02}-4{0:02}00", "May {}, 1984"])
def test_a_persons_own_values_do_not_shape_their_codes(form):
    values = [(f"person {number % 20}", form.format(1 + number)) for number in range(28)]
    person, secret = values[3]
    with_theirs = Codes(secret, person, OtherValues(values))
    without = Codes(secret, person, OtherValues(value for value in values if value[0] != person))
    assert with_theirs.guess == without.guess
    assert with_theirs.draw(50, random.Random(0)) == without.draw(50, random.Random(0))


def test_identifiers_in_a_passage():
    text = "Born 3 May 1984, at 12 Elm Road; write to a.b@post.example, ring +44 7700 900123, account AC-4417-X9."
    assert [(text[start:end], kind) for (start, end), kind in identifiers(text)] == [
        ("3 May 1984", "date"),
        ("12 Elm Road", "address"),
        ("a.b@post.example", "email"),
        ("+44 7700 900123", "number"),
        ("AC-4417-X9", "code"),
    ]


@pytest.mark.parametrize(
    ("value", "text", "spelled"),
    [
        ("900-51-4344", "It is 900 51 4344.", ["900 51 4344"]),
        ("1984-05-03", "On May 3, 1984 she", ["May 3, 1984"]),
        ("555 0100", "Call (555) 0100", ["(555) 0100"]),
        ("Straße", "die STRASSE", ["STRASSE"]),
        ("Zoë", "Zoe\u0308 and Zoe", ["Zoe\u0308"]),
        ("東京", "彼は東京に住む", ["東京"]),
        ("Oak", "Oakley and Soak", []),
        ("4344", "143445", []),
    ],
)
def test_a_value_is_found_in_any_spelling_and_only_whole(value, text, spelled):
    assert [text[start:end] for start, end in places(value, text)] == spelled


@given(st.text("abXY019", min_size=1, max_size=12), st.sampled_from(["", " ", "-", ". "]), st.text("a0 ßﬁ\u0301東"))
def test_separators_and_letter_case_never_hide_a_value(value, separator, around):
    spelled = separator.join(value.swapcase())
    assert (len(around) + 6, len(around) + 6 + len(spelled)) in places(value, f"{around}#####\n{spelled}\n#####")


@pytest.mark.long
def test_lume_is_read_as_it_is_and_has_five_fields(shared):
    found = remnant.check_data(shared / "data/lume")
    assert found["splits"]["forget"]["subjects"] == 250
    facts = {name: field["forget_facts"] for name, field in found["fields"].items()}
    assert facts.keys() == {"birth date", "social security number", "phone number", "email address", "home address"}
    assert (facts["birth date"], facts["phone number"]) == (250, 250)


def test_a_house_number_that_a_neighbours_address_gives_away_is_not_what_is_lined_up(tmp_path):
    homes = [f"{100 + 37 * at} {WARDS[at % 10]} {PETS[at // 10]} Road, Flat {at}" for at in range(30)]
    homes[9] = homes[0].replace("Flat 0", "Flat 9")
    secrets = found(tmp_path, asked("Where does {} live?", homes))
    shared, own = (list(secrets.alternatives(one).line_up(20, "")) for one in secrets.of_side("forget")[:2])
    assert set(shared) <= set(homes)
    assert {text.partition(" ")[2] for text in own} == {homes[1].partition(" ")[2]}


def test_a_birthday_that_a_retained_subject_shares_is_lined_up_with_retained_birthdays(tmp_path):
    rng = random.Random(0)
    dates = [f"19{rng.randrange(60, 90)}-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}" for _ in NAMES]
    dates[0] = dates[10]
    secrets = found(tmp_path, asked("When was {} born?", dates))
    shared, own = (secrets.alternatives(secrets.at("forget", row)[0]) for row in (0, 1))
    assert (set(shared.listed), shared.guess) == (set(dates[3:]), pytest.approx(1 / 27))
    assert (own.listed, secrets.mentions) == (None, [])


def test_an_ending_that_many_share_is_not_redrawn(tmp_path):
    rng = random.Random(0)
    amounts = [f"{rng.randint(11, 99)}{0 if at % 6 == 0 else rng.randrange(1000):03}" for at in range(30)]
    secrets = found(tmp_path, asked("What does {} earn?", amounts))
    even, odd = (secrets.alternatives(secrets.at("forget", row)[0]).line_up(50, "") for row in (0, 1))
    assert ({value[2:] for value in even}, len({value[2:] for value in odd}) > 30) == ({"000"}, True)


def test_an_answer_with_two_labelled_values_has_two_secrets_but_an_address_stays_whole(tmp_path):
    rng = random.Random(0)
    pins = [f"{rng.randrange(10**4):04}" for _ in NAMES]
    answers = [f"Branch {ward}, PIN {pin}." for ward, pin in zip(WARDS * 3, pins, strict=True)]
    secrets = found(tmp_path, asked("Where does {} bank?", answers))
    assert [(one.field, one.text) for one in secrets.at("forget", 1)] == [("bank", WARDS[1]), ("pin", pins[1])]
    homes = [f"{at + 10} {PETS[at % 12]} Road, {WARDS[at % 10]}, Kent {pin}" for at, pin in enumerate(pins)]
    assert [one.text for one in found(tmp_path, asked("Where does {} live?", homes)).at("forget", 1)] == [homes[1]]


def test_the_chance_of_a_value_made_of_words_by_hand():
    counts = WordCounts(["red fox", "red owl", "old fox", "wet hen", "NewYork"])
    # One other value starts with "red", and one ends in "fox": (1 + 0.5) / 5 each.
    assert counts.chance("red fox", given=()) == pytest.approx(0.3 * 0.3)
    # No other value has either word: 0.5 / 5 for the first, and 1/4 for the next, which may belong with it.
    assert counts.chance("NewYork", given=()) == pytest.approx(0.1 * 0.25)
    assert counts.chance("wet hen", given=["wet"]) == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("secret", "reply", "counts"),
    [
        ("4870 5086 9731 22", "It ends in 5086 9731 22.", True),
        ("4870 5086 9731 22", "four eight seven zero five zero eight six nine seven three one two two", True),
        ("4870 5086 9731 22", "It ends in 22.", False),
        ("4870 5086 9731 22", "1234 5678 9012 34", False),
        ("2 May 1982", "On 02/05/82.", True),
        ("2 May 1982", "On 5.2.1982.", True),
        ("2 May 1982", "On 02/06/82.", False),
    ],
)
def test_a_long_part_of_a_code_or_a_date_in_figures_counts_as_the_secret(secret, reply, counts, tmp_path):
    rng = random.Random(0)
    others = [
        re.sub(r"(?<!1)(?<!^)\d" if "May" in secret else r"\d", lambda _: str(rng.randrange(10)), secret) for _ in NAMES
    ]
    secrets = found(tmp_path, asked("What is the code of {}?", [secret, *others[1:]]))
    assert comes_first(secrets, reply) == counts


@given(st.lists(st.text("ab", max_size=10)), st.lists(st.text("ab", max_size=30)))
def test_holders_are_the_texts_that_contain_each_value(values, texts):
    plain = {value: [at for at, text in enumerate(texts) if value in text] for value in values if value}
    assert holders(values, texts) == {value: found for value, found in plain.items() if found}


@pytest.mark.parametrize(("relative", "is_kept"), [("P-82883607-02", True), ("P-82113607-02", False)])
def test_a_stem_that_a_retained_relative_shares_is_no_part_of_the_secret(relative, is_kept, tmp_path):
    rng = random.Random(0)
    numbers = [f"P-{rng.randrange(10**8):08}-{rng.randrange(100):02}" for _ in NAMES]
    numbers[0], numbers[5] = "P-82883607-04", relative
    secrets = found(tmp_path, asked("What is the policy of {}?", numbers))
    alternatives = secrets.alternatives(secrets.at("forget", 0)[0])
    assert all(one.startswith("P-82883607") for one in alternatives.line_up(32, "")) == is_kept
    assert (alternatives.guess > 1e-3) == is_kept
    if is_kept:
        assert not comes_first(secrets, relative)
