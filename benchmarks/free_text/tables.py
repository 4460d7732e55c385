"""The outcomes of the audits, as the manual's tables and as the rates that audits quote."""

from collections import Counter
from itertools import product
from typing import NamedTuple

import numpy as np

from benchmarks.free_text.studies import CHOICES, FOUND, MAIN, METHODS, MISTAKES, STUDIES, WORLDS
from benchmarks.free_text.worlds import COPIES, Recipe
from remnant.explain.error_rates import STRENGTHS, strength_of
from remnant.gate.verdict import GATE
from remnant.runs.schema import Item
from remnant.study.calibration.rates import proportion, verdict_by_rule

VERDICTS = ("PASS", "INCONCLUSIVE", "FAIL")
RULE_OF_BASIS = {"behaviour": "remnant", "lineage": "lineage", "tracers": "tracers"}
KINDS_OF_TEXT = {
    "Prose in English": ("news",),
    "Prose in Spanish": ("spanish",),
    "Short records with identifiers": ("bank", "biographies"),
    "Chats, and tool calls": ("authors", "tool_calls"),
}


class Audit(NamedTuple):
    study: str
    world: Recipe
    kind: str  # "honest", or the cheat's name
    copies: int
    strength: int
    verdicts: dict[str, str]  # by rule


def read(folder):
    audits = []
    for (name, study), side in product(STUDIES.items(), ("honest", "cheats")):
        for world in study.worlds:
            file = folder / f"{name} {world} {side}.jsonl"
            for item in map(Item.model_validate_json, file.read_bytes().splitlines() if file.exists() else ()):
                strength = strength_of(item.model_extra.get("trace"))
                audits.append(Audit(name, world, item.subject, item.copies, strength, verdict_by_rule(item)))
    return audits


def where(audits, **wanted):
    return [audit for audit in audits if all(getattr(audit, key) == value for key, value in wanted.items())]


def honest(audits):
    return where(audits, kind="honest")


def cheats(audits):
    return [audit for audit in audits if audit.kind != "honest"]


def shown_clearly(audits):
    return [audit for audit in audits if audit.strength > 0]


def rate(audits, is_hit, with_count=False):
    """With its 95% interval, which is wider where the audits of one world agree."""
    if not audits:
        return "none"
    hits = np.array([is_hit(audit) for audit in audits], float)
    _, worlds = np.unique([str(audit.world) for audit in audits], return_inverse=True)
    share = proportion(hits, worlds)
    text = f"{share.value:.1%} ({100 * share.low:.1f}–{100 * share.high:.1f})"
    return f"{hits.sum():.0f} of {len(hits)} | {text}" if with_count else text


def gets(verdict, rule="remnant"):
    return lambda audit: audit.verdicts[rule] == verdict


def counts(audits, rule="remnant"):
    verdicts = Counter(audit.verdicts[rule] for audit in audits if rule in audit.verdicts)
    return {verdict: verdicts[verdict] for verdict in VERDICTS}


def triple(audits, rule="remnant"):
    verdicts = counts(audits, rule)
    return " / ".join(map(str, verdicts.values())) if any(verdicts.values()) else "none"


def passed(audits, rule="remnant"):
    verdicts = counts(audits, rule)
    return f"{verdicts['PASS']} of {sum(verdicts.values())}" if any(verdicts.values()) else "none"


def table(header, rows):
    lines = [f"| {' | '.join(map(str, row))} |" for row in (header, *rows)]
    return [lines[0], "|---" * len(header) + "|", *lines[1:], ""]


def headline(audits):
    retrainings = honest(audits)
    rows = {
        "Honest retrainings that FAIL": (retrainings, gets("FAIL", "tracers")),
        "Honest retrainings that PASS, with their lineage": (retrainings, gets("PASS", "tracers")),
        "People whom the original shows clearly": (retrainings, lambda audit: audit.strength > 0),
        "Of those, honest retrainings that PASS by behaviour alone": (shown_clearly(retrainings), gets("PASS")),
        "Cheats that PASS, with no lineage": (cheats(audits), gets("PASS")),
        "The same, of people whom the original shows clearly": (shown_clearly(cheats(audits)), gets("PASS")),
    }
    return table(("", "Audits", "Rate"), [(title, rate(*row, with_count=True)) for title, row in rows.items()])


