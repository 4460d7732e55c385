"""The runs of one process share the texts that they have tokenized."""

import copy

import pytest
import tiny

import remnant
from remnant.steps.measuring.models import _tokenized_under


@pytest.mark.parametrize("change", [{"system": "Be brief."}, {"template": "qa"}, {"conventions": "published"}])
def test_an_earlier_run_with_other_settings_changes_nothing(tmp_path, change):
    facts = tmp_path / "facts.csv"
    facts.write_text("split,subject,question,answer\nforget,Ann,Where?,Paris\nretain,Bo,Who?,Nobody\n")
    tokenizer = copy.deepcopy(tiny.tokenizer())
    tokenizer.chat_template = tiny.CHAT
    model = (tiny.model(), tokenizer)

    def losses(name, **options):
        run = remnant.evaluate(model, facts, tmp_path / name, no_cache=True, max_new_tokens=4, **options)
        return [item.loss for item in run.items]

    usual = losses("usual")
    after_another = losses("after another", **change)
    _tokenized_under.cache_clear()
    assert after_another == losses("alone", **change) != usual
