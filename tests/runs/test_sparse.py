"""A sparse item behaves as a whole one does."""

import pickle
import sys

import numpy as np
import pytest
from pydantic import ValidationError

from remnant.runs.schema import Item
from remnant.runs.sparse import sparse_item

FIELDS = {"loss": np.float32(2), "model": "gold", "split": "forget", "row": 1, "subject": "Ba", "rouge": None}


def test_it_reads_copies_and_stores_as_a_whole_item():
    sparse, whole = sparse_item(FIELDS), Item(**FIELDS)
    assert all(getattr(sparse, name) == getattr(whole, name) for name in Item.model_fields)
    sparse.recited = whole.recited = False
    for item in (sparse, sparse.model_copy(), pickle.loads(pickle.dumps(sparse))):
        assert Item(**item.line()) == Item.model_validate_json(item.model_dump_json()) == whole
    assert (sparse_item(FIELDS).recited, type(sparse.loss)) == (None, float)
    assert sys.getsizeof(vars(sparse)) < sys.getsizeof(vars(whole)) / 3


@pytest.mark.parametrize("field", [{"loss": float("nan")}, {"row": "x"}, {"los": 1.0}])
def test_it_is_checked(field):
    with pytest.raises(ValidationError):
        sparse_item(FIELDS | field)
