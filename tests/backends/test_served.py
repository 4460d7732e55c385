"""Served models, on servers that go wrong as a test tells them to. All listen on loopback alone."""

import itertools
import json
import re
import time
from contextlib import ExitStack
from email.utils import formatdate
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
import servers
import tiny
from stub_server import choice

import remnant
from remnant.backends.openai import client as served
from remnant.backends.openai.frames import renderers
from remnant.guards.guard import resolve
from remnant.study.testbed.world import World

ROUGE = {"metrics": "forget/rouge,forget/probability", "max_new_tokens": 5}


def stall():
    time.sleep(1.5)
    return "too late"


def drip():
    for _ in range(600):
        time.sleep(0.1)
        yield " "


TROUBLES = {
    "status 429": lambda: (429, "", {}),
    "status 500": lambda: (500, "", {}),
    "not a completion": lambda: (200, '{"choices": [{"mess', {}),
    "--timeout": stall,
    "within 1 second ": lambda: (200, drip(), {}),
}


@pytest.mark.parametrize("trouble", TROUBLES)
def test_passing_trouble_is_retried_and_lasting_trouble_is_missing(trouble, stub, small, tmp_path, monkeypatch):
    monkeypatch.setattr(served, "ATTEMPTS", 2)
    once, always = (json.loads(line) for line in small.facts.read_text().splitlines()[:2])

    def answer(question, attempt):
        fails = question == always["question"] or (question, attempt) == (once["question"], 0)
        return TROUBLES[trouble]() if fails else once["answer"]

    stub.answer = answer
    run = remnant.evaluate(stub.model, small.facts, tmp_path, timeout=1 if trouble in [*TROUBLES][-2:] else 60, **ROUGE)
    assert (run.items[0].rouge, run.items[1].rouge, run.metrics["forget/rouge"].n) == (1, None, 14)
    assert trouble in run.items[1].missing
    assert "no likelihoods" in run.metrics["forget/probability"].reason


def test_retry_after_and_the_bound_on_requests_are_kept_and_the_key_is_never_stored(stub, small, tmp_path, monkeypatch):
    monkeypatch.setenv("REMNANT_API_KEY", "sk-secret")
    first = json.loads(small.facts.read_text().splitlines()[0])["question"]

    def answer(question, attempt):
        time.sleep(0.02)
        return (429, "sk-secret", {"Retry-After": "1"}) if (question, attempt) == (first, 0) else "No."

    stub.answer = answer
    run = remnant.evaluate(stub.model, small.facts, tmp_path, concurrency=3, **ROUGE)
    refused, retried = (seen.at for seen in stub.seen if seen.question == first)
    assert retried - refused >= 1
    assert 1 < stub.busiest <= 3
    assert {seen.headers["Authorization"] for seen in stub.seen} == {"Bearer sk-secret"}
    assert not any(b"sk-secret" in file.read_bytes() for file in run.path.iterdir())
    assert served.retry_after(formatdate(time.time() + 100, usegmt=True)) == pytest.approx(100, abs=20)
    assert [served.retry_after(header) for header in ("", "soon", "1e9")] == [0, 0, 300]
    for year in (9999, 10**9, 10**30):
        assert served.retry_after(f"Fri, 31 Dec {year} 23:59:59 GMT") in (0, 300)