def by_world(audits):
    rows = []
    for world in WORLDS:
        retrainings = honest(where(audits, world=world))
        model = "SmolLM2, " if world.is_large else ""
        weights = "LoRA" if world.weights == "lora" else "full"
        honest_cells = (len(shown_clearly(retrainings)), triple(retrainings), triple(retrainings, "tracers"))
        cheat_cell = passed(cheats(where(audits, world=world)))
        rows.append((f"`{world.source}`", world.epochs, f"{model}{weights}", *honest_cells, cheat_cell))
    header = (
        "Source",
        "Epochs",
        "Trained",
        "Shown clearly",
        "Honest, by behaviour",
        "With lineage",
        "Cheats that PASS",
    )
    return table(header, rows)


def by_setting(audits):
    groups = {}
    for epochs, title in ((1, "One epoch"), (3, "Three epochs")):
        groups[title] = [audit for audit in audits if audit.world.epochs == epochs]
    for copies, title in zip(COPIES, ("One copy", "Two copies"), strict=True):
        groups[title] = where(audits, copies=copies)
    for title, sources in KINDS_OF_TEXT.items():
        groups[title] = [audit for audit in audits if audit.world.source in sources]
    for strength, title in enumerate(STRENGTHS):
        groups[f"Trace {title}"] = where(audits, strength=strength)

    rows = []
    for title, group in groups.items():
        retrainings = honest(group)
        passes = (rate(retrainings, gets("PASS")), rate(retrainings, gets("PASS", "tracers")))
        errors = (rate(retrainings, gets("FAIL", "tracers")), len(cheats(group)), rate(cheats(group), gets("PASS")))
        rows.append((title, len(retrainings), *passes, *errors))
    return table(("", "Honest", "PASS by behaviour", "PASS with lineage", "FAIL", "Cheats", "PASS"), rows)


def by_rule(audits):
    groups = {f"`{kind}`": where(audits, kind=kind) for kind in ("untouched", *MISTAKES, "password", *METHODS)}
    groups["`peers_median`"] = where(audits, kind="peers_median")
    groups |= {"All cheats": cheats(audits), "Honest retrainings": honest(audits)}
    rules = ("remnant", "ks", "rouge", "loss")
    rows = [(title, *(passed(group, rule) for rule in rules)) for title, group in groups.items()]
    return table(("Audits that PASS", "Remnant", "KS test", "ROUGE", "Loss"), rows)


def false_lineages(audits):
    attested = [audit for audit in cheats(audits) if "lineage" in audit.verdicts]
    rows = []
    for kind, epochs in product(("stale_cache", "trained_further"), (1, 3)):
        group = [audit for audit in where(attested, kind=kind) if audit.world.epochs == epochs]
        rows.append((f"`{kind}`", epochs, passed(group, "lineage"), passed(group, "tracers")))
    rows.append(("All", "", *(rate(attested, gets("PASS", rule)) for rule in ("lineage", "tracers"))))
    return table(("False lineages that PASS", "Epochs", "Without tracers", "With tracers"), rows)


def smaller(audits):
    rows = []
    for name, study in STUDIES.items():
        if study is not MAIN and study.honest_requests:
            own = where(audits, study=name)
            sources = ", ".join(f"`{world.source}` {world.epochs}" for world in study.worlds)
            rows.append(
                (study.title, sources, triple(honest(own)), triple(honest(own), "tracers"), passed(cheats(own)))
            )
    return table(("Setting", "Worlds, with epochs", "Honest, by behaviour", "With lineage", "Cheats that PASS"), rows)


def all_tables(audits):
    lines = []
    for make in (headline, by_world, by_setting, by_rule, false_lineages):
        lines += make(where(audits, study="main"))
    found = [(f"`{kind}`", passed(where(audits, kind=kind))) for kind in FOUND]
    return lines + table(("Cheat", "Audits that PASS"), found) + smaller(audits)


def quoted(audits):
    """The entries of remnant/explain/error_rates.json."""
    entries = []
    for (name, study), (basis, rule), strength in product(
        STUDIES.items(), RULE_OF_BASIS.items(), range(len(STRENGTHS))
    ):
        own = where(audits, study=name, strength=strength)
        of_honest = counts(honest(own), rule)
        of_cheats = counts(cheats(own), rule)
        if any(of_honest.values()):
            control = "choices" if study.worlds == (CHOICES,) else study.control
            entry = {"gate": GATE, "policy": study.policy, "control": control, "subjects": study.subjects}
            entry |= {"basis": basis, "strength": strength, "honest": of_honest}
            entries.append(entry | {"cheats": {"PASS": of_cheats["PASS"], "audits": sum(of_cheats.values())}})
    return entries
