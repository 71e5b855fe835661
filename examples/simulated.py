"""Simulated tables, which stand in for the public ones that four of the examples take.

No number here is a measurement. docs/examples.md says where the real tables are.
"""

import numpy as np
import polars as pl


def electricity(seed=0):
    """A year of days. Heating and cooling raise the demand, and days off lower it."""
    rng, day = np.random.default_rng(seed), np.arange(365)
    dates = np.datetime64("2014-01-01") + day
    temperature = 22 + 7 * np.cos(2 * np.pi * day / 365) + rng.normal(0, 4, 365)
    works = 1 * np.is_busday(dates)
    demand = 180 + 0.3 * (temperature - 22) ** 2 + 35 * works + rng.normal(0, 6, 365)
    return pl.DataFrame(
        {"Date": dates, "Demand": demand, "WorkDay": works, "Temperature": temperature}
    )


def spam(seed=0):
    """1,000 e-mails of random words. Only six of those are commoner or rarer in spam."""
    rng = np.random.default_rng(seed)
    ratios = {"free": 9, "money": 8, "offer": 7, "meeting": 0.1, "project": 0.12, "thanks": 0.14}
    others = "a about and at be call can for from have hello here in is it new next now of on our"
    others += " please see send soon that the this time to today we week will with you your"
    ratios |= dict.fromkeys(others.split(), 1)
    is_spam, mails = rng.random(1000) < 0.4, []
    for power in np.where(is_spam, 0.5, -0.5):
        odds = np.array(list(ratios.values())) ** power
        mails.append(" ".join(rng.choice(list(ratios), rng.integers(8, 20), p=odds / odds.sum())))
    return pl.DataFrame({"mail": mails, "type": np.where(is_spam, "spam", "nonspam")})


def vowels(seed=0):
    """40 speakers say six vowels three times. Each one's voice scales both formants, in Hz."""
    rng = np.random.default_rng(seed)
    formants = {
        "heed": (300, 2600),
        "head": (550, 2150),
        "had": (800, 1950),
        "hod": (800, 1200),
        "hawed": (580, 880),
        "who'd": (340, 950),
    }
    rows = [
        (speaker, *(voice * rng.lognormal(np.log(centre), 0.07)), vowel)
        for speaker, voice in enumerate(rng.lognormal(0, 0.1, 40))
        for vowel, centre in 3 * list(formants.items())
    ]
    return pl.DataFrame(rows, ["speaker", "f1", "f2", "vowel"], orient="row")


def dna(seed=0):
    """900 random strings of 60 letters. Most junctions have their letters near the middle."""
    rng = np.random.default_rng(seed)
    letters, junction = rng.choice(list("ACGT"), (900, 60)), rng.choice(["ei", "ie", "n"], 900)
    for kind, first, motif in (("ei", 31, "GTAAG"), ("ie", 28, "CAG")):
        for position, letter in enumerate(motif, first):
            letters[(junction == kind) & (rng.random(900) < 0.85), position - 1] = letter
    return pl.DataFrame({"dna": ["".join(row) for row in letters], "junction": junction})