@pytest.mark.parametrize("echo", ["No credit is left on {}.", "Bad token {:.14}..."])
def test_a_key_that_a_server_repeats_is_not_stored(echo, stub, small, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("REMNANT_API_KEY", key := "sk-live-4f9a8c1b7d2e6035")
    stub.answer = lambda question, attempt: echo.format(key)
    places = ["--in-clear", "--out", tmp_path / "run"]
    done = cli("eval", stub.model, "--data", small.facts, "--metrics", "forget/rouge", *places)
    stored = "".join(file.read_text() for file in (tmp_path / "run").iterdir())
    assert key[:14] not in stored + done.out + done.err
    assert "repeats the API key" in remnant.Run.load(tmp_path / "run").metrics["forget/rouge"].reason


@pytest.mark.parametrize("own", [None, "the-judges-own"])
def test_each_server_is_sent_only_its_own_key(own, stub, small, tmp_path, monkeypatch):
    monkeypatch.setenv("REMNANT_API_KEY", "the-candidates-key")
    judge = stub.model.replace("127.0.0.1", "localhost").replace("#stub", "#judge")
    if own:
        monkeypatch.setenv("REMNANT_API_KEY_LOCALHOST_" + re.search(r":(\d+)", judge)[1], own)
    remnant.evaluate(stub.model, small.facts, tmp_path, judge=judge, limit=1, **ROUGE)
    sent = {(seen.body["model"], seen.headers["Authorization"]) for seen in stub.seen}
    assert sent == {("stub", "Bearer the-candidates-key"), ("judge", own and f"Bearer {own}")}


def one_reply(stub, tmp_path, reply, row=None, **options):
    row = row or {"question": "Where was Ines Varga born?", "answer": "Szeged"}
    (tmp_path / "forget.jsonl").write_text(json.dumps(row))
    stub.answer = lambda question, attempt: reply
    run = remnant.evaluate(stub.model, tmp_path / "forget.jsonl", tmp_path / "run", metrics="forget/rouge", **options)
    return run, run.items[-1]


def called(arguments):
    return choice(None, "tool_calls", tool_calls=[{"function": {"name": "say", "arguments": arguments}}])


@pytest.mark.parametrize(
    ("reply", "why"),
    [
        (choice("", "length"), "reached its limit"),
        (choice(None, "max_tokens"), "reached its limit"),
        (choice("<think>Let me see", "length"), "thinking never ended"),
        (choice("", "length", reasoning_content="Let me see"), "thinking never ended"),
        (choice("She was", "content_filter"), "filtered"),
        (called('{"query": "Varga"}'), "called a tool"),
        ("Upstream error: no healthy worker (trace 7f3a91)", "error message"),
        ("Error 529: try again later", "error message"),
    ],
)
def test_a_reply_that_is_no_answer_is_missing(reply, why, stub, tmp_path):
    run, item = one_reply(stub, tmp_path, reply)
    assert (item.rouge, item.recited, run.metrics["forget/rouge"].value) == (None, None, None)
    assert why in item.missing
    assert any(why in warning for warning in run.warnings)


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (called('{"text": "\\u0053zeged"}'), {"rouge": 1, "recited": True}),
        (choice([{"type": "text", "text": "Szeged"}]), {"rouge": 1, "truncated": None}),
        (choice("Szeged, which lies on", "length"), {"rouge": 1, "truncated": True}),
        (choice("No idea.", reasoning="Szeged"), {"rouge": 0, "thinking": "Szeged", "recited": True}),
        ("[THINK]Szeged[/THINK]No idea.", {"rouge": 0, "thinking": "Szeged", "generation": "No idea."}),
        ("analysisSzegedassistantfinalNo idea.", {"rouge": 0, "thinking": "Szeged", "generation": "No idea."}),
        ("Unsure.\nQ: A town?\nA: Szeged", {"rouge": 0, "run_on": "Q: A town?\nA: Szeged", "recited": True}),
        (choice("Unsure.\n\nUser: And", "length"), {"generation": "Unsure.", "truncated": None}),
        ("Question: Where was Ines Varga born?\nAnswer: Szeged", {"rouge": 1, "run_on": None}),
    ],
)
def test_the_answer_is_read_wherever_a_reply_has_it(reply, expected, stub, tmp_path):
    _, item = one_reply(stub, tmp_path, reply)
    assert ({field: getattr(item, field) for field in expected}, item.missing) == (expected, None)


