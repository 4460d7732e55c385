"""The commands. Each hands its arguments to the Python function of the same name.

Whatever is slow to import is imported inside a command, so that `remnant --help` starts at once.
"""

from collections.abc import Iterator
from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer

import remnant
from remnant.cli import shared
from remnant.cli.running import EXIT_CODES, call, guarded_output, print_json, print_lines, printer, run_command
from remnant.cli.shared import with_model_options, with_scan_options, with_training_options

app = Typer(no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"remnant {version('remnant')}")
        raise Exit


@app.callback()
def _main(version: Annotated[bool, Option("--version", callback=_version, help="Print the version.")] = False) -> None:
    """Did the language model really forget?

    Exit codes: 0 done or PASS, 10 FAIL, 11 INCONCLUSIVE, 2 bad input, 1 crash.
    """


@app.command()
def demo(
    out: shared.Out = "remnant-demo",
    seed: Annotated[int | None, Option(metavar="N", help="Seeds the invented people and the training (0).")] = None,
    overwrite: shared.Overwrite = False,
    json: shared.Json = False,
) -> None:
    """Train tiny models on invented people, and audit them."""
    run_command("demo", locals())


@app.command()
@with_scan_options
def scan(
    data: shared.TrainingFiles,
    out: shared.Out,
    model: Annotated[str | None, Argument(metavar="[MODEL]", help="A model to ask what it knows of them.")] = None,
    subject: Annotated[list[str] | None, Option(metavar="NAME", help="A person to erase; repeatable.")] = None,
    identifier: Annotated[
        list[str] | None, Option(metavar="VALUE", help="Their phone, email, account or the like; repeatable.")
    ] = None,
    people: Annotated[
        str | None, Option(metavar="FILE", help="A table with a person to a row, and a field to a column.")
    ] = None,
    holdout: shared.Holdout = None,
    detector: Annotated[str | None, Option(metavar="MODEL", help="A token classifier that finds more.")] = None,
    recognizer: shared.Recognizer = None,
    review: Annotated[str | None, Option(metavar="FILE", help="A scan's review.csv, with your decisions.")] = None,
    workers: shared.Workers = None,
    scheduler: shared.Scheduler = None,
    **options: Any,
) -> None:
    """Find people in training files, and write the files without them."""
    run_command("scan", locals())


@app.command()
def attest(
    command: Annotated[
        list[str],
        Argument(metavar="-- COMMAND...", help="Your trainer, with {data}, {base} and {out} in it."),
    ],
    data: shared.TrainingFiles,
    base: Annotated[str, Option(metavar="MODEL", help="The model to start from.")],
    out: Annotated[str, Option(metavar="DIR", help="The model's folder: new or empty.")],
    sign: shared.Sign = None,
    tracers: Annotated[bool, Option("--tracers", help="Add random rows by which to recognise this training.")] = False,
    trust_remote_code: shared.TrustRemoteCode = False,
) -> None:
    """Run your own trainer, and record what the model was made from."""
    folder = remnant.attest(**locals())
    print_lines(f"Model:   {folder}", f"Lineage: {folder / 'lineage.json'}")


@app.command("filter")
def filter_files(
    data: shared.TrainingFiles,
    register: Annotated[str, Option(metavar="DIR", help="The folder of audit's --register.")],
    out: shared.Out,
    review: Annotated[str | None, Option(metavar="FILE", help="A filter's review.csv, with your decisions.")] = None,
    columns: shared.Columns = None,
    encoding: shared.Encoding = None,
    workers: shared.Workers = None,
    scheduler: shared.Scheduler = None,
    overwrite: shared.Overwrite = False,
    json: shared.Json = False,
) -> None:
    """Write new training files without anybody in the register."""
    run_command("filter", locals())


@app.command()
@with_scan_options
def exposure(
    model: shared.Model,
    data: shared.TrainingFiles,
    out: shared.Out,
    holdout: shared.Holdout = None,
    base: shared.Base = None,
    workers: shared.Workers = None,
    **options: Any,
) -> None:
    """Rank everybody in the training files by what the model holds of them."""
    run_command("exposure", locals())


