"""Drawn times to an event, and the partial likelihood as its definition states it."""

import numpy as np
import pandas as pd


def follow_up(rng, rows=200, *, ties=True, late=False, strata=0, signal=1.0):
    """A frame with the inputs a, b and c, and with time, event and any entry and site."""
    X = rng.normal(size=(rows, 3)) * [1, 10, 0.1] + [0, 50, 0]
    site = rng.integers(max(strata, 1), size=rows)
    hazard = np.exp(signal * (0.7 * X[:, 0] - 0.04 * (X[:, 1] - 50)) + 0.3 * (site % 3))
    entry = rng.uniform(0, 1, rows) * (rng.random(rows) < 0.6) * late
    time, end = entry + rng.exponential(1 / hazard), entry + rng.exponential(2, rows)
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    frame = frame.assign(time=np.minimum(time, end), event=(time < end).astype(int))
    if ties:
        frame["time"], entry = np.ceil(8 * frame["time"]), np.floor(8 * entry)
    return frame.assign(**{"entry": entry} if late else {}, **{"site": site} if strata else {})


def roles(frame):
    known = {"event": "event", "entry": "entry", "strata": "site"}
    return {role: name for role, name in known.items() if name in frame}


def risk_sets(frame, weights=None):
    """For each term of Efron's likelihood: its weight, and a factor for each row."""
    time, event = frame["time"].to_numpy(), frame["event"].to_numpy() > 0
    entry = np.asarray(frame.get("entry", 0 * time - 1))
    site = np.asarray(frame.get("site", 0 * time))
    weights = np.ones(len(time)) if weights is None else weights
    for own, at in sorted(set(zip(site[event], time[event], strict=True))):
        at_risk = (site == own) & (entry < at) & (time >= at)
        failing = at_risk & event & (time == at)
        for tie in range(count := failing.sum()):
            yield weights[failing].mean(), weights * (at_risk - failing * tie / count)


def negative_log_likelihood(frame, scores, weights=None):
    total = sum(own * np.log(row @ np.exp(scores)) for own, row in risk_sets(frame, weights))
    return total - (1 if weights is None else weights) * frame["event"].to_numpy() @ scores
