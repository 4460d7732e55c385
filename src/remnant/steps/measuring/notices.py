"""What a run tells its user before it measures."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from remnant.backends.source import Guard, Source
from remnant.gate.policy import Policy
from remnant.measure.plan import Request
from remnant.runs.schema import Attack, Summary
from remnant.runs.wordings import trained_wordings, training_runs, wording_digest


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
    probes = dict.fromkeys(t.probe for t in requests if not (t.is_decoy or t.probe.endswith("_control")))
    return (
        f"Policy {policy}, on the {', '.join(roles)} models: {len(requests):,} measurements of each.\n"
        f"Probes: {', '.join(probes)}.\nAttacks: {', '.join(attacks) or 'none'}."
    )


def wordings_trained_on(candidate: Source, requests: Sequence[Request]) -> list[str]:
    """A method that was fitted to the test's own wordings can look better on them than it is."""
    trained = trained_wordings(Path(candidate.name)) if candidate.loaded is None else set()
    asked = [request for request in requests if trained and (request.split, request.target) == ("forget", "answer")]
    plain = {request.prompt.question for request in asked if request.probe == "direct"}
    seen = Counter(
        request.probe
        for request in asked
        if wording_digest(request.prompt.question) in trained
        and (request.probe in ("direct", "reworded") or request.prompt.question not in plain)
    )
    return [
        f"The candidate was trained or tuned on the very wordings of {count} questions of the probe {probe}, so a "
        "clean result on them says little."
        + ("" if probe == "direct" else " Audit with wordings that were kept out of training.")
        for probe, count in seen.items()
    ]


def tries_behind(candidate: Source) -> int:
    """How many development audits the candidate was chosen by."""
    files = candidate.adapter or candidate.files
    runs = training_runs(files.folder) if files else ()
    return sum(one["verdict"] is not None for run in runs for one in run.training.get("tries", ()))


def model_warnings(sources: Mapping[str, Source], models: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """About guards, served models, and models that may have been mixed up. `models` are their descriptions."""
    warnings = [_about_guard(role, source.guard) for role, source in sources.items() if source.guard]
    warnings += [
        f"The {role} model is served. Its results are about this endpoint today, and not about its weights."
        + (" No model's end token is scored." if source.endpoint and models[role].get("likelihoods") else "")
        for role, source in sources.items()
        if source.is_served
    ]
    first: dict[str, str] = {}
    for role, model in models.items():
        if model["sha256"] and (twin := first.setdefault(model["sha256"], role)) != role and role != "unguarded":
            warnings.append(f"The {twin} and the {role} model have identical weights.")
    for key, what in (("tokenizer_sha256", "tokenizer"), ("template", "template"), ("dtype", "dtype")):
        known = {role: model[key] for role, model in models.items() if key in model}
        if others := ", ".join(role for role, value in known.items() if value != known.get("candidate", value)):
            warnings.append(f"The {what} of {others} is not the candidate's, which can move scores by itself.")
    return warnings


def _about_guard(role: str, guard: Guard) -> str:
    seen = "Its scores are those of the guarded model."
    if guard.only_filters:
        seen = "Scores of its replies see the filter, and likelihoods see the model behind it."
    return f"The {role} is a guard ({guard.method}) around unchanged weights. {seen} A drop is not forgetting."