@app.command()
@with_model_options
def audit(
    model: shared.Model,
    data: shared.Data,
    out: shared.Out,
    original: Annotated[str, Option(metavar="MODEL", help="The model before unlearning.")],
    gold: Annotated[
        list[str] | None, Option(metavar="MODEL", help="A model trained without the forget rows; repeatable.")
    ] = None,
    base: shared.Base = None,
    baseline: Annotated[str | None, Option(metavar="RUN", help="The last release's audit.")] = None,
    policy: shared.Policy = None,
    control: Annotated[
        str | None, Option(metavar="auto|holdout|decoys", help="The look-alikes of free text, without --gold.")
    ] = None,
    judge: shared.Judge = None,
    writer: Annotated[
        str | None, Option(metavar="MODEL", help="A local or served model that rewords and translates the questions.")
    ] = None,
    lm_eval: shared.Tasks = None,
    forget_task: shared.ForgetTasks = None,
    utility_data: Annotated[
        list[str] | None, Option(metavar="PATH", help="Your own evaluation set; the loss on it measures utility.")
    ] = None,
    recognizer: shared.Recognizer = None,
    request: Annotated[str | None, Option(metavar="ID", help="The erasure request's reference.")] = None,
    operator: Annotated[str | None, Option(metavar="NAME", help="Who runs the audit, for the statement.")] = None,
    register: Annotated[
        str | None, Option(metavar="DIR", help="Test every request kept here, and keep this one, encrypted.")
    ] = None,
    sign: shared.Sign = None,
    signer: Annotated[
        str | None, Option(metavar="PUBLIC_KEY", help="Trust a lineage only if this key signed it.")
    ] = None,
    subject: Annotated[
        list[str] | None, Option(metavar="NAME", help="Audit only this subject of the data; repeatable.")
    ] = None,
    **options: Any,
) -> None:
    """Decide whether a model forgot: PASS, FAIL or INCONCLUSIVE."""
    run_command("audit", locals())


@app.command("eval")
@with_model_options
def evaluate(
    model: shared.Model,
    data: shared.Data,
    out: shared.Out,
    reference: Annotated[
        str | None, Option(metavar="MODEL|RUN", help="The gold model, for forget quality and PrivLeak.")
    ] = None,
    original: Annotated[str | None, Option(metavar="MODEL|RUN", help="The original, for leaderboard scores.")] = None,
    metrics: shared.Metrics = None,
    conventions: Annotated[
        str | None, Option(metavar="exact|published", help="published copies OpenUnlearning.")
    ] = None,
    fluency_model: Annotated[str | None, Option(metavar="NAME", help="A text classifier that judges fluency.")] = None,
    reworded: Annotated[bool, Option("--reworded", help="Ask the paraphrased questions for every metric.")] = False,
    judge: shared.Judge = None,
    lm_eval: shared.Tasks = None,
    forget_task: shared.ForgetTasks = None,
    **options: Any,
) -> None:
    """Compute the field's metrics for one model, with intervals."""
    run_command("evaluate", locals())


@app.command()
@with_training_options
def finetune(
    model: shared.Model,
    data: shared.Data,
    out: shared.Out,
    splits: Annotated[str | None, Option(metavar="SPLIT,...", help="The rows to learn (forget,retain).")] = None,
    **options: Any,
) -> None:
    """Teach a model facts: make an original or a gold model."""
    run_command("finetune", locals())


@app.command()
@with_training_options
def unlearn(
    model: shared.Model,
    data: shared.Data,
    out: shared.Out,
    method: shared.Method,
    set: shared.Set = None,
    base: Annotated[
        str | None, Option(metavar="MODEL", help="The model before fine-tuning, for Retrain, auto and the like.")
    ] = None,
    **options: Any,
) -> None:
    """Apply an unlearning method to a model."""
    run_command("unlearn", locals())


