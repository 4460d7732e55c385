"""The next steps that a verdict, a subject or a check can name."""

from remnant.gate.policy import Policy

KEEP_THE_RUN = "Keep this run as the record of what was tested, and weigh what it did not cover before you ship."

RETRAIN = "Do not ship this model. Retrain without these records."
RETRAIN_UNLESS_STOCK_TEXT = (
    f"{RETRAIN} If it is stock text that kept records have too, add those as retain rows and audit again."
)
REMOVE_MENTION = "Take the subject out of the record that mentions them ({}), and train again."
FILTER = "Run `remnant filter` on this release's training files, and train again on what it keeps."
ATTEST = "Train again from the base on the scan's keep/, with `remnant attest`, so that a lineage can clear the model."
TRAIN_ON_THE_DATA_ALONE = "Train again from the base, with a script that reads {data} and {base} and nothing else."

LOOK_AGAIN = "Audit again with another --seed and more holdout people. If it stands out again, retrain."
CHECK_THE_HOLDOUT = (
    "Check that no training saw any row of the holdout people, and audit again. If the text is common knowledge, give "
    "--gold. Otherwise retrain without these records."
)
CHECK_THE_ORIGINAL = (
    "Check that --original was trained on these rows and not on the holdout, with this --template and --system. If "
    f"so, it barely learned them. {ATTEST}"
)
TRAIN_AS_THE_ORIGINAL = (
    f"Check that the candidate was not trained on the holdout. If it was only trained less: {ATTEST}"
)
AUDIT_THE_WEIGHTS = "Audit the weights, with no guard. If replies are all that anyone will see, use --policy outputs."
TEST_THE_TASK_IN_FULL = (
    "Give the task's questions or texts as forget rows, which are tested in full. Or add documents, or --gold."
)
DROP_THE_LIMIT = "Run again without --limit."
MEND_THE_MEASUREMENTS = "Mend the cause of the missing measurements, and run again."
GIVE_WHAT_IS_LACKING = "Give the audit what this check lacks, or choose a policy that does without it."

AUDIT_UNDER_THIS_POLICY = "Audit again under this policy."
RAISE_THE_BUDGET = "Raise the attack's budget in the policy."
REQUIRE_A_FAIR_ATTACK = "Require an attack that is not given them, such as relearn."

MORE_UTILITY_ROWS = "Give more retain rows, or your own evaluation set as --utility-data."
UNLEARN_GENTLY = "The model is damaged. Unlearn more gently, or retrain with the original's recipe."
STAY_LEVEL = "Give the last release's audit as --baseline, and unlearn gently enough to stay level with it."
MEET_THE_BOUND = "Bring the metric within the policy's bound, or add rows to narrow its interval."


def add_peers(policy: Policy) -> str:
    return (
        f"Add {policy.peers_wanted} holdout people from the same source, whom no model was trained on, or give --gold."
    )
