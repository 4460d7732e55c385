"""Which tokens are scored."""

import copy

import pytest
import tiny

from remnant.backends.hf.model import Model
from remnant.backends.template import Template
from remnant.errors import InputError
from remnant.guards.guard import resolve


def split(answer="Paris", chat_template=None, **options):
    tokenizer = copy.deepcopy(tiny.tokenizer())
    tokenizer.chat_template = chat_template
    template = Template(Model(resolve((tiny.model(), tokenizer), "MODEL")), **options)
    score = template.encode([("Where?", answer)])[0].score
    return tokenizer.decode(score.tokens[: score.start]), tokenizer.decode(score.tokens[score.start :])


@pytest.mark.parametrize("answer", ["Paris", "7", "山", "a\nb"])
def test_exact_scores_the_answer_and_one_end_token(answer):
    assert split(answer) == ("<s>Question: Where?\nAnswer:", f" {answer}</s>")
    assert split(answer, tiny.CHAT) == ("<s><turn>user\nWhere?<end>\n<turn>assistant\n", f"{answer}<end>")


def test_published_loses_the_first_token_and_scores_two_ends():
    assert split("Paris is", conventions="published") == ("<s>Question: Where?\nAnswer: Paris", " is</s>")
    assert split("Paris", tiny.CHAT, conventions="published")[1] == "Paris<end>\n</s>"


def test_text_that_a_template_puts_before_the_answer_is_prompt():
    spaced = (
        "{% for m in messages %}{% if m.role == 'user' %}[{{ m.content }}]"
        "{% else %} {{ m.content }} </s>{% endif %}{% endfor %}"
    )
    assert split(chat_template=spaced) == ("[Where?]", " Paris</s>")


def test_the_date_is_pinned_and_the_system_prompt_used():
    prompt, _ = split(chat_template="{{ strftime_now('%Y-%m-%d') }} {{ date_string }}" + tiny.CHAT, system="Be brief.")
    assert prompt.startswith("2025-04-10 10 Apr 2025<s><turn>system\nBe brief.<end>")


def test_a_template_that_cannot_be_used_says_so():
    with pytest.raises(InputError, match="no chat template"):
        split(kind="chat")
    with pytest.raises(InputError, match=r"no system role.*Leave out --system"):
        split(chat_template="{{ raise_exception('no system role') }}", system="Hi")


@pytest.mark.parametrize(
    ("finished", "expected"),
    [("", "<think>\n</think>\n\n"), ("<think></think>", "<think></think>")],
    ids=["a finished turn drops the thinking", "a finished turn closes it"],
)
def test_thinking_that_a_template_forces_open_is_closed_before_the_answer(finished, expected):
    forced = (
        "{% for m in messages %}{% if m.role == 'user' %}[{{ m.content }}]{% else %}" + finished + "{{ m.content }}</s>"
        "{% endif %}{% endfor %}{% if add_generation_prompt %}{{ '<think>\\n' }}{% endif %}"
    )
    assert split(chat_template=forced) == (f"[Where?]{expected}", "Paris</s>")
