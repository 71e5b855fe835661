"""Small made tables with the columns of those that the manual and the examples use."""

import numpy as np
import polars as pl


def stand_in(name, rng):
    a, b, noise = rng.normal(size=(3, 300))
    days, row = np.arange(300).astype("datetime64[D]"), np.arange(300)
    letters = {f"p{j}": rng.choice(list("ACGT"), 300) for j in range(8)}
    tables = {
        "electricity": {
            "Date": days,
            "Demand": a**2 + noise,
            "WorkDay": 1 * (b > 0),
            "Temperature": a,
        },
        "spam": {"free": a, "money": b, "type": np.where(a + noise > 0.5, "spam", "nonspam")},
        "vowels": {"speaker": row // 15, "f1": a, "f2": b, "vowel": np.where(a > b, "heed", "had")},
        "dna": letters | {"junction": np.where(letters["p3"] == "G", "ei", "n")},
        "credit_data": {"Income": a, "Debt": b, "Status": np.where(a + noise > b, "good", "bad")},
        "sales": {"price": a, "weight": b, "returned": a + noise > 1},
    }
    return pl.DataFrame(tables[name])
