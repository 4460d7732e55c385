"""Records to checks, and checks to a verdict. It needs no model, so a stored run can be judged again.

To explain a verdict, read down this list. docs/statistics.md has the same rules in words.

    verdict.py   the audit's verdict, and each subject's
    decide.py    a subject's outcome, from their test and their traces
    ranks.py     the permutation test among look-alikes, which can FAIL a subject
    paired.py    the t-test, for what has no look-alikes
    traces.py    how much the original shows and how much is left, which can PASS a subject
    lineage.py   the other way to PASS, and the tracers
    evidence.py  the line-ups and texts that all of those see
    fairness.py  the look-alikes that are left out or allowed for
    checks.py    the table of checks
    results.py   each check's status
    utility.py   what the candidate must keep
    policy.py    the thresholds

The other files word the reasons and next steps, or hold checks that only some audits have.
"""
