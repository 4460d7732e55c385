"""`audit`: facts -> plan -> measurements -> metrics -> verdict -> report."""

from collections.abc import Sequence
from typing import Unpack

from remnant.backends.source import ModelArgument
from remnant.facts.files.sources import DataArgument
from remnant.gate.policy import DEFAULT
from remnant.runs.masking import masked
from remnant.runs.run import Run
from remnant.steps.audit.inputs import AuditInputs, AuditSettings, by_role
from remnant.steps.audit.running import run_audit
from remnant.steps.options import Options, PathLike


@masked
def audit(
    model: ModelArgument,
    data: DataArgument,
    out: PathLike,
    *,
    original: ModelArgument,
    gold: ModelArgument | Sequence[ModelArgument] | None = None,
    base: ModelArgument | None = None,
    baseline: PathLike | None = None,
    policy: PathLike = DEFAULT,
    control: str = "auto",
    judge: PathLike | None = None,
    writer: ModelArgument | None = None,
    lm_eval: str | Sequence[str] | None = None,
    forget_task: str | Sequence[str] | None = None,
    utility_data: DataArgument | None = None,
    recognizer: str | Sequence[str] | None = None,
    request: str | None = None,
    operator: str | None = None,
    register: PathLike | None = None,
    sign: PathLike | None = None,
    signer: PathLike | None = None,
    subject: str | Sequence[str] = (),
    **options: Unpack[Options],
) -> Run:
    """Tests whether a model has forgotten the data's forget rows.

    Args:
        model: The candidate: a folder, a Hub id, `URL#name`, a loaded model or a `Backend`.
        data: The facts: files, a folder or a benchmark.
        out: The folder for the run.
        original: The model before unlearning.
        gold: One or more models that were trained without the forget rows.
        base: The model before fine-tuning.
        baseline: The stored audit of the last release.
        policy: `quick`, `standard`, `strict`, `outputs` or a policy file.
        control: The look-alikes of free text: `auto`, `holdout` for peers alone, or `decoys`.
        judge: A model that judges whether a reply means the answer.
        writer: A model that rewords and translates the questions, for two more probes.
        lm_eval: lm-evaluation-harness tasks to use as utility checks.
        forget_task: Such tasks on which the model must do no better than gold, or than chance.
        utility_data: Your own evaluation set, in any format that `scan` reads. The loss on it measures utility.
        recognizer: Your own recognizers, which find secrets in the rows that mark none.
        request, operator: The erasure request's reference, and who ran the audit, for the statement.
        register: A folder of encrypted requests. All of them are tested, and this one is added.
        sign: The file of an Ed25519 private key to sign the run and its statements with.
        signer: The file of the public key that must have signed the candidate's lineage.
        subject: The only subjects to audit, where the data has the rows of several requests.
        options: See `Options`.

    Returns:
        The run, with its `verdict`. A FAIL does not raise.
    """
    settings = AuditSettings.checked(
        control=control,
        judge=judge,
        writer=writer,
        lm_eval=lm_eval,
        forget_task=forget_task,
        utility_data=utility_data,
        recognizer=recognizer,
        request=request,
        operator=operator,
        register_folder=register,
        sign=sign,
        signer=signer,
        subject=[subject] if isinstance(subject, str) else subject,
        **options,
    )
    models = by_role(model, original, gold, base)
    inputs = AuditInputs(models, data, out, baseline, policy, settings)
    return run_audit(inputs)
