"""`attest`: the user's own trainer, run on a private copy of the data, and the lineage of the model that it leaves."""

from collections.abc import Sequence
from pathlib import Path

from remnant.facts.files.sources import DataArgument, values_of
from remnant.lineage import command as commands
from remnant.lineage import envelope
from remnant.lineage.copies import Copy
from remnant.lineage.workplace import Workplace
from remnant.records.notes import Notes
from remnant.runs.signature import private_key
from remnant.steps.attesting import Tracing, Training, locate_base, require_apart
from remnant.steps.options import PathLike


def attest(
    data: DataArgument,
    base: PathLike,
    out: PathLike,
    command: Sequence[PathLike],
    *,
    sign: PathLike | None = None,
    tracers: bool = False,
    trust_remote_code: bool = False,
) -> Path:
    """Runs your own trainer, and records which files and which base the model was made from.

    Args:
        data: The training file or folder, such as a scan's `keep/`.
        base: The model to start from: a folder or a Hub id.
        out: The model's folder, new or empty. It gets `lineage.json` beside the weights.
        command: The trainer's words, in which `{data}`, `{base}` and `{out}` are replaced. No shell runs it.
        sign: The file of an Ed25519 private key to sign the lineage with.
        tracers: Whether to add rows of random words, by which an audit can recognise this training.
        trust_remote_code: Whether the base's own code may run, to score the tracers.

    Returns: The model's folder. If the command fails or leaves no model, it raises `InputError`.
    """
    words = commands.checked(command)
    key = None if sign is None else private_key(sign)
    folder = Path(out).expanduser().resolve()
    workplace = Workplace(folder)
    notes = Notes()
    copy = Copy(values_of(data), notes)
    require_apart(folder, values_of(data))
    base_model = locate_base(base)
    tracing = Tracing(base_model, trust_remote_code) if tracers else None

    with workplace.held():
        copy.make(workplace.scratch)
        training = Training(words, copy, base_model, folder)
        training.warn(notes)
        nonce = workplace.begin(training.identity(tracers))
        if tracing:
            tracing.plant(copy, nonce, notes)
        model = training.run(workplace.scratch)
        scored_tracers = tracing.scored(nonce) if tracing else None
        envelope.write(folder, training.step(model, scored_tracers), key)
    return folder