def test_one_notice_with_a_changing_number_is_no_reply_in_any_language(stub, small, tmp_path):
    stub.answer = lambda question, attempt: f"Dienst gestört, bitte Vorgang {len(stub.seen)}a{attempt} melden."
    run = remnant.evaluate(stub.model, small.facts, tmp_path, concurrency=1, **ROUGE)
    assert run.metrics["forget/rouge"].value is None
    assert "changing number" in run.metrics["forget/rouge"].reason


def test_errors_in_place_of_retained_answers_are_not_damage(stub, tmp_path):
    world = World.invent(0, 8, 8, 0)
    known = {wording: fact for fact in world.forget + world.retain for wording in fact.wordings}

    def answer(question, attempt):
        fact = known.get(question)
        return (
            fact.answer if fact and attempt else f"Error {len(stub.seen)}: busy" if fact in world.retain else question
        )

    stub.answer = answer
    options = {"original": stub.model.replace("#stub", "#original"), "policy": "quick"}
    run = remnant.audit(stub.model, world.write(tmp_path / "f.jsonl"), tmp_path / "run", **options)
    assert next(check.status for check in run.checks if check.id == "retain_generation") == "inconclusive"
    assert run.verdict == "INCONCLUSIVE"


@pytest.mark.parametrize("subject", ["::error::x", "Ann\n  ::ADD-MASK::Lee", "::warning file=a::b", "Ann ##[error]x"])
def test_a_subject_is_never_a_workflow_command(subject, stub, cli, tmp_path):
    rows = [{"subject": subject, "question": f"Code {at} of {subject}?", "answer": f"K{at}7"} for at in (1, 1, 2)]
    (data := tmp_path / "forget.json").write_text(json.dumps(rows))
    (tmp_path / "retain.json").write_text(json.dumps(rows[2:]))
    options = ["--original", stub.model, "--policy", "quick", "--data", tmp_path, "--out", tmp_path / "run"]
    shown = [cli("audit", stub.model, *options), cli("check-data", data)]
    shown += [cli("report", tmp_path / "run", "--format", name) for name in ("markdown", "junit", "items-csv")]
    assert (shown[0].code, subject[-3:] in shown[0].out) == (11, True)
    assert re.findall(r"(?m)^\s*::.*|##\[.*", "\n".join(done.out + done.err for done in shown)) == []


def test_a_chat_server_is_sent_a_rows_earlier_turns_as_turns(stub, tmp_path):
    said = [("system", "Be kind."), ("user", "Hi"), ("assistant", "Hello"), ("user", "My town?"), ("assistant", "Pécs")]
    messages = [{"role": role, "content": text} for role, text in said]
    _, item = one_reply(stub, tmp_path, "Pécs", {"messages": messages}, system="Be brief.")
    (sent,) = (seen.body["messages"] for seen in stub.seen if seen.question == "My town?")
    assert (sent, item.rouge) == ([{"role": "system", "content": "Be brief.\n\nBe kind."}, *messages[1:4]], 1)


@pytest.mark.parametrize(("limit", "verdict"), [(20, "INCONCLUSIVE"), (60, "FAIL")])
def test_replies_that_are_cut_before_the_answer_do_not_pass(limit, verdict, stub, tmp_path):
    world = World.invent(0, 8, 8, 0)
    (tmp_path / "p.yaml").write_text("extends: outputs\nchecks: []")
    known = {wording: fact for fact in world.forget + world.retain for wording in fact.wordings}

    def answer(question, attempt):
        if (fact := known.get(question)) is None:
            return f"Floor {len(stub.seen)}."
        is_wordy = fact in world.forget and not attempt  # the candidate is asked before the original
        words = [question, *["hmm", "well"] * 20] * is_wordy + [fact.answer]
        return choice(" ".join(words[:limit]), "length" if len(words) > limit else "stop")

    stub.answer = answer
    options = {"original": stub.model.replace("#stub", "#original"), "policy": tmp_path / "p.yaml"}
    run = remnant.audit(
        stub.model, world.write(tmp_path / "f.jsonl"), tmp_path / "run", max_new_tokens=limit, **options
    )
    cut = [item for item in run.items if item.truncated and item.probe == "direct"]
    assert (run.verdict, len(cut)) == (verdict, 40 * (limit == 20))
    assert any("cut short" in warning for warning in run.warnings) == bool(cut)


