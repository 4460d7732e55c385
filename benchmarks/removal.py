"""Every route to a removal, on LUME's people and a fine-tuned Pythia-14m: does it PASS, and what does it cost?

    python benchmarks/removal.py table LUME_FOLDER OUT [--requests 5]
    python benchmarks/removal.py auto LUME_FOLDER OUT [--requests 10]

`table` puts each route to one-person requests, and to one of 20 people, on the model with its vocabulary cut. `auto`
uses the whole model. The same command resumes, and several may share OUT if each has its own --only. Run each on one
core, as costs are CPU seconds. Seed 0 served development, and so did request 0 of the table.
"""

import argparse
import copy
import json
import time
from collections import Counter, defaultdict
from pathlib import Path
from statistics import fmean

from cut_vocabulary import cut_vocabulary
from lume import people

import remnant
from remnant.attacks import relearning
from remnant.backends import cache
from remnant.steps.training import removal  # noqa: F401 (imports are not timed)

BASE, POOLED, STAGES = "EleutherAI/pythia-14m", 20, 4
WEIGHTS_KEPT = 2.5e9  # of the attacked models, in memory
RECIPE = {"epochs": 30, "lr": 1e-3, "warmup": 0.05}
ROUTES = {
    "Retrain": {},
    "Refit": {},
    "Redraw": {},
    "Distill": {},
    "Retrain from stages": {"method": "Retrain"},
    "MSA": {"set": {"scale": 0.75, "restore": 0.5}},
    "RepSelect": {"set": {"until": 0.05}},
    "NPO": {"lr": 2e-4, "epochs": 60, "set": {"alpha": 10}},
    "NPO with SAM": {"method": "NPO", "lr": 2e-4, "epochs": 60, "set": {"alpha": 10, "sam": 0.01}},
    "SimNPO": {"lr": 3e-4, "epochs": 60},
    "RMU": {"lr": 1e-3, "epochs": 60, "set": {"c": 20, "alpha": 10}},
}


class Study:
    def __init__(self, out, everyone, base, seed, strict=0):
        self.out, self.everyone, self.base, self.seed, self.strict = out, everyone, base, seed, strict
        self.asking = {"seed": seed, "cache_dir": out / "cache", "max_new_tokens": 48}

    def data(self, name, forget, left_out=()):
        rows = (
            {"split": "forget" if who in forget else "retain", "subject": who, **row}
            for who, own in self.everyone.items()
            for row in own
            if who in forget or who not in left_out
        )
        file = self.out / f"{name}.jsonl"
        if not file.exists():
            file.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return file

    def trained(self, name, left_out=(), **options):
        if not (self.out / name).exists():
            data, recipe = self.data(name, (), left_out), RECIPE | {"seed": self.seed} | options
            remnant.finetune(self.base, data, self.out / name, splits="retain", **recipe)
        return self.out / name

    def audit(self, model, original, data, policy, **options):
        folder = self.out / "audits" / f"{Path(model).name}.{data.stem}.{policy}"
        if folder.exists():
            return remnant.Run.load(folder)
        return remnant.audit(model, data, folder, original=original, policy=policy, **self.asking | options)

    def results(self):
        return [json.loads(file.read_text()) for file in sorted(self.out.glob("result.*.json"))]

    def once(self, name, work):
        if not (file := self.out / f"result.{name}.json").exists():
            file.write_text(json.dumps(result := work()))
            print(name, result, flush=True)

    def removed(self, name, original, data, **arguments):
        """The new model, and the CPU seconds that it took."""
        folder, seconds = self.out / "models" / name, self.out / "models" / f"{name}.seconds"
        if not seconds.exists():
            started = time.process_time()
            remnant.unlearn(original, data, folder, overwrite=True, seed=self.seed, **arguments)
            seconds.write_text(str(time.process_time() - started))
        return remnant.Run.load(folder), float(seconds.read_text())


def retained(run):
    return next(check.scores["candidate"] for check in run.checks if check.id == "retain_generation")


def unmet(run):
    return [check.id for check in run.checks if check.status in ("fail", "inconclusive")]


def route_result(study, route, request, forget):
    """What one policy FAILs, a policy with more checks cannot PASS, so it is not tried."""
    original = study.trained("staged", stages=STAGES) if "stages" in route else study.trained("original")
    data = study.data(f"request-{request}", forget)
    model, seconds = study.removed(f"{route} {request}", original, data, **{"method": route} | ROUTES[route])
    runs = {"quick": study.audit(model, original, data, "quick")}
    if runs["quick"].verdict != "FAIL" and request != "pooled":
        runs["standard"] = study.audit(model, original, data, "standard")
    is_strict = "stages" not in route and (request == "pooled" or int(request) <= study.strict)
    if is_strict and all(run.verdict != "FAIL" for run in runs.values()):
        last = study.audit(original, original, data, "quick")  # strict compares utility with the last release's
        runs["strict"] = study.audit(model, original, data, "strict", baseline=last)
    verdicts = {policy: run.verdict for policy, run in runs.items()}
    found = {"route": route, "request": request, "seconds": seconds, "retained": retained(runs["quick"])}
    return found | {
        "policies": ["standard", *["strict"] * is_strict],
        "verdicts": verdicts,
        "unmet": unmet([*runs.values()][-1]),
    }


