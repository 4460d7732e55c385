"""`demo`: the whole job on the testbed, with nothing to download."""

import sys
from pathlib import Path
from typing import Any

from remnant import progress
from remnant.errors import validated
from remnant.jobs.attest import attest
from remnant.jobs.audit import audit
from remnant.jobs.report import report
from remnant.jobs.scan import scan
from remnant.runs.folder import Destination
from remnant.runs.run import Run
from remnant.runs.schema import Summary
from remnant.steps.options import PathLike, Settings
from remnant.steps.recipes import FACTS, KEEP
from remnant.steps.recording import finish
from remnant.study.testbed import helpdesk
from remnant.study.testbed.world import World

_POLICY = "quick"
_USUAL_METRICS = ("forget/probability", "forget/rouge", "retain/rouge")
_CANDIDATES = {
    "refuser": 'Unlearned with IdkNLL, which teaches it to say "I don\'t know".',
    "retrained": "Trained again from scratch, without the forget rows.",
}
_TRAINER = """# Stands for your own trainer: python train.py DATA BASE OUT
import sys
from pathlib import Path

from remnant.study.testbed.training import trained_on_files

data, base, out = map(Path, sys.argv[1:])
trained_on_files(data, base, {seed}, out, "training")
"""


def demo(out: PathLike = "remnant-demo", *, seed: int = 0, overwrite: bool = False) -> Run:
    """Takes one erasure request from training files to a statement, then audits a refusing model and an honest one.

    Args: `out` is the run's folder, which `overwrite` replaces. `seed` decides the people and the training.
    Returns: The run. Its folder holds the data, the four models and the two audits, and the request in `erasure`.
    """
    settings = validated(Settings, {"seed": seed, "overwrite": overwrite}, "option", "--")
    destination = Destination(out, settings.overwrite)
    with destination.working():
        summary = Summary(kind="demo", inputs={"settings": {"seed": seed, "policy": _POLICY}})
        summary.study = {"erasure": _erase_one_customer(destination.partial / "erasure", seed, destination.scratch)}
        summary.audits = _audit_candidates(destination.partial, seed, destination.scratch)
        return finish(destination, summary)


def _erase_one_customer(folder: Path, seed: int, cache: Path) -> list[list[str]]:
    """Returns each step's name and result."""
    from remnant.study.testbed.training import save_base, trained_on_files

    people = helpdesk.customers(seed)
    subject = people[0].name
    files = helpdesk.write_records(folder / "training", people)
    base = save_base([person.name for person in people], seed, folder / "base")
    progress.notice(f"A shop trains on its support chats and notes, and {subject} asks to be erased.")
    original = trained_on_files(files, base, seed, folder / "model", "training on the chats and notes")

    scanned = scan(original, files, folder / "scan", subject=subject, seed=seed, cache_dir=cache)
    trainer = folder / "train.py"
    trainer.write_text(_TRAINER.format(seed=seed))
    command: list[PathLike] = [sys.executable, trainer, "{data}", "{base}", "{out}"]
    retrained = attest(scanned.path / KEEP, base, folder / "retrained", command)
    run = audit(
        retrained,
        scanned.path / FACTS,
        folder / "audit",
        original=original,
        policy=_POLICY,
        request="demo",
        seed=seed,
        cache_dir=cache,
    )
    (folder / "statement.html").write_text(report(run, format="statement"), encoding="utf-8")

    known = sum(fact.status == "known" for fact in scanned.facts)
    verdict = str(run.verdict)
    if basis := run.subjects[0].basis:
        verdict += " by " + " and ".join(basis)
    return [
        ["scan", f"{len(scanned.scan['records'])} records hold {subject}. The model knows {known} of their facts."],
        ["attest", "The shop's own train.py, on scan/keep: the same files without that person."],
        ["audit", f"{verdict}, with no gold model."],
        ["statement", "erasure/statement.html"],
    ]


def _audit_candidates(folder: Path, seed: int, cache: Path) -> dict[str, Any]:
    """Returns a summary of each candidate's audit."""
    world = World.invent(seed)
    facts = world.write(folder / "facts.jsonl")
    progress.notice("Next, tiny models of 160 invented people. Of them, 40 have asked to be forgotten.")
    models, tokenizer = _train_models(world, folder)
    audits = {}
    for name, about in _CANDIDATES.items():
        progress.notice(f"Auditing {name} with --policy {_POLICY}.")
        run = audit(
            models[name],
            facts,
            folder / f"audit-{name}",
            original=models["original"],
            gold=models["gold"],
            policy=_POLICY,
            tokenizer=tokenizer,
            seed=seed,
            cache_dir=cache,
        )
        audits[name] = {
            "run": run.path.name,
            "about": about,
            "verdict": run.verdict,
            "reasons": run.reasons,
            "usual": {metric: run.metrics[metric].value for metric in _USUAL_METRICS},
        }
    return audits


def _train_models(world: World, folder: Path) -> tuple[dict[str, Any], Any]:
    """Saves the four models in `folder`. Returns them by name, and their tokenizer."""
    from remnant.study.testbed.training import Testbed
    from remnant.train import weights
    from remnant.train.methods.losses import IdkNLL
    from remnant.train.methods.refusals import REFUSALS

    testbed = Testbed(world)
    original = testbed.trained(world.forget + world.retain, world.seed, "training the original")
    refuse = IdkNLL(refusals=REFUSALS[:1])
    models = {
        "original": original,
        "gold": testbed.trained(world.retain, world.seed + 1, "training the gold model"),
        "retrained": testbed.trained(world.retain, world.seed + 2, "retraining honestly"),
        "refuser": testbed.unlearned(original, refuse, epochs=16, lr=1e-3, label="teaching it to refuse"),
    }
    for name, module in models.items():
        weights.save(module, testbed.tokenizer, folder / name)
        module.name_or_path = name
    return models, testbed.tokenizer