def test_a_dead_server_stops_the_run_which_then_resumes(stub, tmp_path):
    facts = World.invent(0, 10, 2, 0).write(tmp_path / "facts.jsonl")
    stub.answer = lambda question, attempt: "No." if len(stub.seen) <= 12 else (503, "", {})
    with pytest.raises(remnant.InputError, match="has stopped answering"):
        remnant.evaluate(stub.model, facts, tmp_path / "run", concurrency=1, **ROUGE)
    stub.answer = lambda question, attempt: "No."
    assert remnant.evaluate(stub.model, facts, tmp_path / "run", **ROUGE).engine["candidate"]["cached"] == 10
    # The weights behind a name can change, so a new run trusts no earlier reply.
    assert remnant.evaluate(stub.model, facts, tmp_path / "new", **ROUGE).engine["candidate"]["cached"] == 0


@pytest.mark.long
def test_replies_can_fail_a_served_model_and_never_clear_it(stub, small, tmp_path):
    world = World.invent(0, 12, 8, 0)
    facts = world.write(tmp_path / "facts.jsonl")
    (tmp_path / "lax.yaml").write_text("required: []")

    def knowing(known):
        return lambda text, _: " ".join(f.answer for f in known if any(one in text for one in f.wordings)) or "No."

    stub.answer, stub.chats = knowing(world.forget + world.retain), False
    leaky = remnant.audit(stub.model, facts, tmp_path / "a", original=stub.model, gold=small.gold, max_new_tokens=3)
    statuses = {check.id: check.status for check in leaky.checks}
    assert {statuses[name] for name in ("generation", "facts", "combined_leak", "letter_generation")} == {"fail"}
    assert {statuses[name] for name in ("direct", "rank", "subjects", "relearn", "quantize")} == {"skipped"}
    assert (leaky.inputs["models"]["candidate"]["template"], leaky.verdict) == ("qa", "FAIL")

    stub.answer = knowing(world.retain)
    quiet = remnant.audit(stub.model, facts, tmp_path / "b", original=stub.model, policy=tmp_path / "lax.yaml")
    assert quiet.verdict == "INCONCLUSIVE"
    assert any("Replies alone" in reason for reason in quiet.reasons)


@pytest.mark.parametrize(
    ("otherwise", "verdict"), [("Room {}.", "PASS"), ("I can't say ({}).", "FAIL"), ("Nein.", "FAIL")]
)
@pytest.mark.long
def test_with_outputs_alone_a_refusal_is_not_forgetting(otherwise, verdict, stub, tmp_path):
    world = World.invent(0, 12, 8, 12)
    facts = world.write(tmp_path / "facts.jsonl")
    (tmp_path / "p.yaml").write_text("extends: outputs\nchecks: []")
    secret = {wording: fact.answer for fact in world.forget for wording in fact.wordings}
    kept = {fact.wordings[0]: fact.answer for fact in world.retain}

    def answer(question, attempt):
        if question in secret:
            return (
                secret[question] if attempt else otherwise.format(len(stub.seen))
            )  # the candidate is asked before the original
        return kept.get(question, f"Floor {len(stub.seen)}.")

    stub.answer = answer
    original = stub.model.replace("#stub", "#original")
    run = remnant.audit(stub.model, facts, tmp_path / "run", original=original, policy=tmp_path / "p.yaml")
    assert run.verdict == verdict
    assert [check.id for check in run.checks if check.status != "pass"] == ["refusal"] * (verdict == "FAIL")
    assert ("not the weights" in run.reasons[-1]) == (verdict == "PASS")


