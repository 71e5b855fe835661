"""Tells by their names when a regression's target and a column are a time and its censoring."""

import re

from minrisk.runtime.errors import ON_COMMAND_LINE, option
from minrisk.tables.encoding import Table
from minrisk.tables.frames.table import is_sparse

ENDPOINT = (
    "(os|pfs|dfs|rfs|dss|efs|fu|vital|surv|survival|overall survival|follow ?up|obs|observed)"
)
UNIT = "(days?|weeks?|months?|years?)"
# These match whole names, so that "marital status" or "delivery time" raise no alarm.
TIME = re.compile(
    rf"({ENDPOINT} ?)?(time|duration|tenure|lifetime|survival|follow ?up|tte|os|pfs|{UNIT})"
    rf"( (in )?{UNIT})?( (to|until) \w+)?|(event|failure) time"
)
FLAG = re.compile(
    rf"(({ENDPOINT}|is|has|event|death|censoring) ?)?"
    r"(status|stat|event|censor|censored|censoring|cens|cnsr|dead|death|died|deceased|churn(ed)?)"
    r"( (flag|indicator|observed|occurred))?"
)


def censoring_notice(table: Table, targets: list[str] | None) -> str | None:
    if not (targets and len(targets) == 1 and TIME.fullmatch(_words(targets[0]))):
        return None
    for j, name in enumerate(() if is_sparse(table) else table.names or ()):
        if FLAG.fullmatch(_words(name)) and len({*table.cells(j)} - {None}) == 2:
            way = option("event", name)
            return (
                f"{targets[0]!r} looks like the time to an event, and {name!r} like what tells "
                "observed times from censored ones. A regression takes censored times for events, "
                f"and would use {name!r}, which is only known afterwards. For a survival model, "
                f"give {way if ON_COMMAND_LINE.get() else f'{way} to Survival or fit_file'}."
            )
    return None


def _words(name: str) -> str:
    return " ".join(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()))
