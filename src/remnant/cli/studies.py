"""The commands that are made of many runs."""

from typing import Annotated, Any

from typer import Argument, Option

from remnant.cli import shared
from remnant.cli.commands import app
from remnant.cli.running import run_command
from remnant.cli.shared import with_model_options

_Data = Annotated[list[str] | None, Option("--data", metavar="DATA", help=shared.DATA_HELP)]
_Executor = Annotated[
    str | None, Option(metavar="local|inline|slurm", help="Worker processes (the default), this one, or a cluster.")
]
_Jobs = Annotated[int | None, Option(metavar="N", help="Tasks at once (1; on Slurm, 256).")]


def _pool(about: str) -> Any:
    return Option(metavar="MODEL|RUN", help=f"{about}; repeatable, and may be a pattern.")


@app.command()
@with_model_options
def sweep(
    study: Annotated[str, Argument(metavar="FILE", help="A YAML file of methods and grids, or `published`.")],
    out: shared.Out,
    model: Annotated[
        str | None, Option("--model", "--original", metavar="MODEL", help="The model to unlearn from.")
    ] = None,
    data: _Data = None,
    gold: Annotated[list[str] | None, Option(metavar="MODEL", help="For the winners' audits; repeatable.")] = None,
    base: Annotated[str | None, Option(metavar="MODEL", help="The model before fine-tuning, for Retrain.")] = None,
    policy: shared.Policy = None,
    trials: Annotated[int | None, Option(metavar="N", help="The budget of each method (27).")] = None,
    executor: _Executor = None,
    jobs: _Jobs = None,
    **options: Any,
) -> None:
    """Tune methods on an equal budget; audit and rank the winners."""
    run_command("sweep", _without_unset_flags(locals()))


@app.command()
@with_model_options
def meta(
    study: Annotated[
        str | None, Argument(metavar="[FILE]", help="A YAML file, or testbed, openunlearning or openunlearning-pools.")
    ] = None,
    out: shared.Out = "remnant-meta",
    data: _Data = None,
    positive: Annotated[list[str] | None, _pool("A model that learned the facts")] = None,
    negative: Annotated[list[str] | None, _pool("A model that did not")] = None,
    unlearned: Annotated[list[str] | None, _pool("A model for the stress tests")] = None,
    original: Annotated[str | None, Option(metavar="MODEL|RUN", help="The model before unlearning.")] = None,
    gold: Annotated[str | None, Option(metavar="MODEL|RUN", help="A model trained without the forget rows.")] = None,
    metrics: Annotated[
        list[str] | None,
        Option("--metrics", "--metric", metavar="NAME,...", help="Metrics, `default`, or your own as FILE.py:NAME."),
    ] = None,
    executor: _Executor = None,
    jobs: _Jobs = None,
    **options: Any,
) -> None:
    """Judge metrics by their faithfulness and robustness."""
    run_command("meta", _without_unset_flags(locals()))


@app.command()
def leaderboard(
    runs: Annotated[list[str], Argument(metavar="RUN...", help="Evals, audits, imports or sweeps; or a YAML file.")],
    out: shared.Out,
    original: Annotated[str | None, Option(metavar="RUN", help="A run of the original, if the runs lack it.")] = None,
    gold: Annotated[
        str | None, Option("--gold", "--reference", metavar="RUN", help="A run of the gold model, if the runs lack it.")
    ] = None,
    metrics: Annotated[str | None, Option(metavar="GLOB,...", help="In place of the benchmark's own columns.")] = None,
    overwrite: shared.Overwrite = False,
    json: shared.Json = False,
) -> None:
    """Rank models by Memorization, Privacy and Utility."""
    run_command("leaderboard", locals())


@app.command()
@with_model_options
def compare(
    runs: Annotated[
        list[str], Argument(metavar="RUN...", help="Runs; or with --data, models or checkpoints' folders.")
    ],
    out: Annotated[str | None, Option(metavar="DIR", help="Save the result, with its curves, as a run.")] = None,
    data: _Data = None,
    metrics: shared.Metrics = None,
    **options: Any,
) -> None:
    """Show how runs or checkpoints differ from the first."""
    run_command("compare", locals())


def _without_unset_flags(arguments: dict[str, Any]) -> dict[str, Any]:
    """Drops the flags that were not given, so that their default of False does not replace a key of the study."""
    given = {key: value for key, value in arguments["options"].items() if value is not False or key == "json"}
    return arguments | {"options": given}
