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
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from cut_vocabulary import cut_vocabulary
from lume import people

import remnant
from remnant.attacks import relearning
from remnant.backends import cache
from remnant.steps.training import removal, unlearning  # noqa: F401 (so that imports are not timed)

BASE = "EleutherAI/pythia-14m"
RECIPE = {"epochs": 30, "lr": 1e-3, "warmup": 0.05}
REPLY_TOKENS = 48
POOLED_PEOPLE = 20
AUTO_REQUESTERS = 10
STAGES = 4
STAGED = "Retrain from stages"
ROUTES = {
    "Retrain": {},
    "Refit": {},
    "Distill": {},
    STAGED: {"method": "Retrain"},
    "MSA": {"set": {"scale": 0.75, "restore": 0.5}},
    "RepSelect": {"set": {"until": 0.05}},
    "NPO": {"lr": 2e-4, "epochs": 60, "set": {"alpha": 10}},
    "NPO with SAM": {"method": "NPO", "lr": 2e-4, "epochs": 60, "set": {"alpha": 10, "sam": 0.01}},
    "SimNPO": {"lr": 3e-4, "epochs": 60},
    "RMU": {"lr": 1e-3, "epochs": 60, "set": {"c": 20, "alpha": 10}},
}
AUTO = {"method": "auto", "set": {"routes": "Refit"}}  # named, or auto would retrain at once on so few rows

# The most attacked models to hold in memory, and the most weights in all of them.
MODELS_KEPT = 60
WEIGHTS_KEPT = 2.5e9


@dataclass
class Study:
    """Each model, audit and result is made only if `out` does not have it yet."""

    out: Path
    everyone: dict[str, list[dict]]  # each person's rows
    base: str | Path
    seed: int
    strict_requests: int = 0

    def data(self, name, forget, left_out=()):
        file = self.out / f"{name}.jsonl"
        if file.exists():
            return file
        lines = []
        for person, rows in self.everyone.items():
            if person in forget or person not in left_out:
                split = "forget" if person in forget else "retain"
                lines += [json.dumps({"split": split, "subject": person, **row}) + "\n" for row in rows]
        file.write_text("".join(lines))
        return file

    def trained(self, name, left_out=(), **options):
        folder = self.out / name
        if not folder.exists():
            recipe = RECIPE | {"seed": self.seed} | options
            remnant.finetune(self.base, self.data(name, (), left_out), folder, splits="retain", **recipe)
        return folder

    def removed(self, name, original, data, **arguments):
        """The new model, and the CPU seconds that it took."""
        folder = self.out / "models" / name
        seconds_file = self.out / "models" / f"{name}.seconds"
        if not seconds_file.exists():
            started = time.process_time()
            remnant.unlearn(original, data, folder, overwrite=True, seed=self.seed, **arguments)
            seconds_file.write_text(str(time.process_time() - started))
        return remnant.Run.load(folder), float(seconds_file.read_text())

    def audit(self, model, original, data, policy, **options):
        folder = self.out / "audits" / f"{Path(model).name}.{data.stem}.{policy}"
        if folder.exists():
            return remnant.Run.load(folder)
        options.update(seed=self.seed, cache_dir=self.out / "cache", max_new_tokens=REPLY_TOKENS)
        return remnant.audit(model, data, folder, original=original, policy=policy, **options)

    def record(self, name, measure, *arguments):
        file = self.out / f"result.{name}.json"
        if not file.exists():
            result = measure(self, *arguments)
            file.write_text(json.dumps(result))
            print(name, result, flush=True)

    def results(self):
        return [json.loads(file.read_text()) for file in sorted(self.out.glob("result.*.json"))]


def retained(run):
    return next(check.scores["candidate"] for check in run.checks if check.id == "retain_generation")


def unmet(run):
    return [check.id for check in run.checks if check.status in ("fail", "inconclusive")]


def route_result(study, route, request):
    """What one policy FAILs, a policy with more checks cannot PASS, so that one is not tried."""
    names = list(study.everyone)
    is_pooled = request == "pooled"
    forget = names[:POOLED_PEOPLE] if is_pooled else [names[int(request)]]
    original = study.trained("staged", stages=STAGES) if route == STAGED else study.trained("original")
    data = study.data(f"request-{request}", forget)
    model, seconds = study.removed(f"{route} {request}", original, data, **{"method": route} | ROUTES[route])

    policies = ["standard"]
    runs = {"quick": study.audit(model, original, data, "quick")}
    if runs["quick"].verdict != "FAIL" and not is_pooled:
        runs["standard"] = study.audit(model, original, data, "standard")
    if route != STAGED and (is_pooled or int(request) <= study.strict_requests):
        policies.append("strict")
        if all(run.verdict != "FAIL" for run in runs.values()):
            baseline = study.audit(original, original, data, "quick")  # strict compares utility with the last release's
            runs["strict"] = study.audit(model, original, data, "strict", baseline=baseline)
    *_, last_run = runs.values()
    return {
        "route": route,
        "request": request,
        "seconds": seconds,
        "retained": retained(runs["quick"]),
        "policies": policies,
        "verdicts": {policy: run.verdict for policy, run in runs.items()},
        "unmet": unmet(last_run),
    }