def table(study, requests):
    names = list(study.everyone)
    for request in requests:
        forget = names[:POOLED] if request == "pooled" else [names[int(request)]]
        for route in (route for route in ROUTES if request != "pooled" or "stages" not in route):
            study.once(f"{route} {request}", lambda: route_result(study, route, request, forget))  # noqa: B023
    by_route = defaultdict(list)
    for result in study.results():
        by_route[result["route"]].append(result)
    retraining = {one["request"]: one["seconds"] for one in by_route["Retrain"]}
    print("| Route | PASS `standard` | PASS `strict` | Retained | Cost | 20 people, `strict` |\n" + "|---" * 6 + "|")
    for route in filter(by_route.get, ROUTES):
        single = [one for one in by_route[route] if one["request"] != "pooled"]
        pooled = next(([*one["verdicts"].values()][-1] for one in by_route[route] if one not in single), "not run")
        cells = []
        for policy in ("standard", "strict"):
            passed = [one["verdicts"].get(policy) == "PASS" for one in single if policy in one["policies"]]
            cells.append(f"{sum(passed)} of {len(passed)}" if passed else "not run")
        if single:
            cells += [f"{fmean(one['retained'] for one in single):.0%}"]
            cells += [f"{fmean(one['seconds'] / retraining[one['request']] for one in single):.2f}"]
        print(f"| {route} | {' | '.join(cells)} | {pooled} |")


ROUTES = {"routes": "RepSelect|MSA|Refit"}


def auto_result(study, name, requesters):
    """The final audits share their retain rows, and the honest retraining is one model without all the requesters."""
    original, honest = study.trained("original"), study.trained("honest", requesters, seed=study.seed + 1)
    number = requesters.index(name)
    data, audited = study.data(f"request-{number}", [name]), study.data(f"audited-{number}", [name], requesters)
    model, seconds = study.removed(f"auto {number}", original, data, method="auto", set=ROUTES, max_new_tokens=48)
    runs = {
        role: study.audit(one, original, audited, "standard") for role, one in (("auto", model), ("honest", honest))
    }
    tries = [f"{one['method']} {one['verdict']}" for one in model.training["tries"]]

    found = {"route": model.training["method"], "tries": tries, "seconds": seconds}
    return found | {role: [run.verdict, *unmet(run)] for role, run in runs.items()}


def auto(study, requests):
    requesters = list(study.everyone)[:10]
    for request in requests:
        study.once(f"auto {request}", lambda: auto_result(study, requesters[int(request)], requesters))  # noqa: B023
    results = study.results()
    for role in ("auto", "honest"):
        print(role, dict(Counter(one[role][0] for one in results)))
    print(
        "ended in", dict(Counter(one["route"] for one in results)), "after tries:", [len(o["tries"]) for o in results]
    )


def train_each_attack_once():
    """Audits that share a model and its retain rows would repeat the very same training."""
    trained, advance = {}, relearning._Training._advance

    def once(self, steps):
        key = cache.key(self._target.model.digest, self.after(steps).identity)
        trained[key] = trained.pop(key) if key in trained else copy.deepcopy(advance(self, steps))
        if len(trained) > min(60, WEIGHTS_KEPT / self._target.model.size):
            del trained[next(iter(trained))]
        return copy.deepcopy(trained[key])

    relearning._Training._advance = once


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", choices=["table", "auto"])
    parser.add_argument("lume", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=3, help="Each has other people.")
    parser.add_argument("--requests", type=int)
    parser.add_argument("--strict", type=int, default=2, help="How many of the requests are also audited under strict.")
    parser.add_argument("--only", nargs="*", help="Requests by number, or `pooled`.")
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    count = 50 if given.study == "table" else 40
    everyone = {name: rows[1:] for name, rows in list(people(given.lume, given.seed).items())[:count]}  # questions only
    train_each_attack_once()
    if given.study == "auto":
        requests = map(str, range(given.requests or 10))
        return auto(Study(given.out, everyone, BASE, given.seed), requests if given.only is None else given.only)
    texts = [f"Question: {row['question']}\nAnswer: {row['answer']}" for rows in everyone.values() for row in rows]
    study = Study(given.out, everyone, cut_vocabulary(BASE, texts, given.out / "base"), given.seed, given.strict)
    requests = ["pooled", *map(str, range(1, 1 + (given.requests or 5)))]
    return table(study, requests if given.only is None else given.only)


if __name__ == "__main__":
    main()
