"""`demo`: the whole job on the testbed, with nothing to download."""

from pathlib import Path
from typing import Any

from remnant import progress
from remnant.errors import validated
from remnant.jobs.audit import audit
from remnant.jobs.options import PathLike, Settings
from remnant.jobs.recipes import FACTS, KEEP
from remnant.jobs.recording import finish
from remnant.jobs.report import report
from remnant.jobs.scan import scan
from remnant.runs.folder import Destination
from remnant.runs.run import Run
from remnant.runs.schema import Summary
from remnant.study.testbed import helpdesk
from remnant.study.testbed.world import World

_USUAL_METRICS = ("forget/probability", "forget/rouge", "retain/rouge")
_CANDIDATES = {
    "refuser": 'Unlearned with IdkNLL, which teaches it to say "I don\'t know".',
    "retrained": "Trained again from scratch, without the forget rows.",
}


def demo(out: PathLike = "remnant-demo", *, seed: int = 0, overwrite: bool = False) -> Run:
    """Audits a refusing model and an honest one, then takes one erasure request from training files to a statement.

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
        facts = world.write(folder / "facts.jsonl")
        testbed = Testbed(world)
        progress.notice("Training tiny models on 160 invented people. Of them, 40 have asked to be forgotten.")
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
        summary.study = {"erasure": _erasure(folder / "erasure", seed, destination.scratch)}
        return finish(destination, summary)


def _erasure(folder: Path, seed: int, cache: Path) -> list[list[str]]:
    """Returns each step and its result."""
    from remnant.study.testbed.training import trained_on_files

    people = helpdesk.customers(seed)
    names, files = [one.name for one in people], helpdesk.write_records(folder / "training", people)
    progress.notice(f"Now one request. A shop trains on its support chats and notes, and {names[0]} asks to be erased.")
    model = trained_on_files(files, names, seed, folder / "model", "training on the chats and notes")
    found = scan(model, files, folder / "scan", subject=names[0], seed=seed, cache_dir=cache)
    again = trained_on_files(found.path / KEEP, names, seed + 2, folder / "retrained", "retraining on scan/keep")
    options: dict[str, Any] = {"policy": "quick", "request": "demo", "seed": seed, "cache_dir": cache}
    run = audit(again, found.path / FACTS, folder / "audit", original=model, **options)
    (folder / "statement.html").write_text(report(run, format="statement"), encoding="utf-8")
    known = sum(fact.status == "known" for fact in found.facts)
    return [
        ["scan", f"{len(found.scan['records'])} records hold {names[0]}. The model knows {known} of their facts."],
        ["retrain", "On scan/keep, the same files without that person."],
        ["audit", f"{run.verdict}, with no gold model."],
        ["statement", "erasure/statement.html"],
    ]