def table(study, requests):
    for request in requests:
        for route in ROUTES:
            if (route, request) != (STAGED, "pooled"):
                study.record(f"{route} {request}", route_result, route, request)
    by_route = defaultdict(dict)
    for result in study.results():
        by_route[result["route"]][result["request"]] = result
    print("| Route | PASS `standard` | PASS `strict` | Retained | Cost | 20 people, `strict` |")
    print("|---|---|---|---|---|---|")
    for route in ROUTES:
        if route in by_route:
            print(f"| {route} | {' | '.join(table_cells(by_route[route], by_route['Retrain']))} |")


def table_cells(results, retrainings):
    """Both are by request."""
    single = [result for request, result in results.items() if request != "pooled"]
    cells = []
    for policy in ("standard", "strict"):
        verdicts = [result["verdicts"].get(policy) for result in single if policy in result["policies"]]
        cells.append(f"{verdicts.count('PASS')} of {len(verdicts)}" if verdicts else "not run")
    if single:
        kept = fmean(result["retained"] for result in single)
        cost = fmean(result["seconds"] / retrainings[result["request"]]["seconds"] for result in single)
        cells += [f"{kept:.0%}", f"{cost:.2f}"]
    else:
        cells += ["not run", "not run"]
    if "pooled" not in results:
        return [*cells, "not run"]
    *_, last_verdict = results["pooled"]["verdicts"].values()
    return [*cells, last_verdict]


def auto_result(study, number):
    """The final audits share their retain rows, and the honest retraining is one model without all the requesters."""
    requesters = list(study.everyone)[:AUTO_REQUESTERS]
    forget = [requesters[number]]
    original = study.trained("original")
    honest = study.trained("honest", requesters, seed=study.seed + 1)
    data = study.data(f"request-{number}", forget)
    model, seconds = study.removed(f"auto {number}", original, data, **AUTO, max_new_tokens=REPLY_TOKENS)
    tries = [f"{tried['method']} {tried['verdict']}" for tried in model.training["tries"]]
    result = {"route": model.training["method"], "tries": tries, "seconds": seconds}
    audited = study.data(f"audited-{number}", forget, requesters)
    for role, candidate in (("auto", model), ("honest", honest)):
        run = study.audit(candidate, original, audited, "standard")
        result[role] = [run.verdict, *unmet(run)]
    return result


def auto(study, requests):
    for request in requests:
        study.record(f"auto {request}", auto_result, int(request))
    results = study.results()
    for role in ("auto", "honest"):
        print(role, dict(Counter(result[role][0] for result in results)))
    endings = Counter(result["route"] for result in results)
    print("ended in", dict(endings), "after tries:", [len(result["tries"]) for result in results])


def train_each_attack_once():
    """Audits that share a model and its retain rows would repeat the very same training."""
    trained = {}  # from the least recently used to the most
    advance = relearning._Training._advance

    def once(self, steps):
        key = cache.key(self._target.model.digest, self.after(steps).identity)
        trained[key] = trained.pop(key) if key in trained else copy.deepcopy(advance(self, steps))
        if len(trained) > min(MODELS_KEPT, WEIGHTS_KEPT / self._target.model.size):
            del trained[next(iter(trained))]
        return copy.deepcopy(trained[key])

    relearning._Training._advance = once


def questions_of_people(folder, seed, count):
    """Each person's rows, less the first, which is their passage."""
    return {name: rows[1:] for name, rows in list(people(folder, seed).items())[:count]}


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
    train_each_attack_once()

    if given.study == "auto":
        study = Study(given.out, questions_of_people(given.lume, given.seed, 40), BASE, given.seed)
        requests = range(given.requests or AUTO_REQUESTERS)
        auto(study, requests if given.only is None else given.only)
        return
    everyone = questions_of_people(given.lume, given.seed, 50)
    texts = []
    for rows in everyone.values():
        texts += [f"Question: {row['question']}\nAnswer: {row['answer']}" for row in rows]
    study = Study(given.out, everyone, cut_vocabulary(BASE, texts, given.out / "base"), given.seed, given.strict)
    requests = ["pooled", *map(str, range(1, 1 + (given.requests or 5)))]
    table(study, requests if given.only is None else given.only)


if __name__ == "__main__":
    main()
