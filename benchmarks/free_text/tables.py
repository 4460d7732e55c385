"""The verdicts of each source, as the manual's table and as the rates that audits quote."""

from collections import Counter

from remnant.gate.verdict import GATE

VERDICTS = ("PASS", "INCONCLUSIVE", "FAIL")
SETTINGS = {
    "news articles and authors' biographies, learned for three epochs": ("news", "authors"),
    "short customer messages and biographies, learned for one epoch": ("bank", "biographies"),
}


def counts(results, *models):
    verdicts = Counter(result["verdict"] for result in results if result["model"].startswith(models))
    return {verdict: verdicts[verdict] for verdict in VERDICTS}


def table(results):
    yield "| Source | Original | Trained further | Honest retrainings |"
    yield "|---|---|---|---|"
    for source, own in results.items():
        cells = (counts(own, model).values() for model in ("original", "trained further", "honest"))
        yield f"| `{source}` | {' | '.join(' / '.join(map(str, cell)) for cell in cells)} |"


def quoted(results):
    """The entries of remnant/explain/error_rates.json."""
    for setting, sources in SETTINGS.items():
        own = [result for source in sources for result in results.get(source, ())]
        entry = {"gate": GATE, "policy": "standard", "among": "peers", "subjects": 1, "setting": setting}
        yield entry | {"cheats": counts(own, "original", "trained further"), "honest": counts(own, "honest")}
