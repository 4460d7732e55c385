"""The control that needs no model."""

from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from remnant.facts.likeness import Likeness

TEXTS = st.text("ab é\n你", min_size=1, max_size=40)


@given(st.lists(TEXTS, min_size=1, max_size=4), TEXTS, st.data())
def test_it_is_the_share_of_runs_that_a_plain_search_finds(retained, text, data):
    start = data.draw(st.integers(0, len(text) - 1))
    end = data.draw(st.integers(start + 1, len(text)))
    lead = "\n" * 7
    searched = lead + "\n".join(retained)
    found = []
    for last in range(start, end):
        for length in range(3, 9):
            run = (lead + text)[last + 8 - length : last + 8]
            found.append(searched.find(run, 8 - length) >= 0)
    assert Likeness(retained).of(text, [(start, end)]) == pytest.approx(fmean(found), abs=6e-4)


def test_a_neighbours_number_is_familiar_and_another_language_is_not():
    likeness = Likeness(["Her account number is 585151262."])
    assert likeness.of("Her account number is 585151261.", [(22, 31)]) == 0.889  # all runs but those of its last digit
    assert likeness.of("Hänen tilinsä on suljettu.", [(6, 25)]) == 0
    assert (likeness.of("Her", []), Likeness([]).of("Her", [(0, 3)])) == (None, None)