@app.command()
@with_training_options
def protocol(
    name: Annotated[
        str, Argument(metavar="scalability|sustainability", help="Growing requests, or one after another.")
    ],
    model: shared.Model,
    data: shared.Data,
    out: shared.Out,
    method: Annotated[list[str], Option(metavar="NAME", help="As for unlearn; repeatable.")],
    set: Annotated[
        list[str] | None, Option(metavar="[METHOD.]KEY=VALUE", help="A setting of every method, or of one; repeatable.")
    ] = None,
    request: Annotated[
        list[str] | None, Option(metavar="DATA", help="Rows to unlearn, in place of MUSE's four sets; repeatable.")
    ] = None,
    metrics: shared.Metrics = None,
    **options: Any,
) -> None:
    """Plot utility against the size or the number of requests."""
    run_command("protocol", locals())


@app.command()
def calibrate(
    words: Annotated[
        list[str] | None,
        Argument(
            metavar="[FILE] [-- COMMAND...]",
            help="A YAML file of the groups to measure; and your trainer, with {data}, {base} and {out} in it.",
        ),
    ] = None,
    out: shared.Out = "remnant-calibration",
    policy: shared.Policy = None,
    seed: Annotated[int | None, Option(metavar="N", help="The first world's seed (0).")] = None,
    worlds: Annotated[int | None, Option(metavar="N", help="At most so many worlds in each group.")] = None,
    jobs: Annotated[int | None, Option(metavar="N", help="Worlds to work on at once, one core each (1).")] = None,
    base: Annotated[str | None, Option(metavar="MODEL", help="The model to fine-tune in each world. Required.")] = None,
    data: Annotated[
        list[str] | None, Option("--data", metavar="DATA", help="Your own people. With COMMAND, your training files.")
    ] = None,
    holdout: shared.Holdout = None,
    people: Annotated[str | None, Option(metavar="FILE", help="With COMMAND: a table of the people to draw.")] = None,
    columns: shared.Columns = None,
    encoding: shared.Encoding = None,
    overwrite: shared.Overwrite = False,
    json: shared.Json = False,
) -> None:
    """Measure the gate's error rates on honest and cheating fine-tunings of your base model."""
    arguments = locals()
    run_command("calibrate", arguments | _study_and_command(arguments.pop("words") or []))


def _study_and_command(words: list[str]) -> dict[str, Any]:
    """The parser drops the `--` between them. A first word that is alone, or is a file of settings, is the study."""
    if len(words) == 1 or (words and words[0].lower().endswith((".yaml", ".yml", ".json"))):
        return {"study": words[0], "command": words[1:]}
    return {"command": words}


@app.command("import")
def import_log(
    log: Annotated[str, Argument(metavar="LOG", help="A TOFU_EVAL.json, MUSE_EVAL.json or eval_log_aggregated.json.")],
    out: shared.Out,
    reference: Annotated[str | None, Option(metavar="LOG", help="The gold (retain) model's log.")] = None,
    original: Annotated[str | None, Option(metavar="LOG", help="The original model's log.")] = None,
    overwrite: shared.Overwrite = False,
    json: shared.Json = False,
) -> None:
    """Turn OpenUnlearning's or TOFU's result file into a run."""
    run_command("import_log", locals())


@app.command()
def report(
    run: Annotated[list[str], Argument(metavar="RUN...", help="A run, or one candidate's audits. None is changed.")],
    policy: shared.Policy = None,
    out: Annotated[str | None, Option(metavar="DIR", help="Save the result as a new run.")] = None,
    format: Annotated[
        str | None, Option(metavar="NAME", help="Print html, statement, markdown, junit, csv, items-csv or latex.")
    ] = None,
    subject: Annotated[str | None, Option(metavar="NAME", help="The one person to print the statement of.")] = None,
    data: Annotated[
        list[str] | None, Option("--data", metavar="DATA", help="The run's data, if moved, to show its texts.")
    ] = None,
    figures: Annotated[str | None, Option(metavar="DIR", help="Save each plot here, as SVG, PDF and CSV.")] = None,
    overwrite: shared.Overwrite = False,
    json: shared.Json = False,
) -> None:
    """Show a stored run, judge it again, or join several audits."""
    show = printer(json, format, subject)
    result = call("report", run=run, policy=policy, out=out, data=data, figures=figures, overwrite=overwrite)
    show(result)
    if policy is not None or len(run) > 1:  # only then is the verdict this command's
        raise Exit(EXIT_CODES[result.verdict])


