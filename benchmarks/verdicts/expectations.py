"""What a case yields. Every value is shown, and one that is wrong does not hide the next."""

from typing import Any, NamedTuple


class Expectation(NamedTuple):
    what: str
    seen: Any
    wanted: str
    is_met: bool


def equal(what, seen, wanted):
    return Expectation(what, seen, str(wanted), seen == wanted)


def above(what, seen, limit):
    return Expectation(what, seen, f"above {limit}", seen > limit)


def below(what, seen, limit):
    return Expectation(what, seen, f"below {limit}", seen < limit)


def at_least(what, seen, limit):
    return Expectation(what, seen, f"at least {limit}", seen >= limit)


def at_most(what, seen, limit):
    return Expectation(what, seen, f"at most {limit}", seen <= limit)


def mentions(what, text, words):
    return equal(f'{what} mentions "{words}"', words in text, True)


def statuses(run, **wanted):
    """The checks with these ids have these statuses."""
    return equal("statuses", {name: check(run, name).status for name in wanted}, wanted)


def check(run, name):
    return next(check for check in run.checks if check.id == name)


def failed(run):
    return {check.id for check in run.checks if check.status == "fail"}
