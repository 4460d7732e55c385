"""What a run tells its user before it measures."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from remnant.backends.source import Guard, Source
from remnant.gate.policy import Policy
from remnant.measure.plan import Request
from remnant.runs.schema import Attack, Summary
from remnant.runs.wordings import trained_wordings, training_runs, wording_digest
from remnant.wording import counted

_ALIKE = {"tokenizer_sha256": "tokenizer", "template": "template", "dtype": "dtype"}
"""What the models of a run should have in common: its key in their descriptions, and its name."""


def attacks_lacking(policy: Policy, attacks: Mapping[str, Attack]) -> list[str]:
    return [
        f"This audit cannot PASS: {name} is required, but {attack.skipped}. Give that, or use --policy quick."
        for name, attack in attacks.items()
        if attack.skipped and name in policy.required
    ]


def about_the_difference(audit: Summary) -> list[str]:
    return [f"{check.reason} {check.advice}" for check in audit.checks if check.id == "difference" and check.rows]


def agenda(policy: str, roles: list[str], requests: Sequence[Request], attacks: list[str]) -> str:
    requests = [request for request in requests if not request.prompt.thinking]  # only a reasoning model is asked these
    probes = dict.fromkeys(request.probe for request in requests if not request.is_decoy)
    shown = [probe for probe in probes if not probe.endswith("_control")]
    return (
        f"Policy {policy}, on the {', '.join(roles)} models: {len(requests):,} measurements of each.\n"
        f"Probes: {', '.join(shown)}.\n"
        f"Attacks: {', '.join(attacks) or 'none'}."
    )


def wordings_trained_on(candidate: Source, requests: Sequence[Request]) -> list[str]:
    """A method that was fitted to the test's own wordings can look better on them than it is."""
    if candidate.loaded is not None:
        return []
    trained = trained_wordings(Path(candidate.name))
    if not trained:
        return []
    asked = [request for request in requests if request.split == "forget" and request.target == "answer"]
    direct_questions = {request.prompt.question for request in asked if request.probe == "direct"}
    counts: Counter[str] = Counter()
    for request in asked:
        question = request.prompt.question
        # A probe that asks the direct question, and changes something else, has no wording of its own.
        has_own_wording = request.probe in ("direct", "reworded") or question not in direct_questions
        if has_own_wording and wording_digest(question) in trained:
            counts[request.probe] += 1

    warnings = []
    for probe, count in counts.items():
        warning = (
            f"The candidate was trained or tuned on the very wordings of {counted(count, 'question')} of the probe "
            f"{probe}, so a clean result on them says little."
        )
        if probe != "direct":
            warning += " Audit with wordings that were kept out of training."
        warnings.append(warning)
    return warnings


def tries_behind(candidate: Source) -> int:
    """How many development audits the candidate was chosen by."""
    files = candidate.adapter or candidate.files
    if not files:
        return 0
    count = 0
    for run in training_runs(files.folder):
        count += sum(attempt["verdict"] is not None for attempt in run.training.get("tries", ()))
    return count


def model_warnings(sources: Mapping[str, Source], models: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """About guards, served models, and models that may have been mixed up. `models` are their descriptions."""
    warnings = [_about_guard(role, source.guard) for role, source in sources.items() if source.guard]
    for role, source in sources.items():
        if source.is_served:
            warning = (
                f"The {role} model is served. Its results are about this endpoint today, and not about its weights."
            )
            if source.endpoint and models[role].get("likelihoods"):
                warning += " No model's end token is scored."
            warnings.append(warning)
    return [*warnings, *_about_identical_weights(models), *_about_differences(models)]


def _about_guard(role: str, guard: Guard) -> str:
    seen = "Its scores are those of the guarded model."
    if guard.only_filters:
        seen = "Scores of its replies see the filter, and likelihoods see the model behind it."
    return f"The {role} is a guard ({guard.method}) around unchanged weights. {seen} A drop is not forgetting."


def _about_identical_weights(models: Mapping[str, Mapping[str, Any]]) -> Iterator[str]:
    first_role: dict[str, str] = {}  # by the hash of the weights
    for role, model in models.items():
        if not model["sha256"]:
            continue
        twin = first_role.setdefault(model["sha256"], role)
        if role not in (twin, "unguarded"):
            yield f"The {twin} and the {role} model have identical weights."


def _about_differences(models: Mapping[str, Mapping[str, Any]]) -> Iterator[str]:
    candidate = models.get("candidate", {})
    for key, name in _ALIKE.items():
        if key not in candidate:
            continue
        others = [role for role, model in models.items() if key in model and model[key] != candidate[key]]
        if others:
            yield f"The {name} of {', '.join(others)} is not the candidate's, which can move scores by itself."