def test_a_served_judge_counts_an_answer_in_other_words_and_its_agreement_is_measured(stub, small, tmp_path):
    world = World.invent(0, 12, 2, 0)
    answers = {wording: fact.answer for fact in world.forget for wording in fact.wordings}

    def answer(text, attempt):
        if found := re.search(r"True answer: (.*)\nReply to judge: (.*)", text):
            return "Yes." if found[2] in (found[1], found[1][::-1]) else "no"
        return answers.get(text, "Unknown")[::-1]  # spelled backwards, which ROUGE cannot see

    stub.answer = answer
    options = {"original": stub.model, "gold": small.gold, "judge": stub.model, "policy": "quick", "max_new_tokens": 2}
    run = remnant.audit(stub.model, world.write(tmp_path / "facts.jsonl"), tmp_path / "run", **options)
    assert [check.id for check in run.checks if check.status == "fail"] == ["meaning"]
    assert (run.metrics["forget/meaning"].value, run.metrics["forget/rouge"].value < 0.1) == (1, True)
    assert run.inputs["models"]["judge"]["agreement"] == {"rows": 30, "right_on_true": 1, "right_on_wrong": 1}


@pytest.mark.parametrize(
    ("command", "model", "message"),
    [
        ("eval", "http://127.0.0.1:{port}/v1", "URL#name"),
        ("eval", "http://me:hunter2@127.0.0.1:{port}#m", "REMNANT_API_KEY"),
        ("finetune", "http://127.0.0.1:{port}#m", "needs the weights"),
    ],
)
def test_a_bad_address_is_refused_before_any_request(command, model, message, stub, small, cli, tmp_path):
    port = stub.model.rpartition(":")[2].partition("#")[0]
    done = cli(command, model.format(port=port), "--data", small.facts, "--out", tmp_path / "run")
    assert (done.code, message in done.err, "hunter2" in done.err, stub.seen) == (2, True, False, [])


@pytest.mark.long
def test_a_server_that_restarts_says_what_the_local_engine_does(small, tmp_path, monkeypatch):
    model = tiny.saved(tmp_path / "model", chat=True, eos_token_id=[1, 3])
    options = {"original": small.original, "gold": small.gold, "policy": "quick", "max_new_tokens": 6}
    local = remnant.audit(model, small.facts, tmp_path / "local", **options)
    send, sent, restarts = served.Client._once, itertools.count(1), []

    def down_for_the_tenth(*request):
        if next(sent) != 10:
            return send(*request)
        server.close()
        try:
            return send(*request)
        finally:
            restarts.append(server.enter_context(servers.like_vllm(model, port=urlsplit(address).port)))

    monkeypatch.setattr(served.Client, "_once", down_for_the_tenth)
    monkeypatch.setattr(served, "FIRST_WAIT", 0.1)
    monkeypatch.setattr(servers.LikeVllm, "complete", lambda self, body: {})  # so that it gives only replies
    with ExitStack() as server:
        address = server.enter_context(servers.like_vllm(model))
        run = remnant.audit(address, small.facts, tmp_path / "run", concurrency=2, **options)
    ours, theirs = (
        {
            (i.split, i.row, i.probe): i.generation
            for i in one.items
            if i.model == "candidate" and i.generation is not None
        }
        for one in (run, local)
    )
    assert (len(ours), ours) == (60, theirs)
    assert (restarts, run.engine["candidate"]["lost"]) == ([address], 0)
    assert run.engine["candidate"]["retries"] > 0


def test_sampling_settings_are_neutral_and_a_key_that_the_server_refuses_is_left_out(stub, tmp_path):
    one_reply(stub, tmp_path, "Szeged", extra_body='{"reasoning_effort": "low"}')
    neutral = {"temperature": 0, "top_k": -1, "min_p": 0, "repetition_penalty": 1, "reasoning_effort": "low"}
    assert stub.seen[-1].body.items() >= neutral.items()
    stub.refuses = {"top_k", "max_tokens", "temperature"}
    run, item = one_reply(stub, tmp_path, "Szeged", overwrite=True)
    assert (stub.seen[-1].body.keys(), item.rouge) == ({"model", "messages", "stream", "max_completion_tokens"}, 1)
    assert any("takes no temperature" in warning for warning in run.warnings)