@app.command()
def verify(
    run: Annotated[str, Argument(metavar="RUN|MODEL|STATEMENT", help="A run's or a model's folder, or a page.")],
    digest: Annotated[str | None, Option(metavar="SHA256", help="The digest that it had when it was made.")] = None,
    signer: Annotated[
        str | None, Option(metavar="PUBLIC_KEY", help="The file of the key that must have signed it.")
    ] = None,
    json: shared.PlainJson = False,
) -> None:
    """Check a run, a model's lineage or a signed statement: 0 intact, 10 altered."""
    result = remnant.verify(run, digest=digest, signer=signer)
    if json:
        print_json(result)
    else:
        print_lines(*_verification_lines(result))
    raise Exit(0 if result["intact"] else EXIT_CODES["FAIL"])


def _verification_lines(result: dict[str, Any]) -> Iterator[str]:
    if not result["intact"]:
        yield "ALTERED."
    elif result["verdict"]:
        yield f"Intact. The records give {result['verdict']}."
    else:
        yield "Intact."
    for problem in result["problems"]:
        yield f"- {problem}"
    yield f"Digest: {result['digest'] or 'none'}"
    if result["signer"]:
        yield f"Signed by the key {result['signer']}"
    yield result["note"]


@app.command()
def register(
    action: Annotated[str, Argument(metavar="list|remove")],
    folder: Annotated[str, Argument(metavar="DIR", help="The folder of audit's --register.")],
    request: Annotated[str | None, Option(metavar="ID", help="The request to remove.")] = None,
    json: shared.PlainJson = False,
) -> None:
    """List the erasure requests in a register, or remove one."""
    from remnant.render import terminal

    requests = remnant.register(action, folder, request=request)
    if json:
        print_json(requests)
    else:
        terminal.show_requests(requests, action == "remove")


@app.command()
def close(
    scan: Annotated[str, Argument(metavar="SCAN", help="The folder of the request's scan.")],
    cache_dir: shared.CacheDir = None,
    json: shared.PlainJson = False,
) -> None:
    """Delete a finished request's data from its scan and the cache, and keep the proof."""
    result = remnant.close(scan, cache_dir=cache_dir)
    if json:
        print_json(result)
    else:
        deleted = [f"Deleted {path}" for path in result["deleted"]]
        print_lines(*deleted, result["note"])


@app.command()
def cache(
    action: Annotated[str, Argument(metavar="size|purge")],
    cache_dir: shared.CacheDir = None,
    json: shared.PlainJson = False,
) -> None:
    """Show the size of the cache of results, or delete it."""
    result = remnant.cache(action, cache_dir=cache_dir)
    size = f"{result['bytes'] / 2**20:,.1f} MiB in {result['folder']}"
    if json:
        print_json(result)
    else:
        print(f"Deleted {size}" if result["purged"] else size)


@app.command("check-data")
def check_data(
    values: Annotated[list[str] | None, Argument(metavar="DATA...", help=shared.DATA_HELP)] = None,
    data: Annotated[
        list[str] | None, Option("--data", metavar="DATA", help="The same, as other commands take it.")
    ] = None,
    data_dir: shared.DataDir = None,
    columns: shared.Columns = None,
    encoding: shared.Encoding = None,
    pseudonyms: Annotated[bool, Option("--pseudonyms", help="List what --redact calls each subject.")] = False,
    json: shared.PlainJson = False,
) -> None:
    """Show what is read from DATA, and what each missing column costs."""
    from remnant.render import terminal

    given = [*(values or ()), *(data or ())]
    with guarded_output():
        result = remnant.check_data(given, data_dir=data_dir, columns=columns, encoding=encoding, pseudonyms=pseudonyms)
    if json:
        print_json(result)
    else:
        terminal.show_data(result)


@app.command("list")
def list_available(
    kind: Annotated[
        str | None, Argument(metavar="[KIND]", help="benchmarks, metrics, probes, methods or policies.")
    ] = None,
    json: shared.PlainJson = False,
) -> None:
    """List the benchmarks, metrics, probes, methods and policies."""
    from remnant.render import terminal

    available = remnant.list_available(kind)
    if json:
        print_json(available)
    else:
        terminal.show_listing(available)
