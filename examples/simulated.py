"""Simulated tables, with the columns of the public ones that four of the examples take.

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
    """The frequencies of 30 words in 1,500 mails. Only the first six differ in spam."""
    rng = np.random.default_rng(seed)
    ratios = {"free": 5, "money": 4, "offer": 3, "meeting": 0.15, "project": 0.25, "thanks": 0.4}
    ratios |= {f"word {k}": 1 for k in range(7, 31)}
    is_spam = rng.random(1500) < 0.4
    words = {word: rng.gamma(2, np.where(is_spam, r**0.6, 1) / 10) for word, r in ratios.items()}
    return pl.DataFrame(words | {"type": np.where(is_spam, "spam", "nonspam")})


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
    columns = {f"p{j + 1:02}": letters[:, j] for j in range(60)}
    return pl.DataFrame(columns | {"junction": junction})