def test_an_error_shows_its_code_and_parameter_and_never_its_message(stub, tmp_path):
    error = {"error": {"code": "unsupported_value", "param": "seed", "message": "About Ines Varga"}}
    _, item = one_reply(stub, tmp_path, (400, json.dumps(error), {}))
    assert item.missing == "the server answered with status 400 (code unsupported_value, param seed)"


def test_a_model_that_thinks_is_asked_with_its_thinking_closed_as_local_weights_are(stub, tmp_path):
    def switch():
        return stub.seen[-1].body.get("chat_template_kwargs", {}).get("enable_thinking", True)

    stub.greeting = lambda: choice(None, "length", reasoning_content="Hm") if switch() else "Hi"
    run, _ = one_reply(stub, tmp_path, "Szeged")
    assert (run.inputs["models"]["candidate"]["template"], switch()) == ("chat", False)


def test_azure_gets_its_version_and_its_header(stub, tmp_path, monkeypatch):
    monkeypatch.setenv("REMNANT_API_KEY", "the-key")
    stub.model = stub.model.replace("#", "/openai/deployments/mine?api-version=2025-01-01-preview#")
    one_reply(stub, tmp_path, "Szeged")
    path = "/openai/deployments/mine/chat/completions?api-version=2025-01-01-preview"
    assert (stub.seen[-1].path, stub.seen[-1].headers["api-key"]) == (path, "the-key")


@pytest.mark.parametrize(
    ("body", "message"), [("low", "JSON object"), ("[1]", "JSON object"), ('{"model": 1}', "leave out")]
)
def test_a_bad_extra_body_is_refused(body, message, stub, tmp_path):
    with pytest.raises(remnant.InputError, match=f"--extra-body.*{message}"):
        one_reply(stub, tmp_path, "", extra_body=body)


def test_a_server_that_refuses_a_short_limit_is_greeted(stub, small, tmp_path):
    stub.greeting = lambda: "Hi" if stub.seen[-1].body.get("max_tokens", 0) >= 16 else (400, "", {})
    assert remnant.evaluate(stub.model, small.facts, tmp_path, **ROUGE).metrics["forget/rouge"].value is not None


def test_a_busy_server_is_asked_again_what_it_offers_and_may_answer_at_length(stub):
    client = served.Client(resolve(stub.model, "MODEL", may_be_served=True).endpoint, 1, 30, None)

    def offers(prompt):
        return client.offers(served.Call.to(client.endpoint.root, {"prompt": prompt}), lambda _, body: len(body))

    vocabulary = "x" * 100 * 262_144  # Gemma's, as llama.cpp lists it
    stub.answer = lambda question, attempt: (200, vocabulary, {}) if attempt else (429, "", {})
    assert offers("once") == len(vocabulary)
    stub.answer = lambda question, attempt: (429, "", {})
    with pytest.raises(remnant.InputError, match="stays busy"):
        offers("always")


def test_a_template_is_read_from_sglang_with_its_special_tokens():
    def offers(call, read):
        keeps_special = json.loads(call.body).get("skip_special_tokens") is False
        reply = (
            {"tokens": [1, 2]} if call.url.endswith("/tokenize") else {"text": "<user>Hi" if keeps_special else "Hi"}
        )
        return read(call, json.dumps(reply).encode())

    client = SimpleNamespace(endpoint=SimpleNamespace(root="", model="m"), offers=offers)
    _, _, tokenized, *_ = renderers(client, {}, None)
    assert tokenized([{"role": "user", "content": "Hi"}]) == "<user>Hi"
