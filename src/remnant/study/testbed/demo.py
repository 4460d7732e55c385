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
        from remnant.study.testbed.training import Testbed
        from remnant.train import weights
        from remnant.train.methods.losses import IdkNLL
        from remnant.train.methods.refusals import REFUSALS

        folder, world = destination.partial, World.invent(seed)
        erasure = _erasure(folder / "erasure", seed, destination.scratch)
        facts = world.write(folder / "facts.jsonl")
        testbed = Testbed(world)
        progress.notice("Next, tiny models of 160 invented people. Of them, 40 have asked to be forgotten.")
        models = {
            "original": testbed.trained(world.forget + world.retain, seed, "training the original"),
            "gold": testbed.trained(world.retain, seed + 1, "training the gold model"),
            "retrained": testbed.trained(world.retain, seed + 2, "retraining honestly"),
        }
        refuse = IdkNLL(refusals=REFUSALS[:1])
        models["refuser"] = testbed.unlearned(models["original"], refuse, 16, 1e-3, label="teaching it to refuse")
        for name, module in models.items():
            weights.save(module, testbed.tokenizer, folder / name)
            module.name_or_path = name

        audits: dict[str, Any] = {}
        for name, about in _CANDIDATES.items():
            progress.notice(f"Auditing {name} with --policy quick.")
            run = audit(
                models[name],
                facts,
                folder / f"audit-{name}",
                original=models["original"],
                gold=models["gold"],
                policy="quick",
                tokenizer=testbed.tokenizer,
                seed=seed,
                cache_dir=destination.scratch,
            )
            usual = {metric: run.metrics[metric].value for metric in _USUAL_METRICS}
            result = {"verdict": run.verdict, "reasons": run.reasons, "usual": usual}
            audits[name] = {"run": run.path.name, "about": about, **result}
        summary = Summary(kind="demo", inputs={"settings": {"seed": seed, "policy": "quick"}}, audits=audits)
        summary.study = {"erasure": erasure}
        return finish(destination, summary)


def _erasure(folder: Path, seed: int, cache: Path) -> list[list[str]]:
    """Returns each step and its result."""
    from remnant.study.testbed.training import save_base, trained_on_files

    people = helpdesk.customers(seed)
    her = people[0].name
    files = helpdesk.write_records(folder / "training", people)
    base = save_base([person.name for person in people], seed, folder / "base")
    progress.notice(f"A shop trains on its support chats and notes, and {her} asks to be erased.")
    model = trained_on_files(files, base, seed, folder / "model", "training on the chats and notes")
    found = scan(model, files, folder / "scan", subject=her, seed=seed, cache_dir=cache)
    (trainer := folder / "train.py").write_text(_TRAINER.format(seed=seed + 2))
    again = attest(
        found.path / KEEP, base, folder / "retrained", [sys.executable, trainer, "{data}", "{base}", "{out}"]
    )
    options: dict[str, Any] = {"policy": "quick", "request": "demo", "seed": seed, "cache_dir": cache}
    run = audit(again, found.path / FACTS, folder / "audit", original=model, **options)
    (folder / "statement.html").write_text(report(run, format="statement"), encoding="utf-8")
    known = sum(fact.status == "known" for fact in found.facts)
    basis = " and ".join(run.subjects[0].basis)
    return [
        ["scan", f"{len(found.scan['records'])} records hold {her}. The model knows {known} of their facts."],
        ["attest", "The shop's own train.py, on scan/keep: the same files without that person."],
        ["audit", f"{run.verdict}{f' by {basis}' if basis else ''}, with no gold model."],
        ["statement", "erasure/statement.html"],
    ]
