"""Text: its terms and weights, and which columns get them."""

import itertools
import pickle
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import minrisk as mr
from minrisk.estimators import table_encoder
from minrisk.tables.encoding import EncoderOptions, as_table, summary, terms
from minrisk.tables.text import tokens, vocabulary
from minrisk.tables.text.tokens import ngrams, split_words

WORDS = [
    "the",
    "food",
    "service",
    "was",
    "is",
    "not",
    "very",
    "good",
    "great",
    "terrible",
    "slow",
    "table",
    "waiter",
    "soup",
    "cold",
]
RANKS = ["junior", "senior", "lead", "chief", "deputy", "trainee", "acting", "principal"]
TRADES = ["nurse", "driver", "engineer", "teacher", "analyst", "librarian", "plumber"]
JOBS = [f"{rank} {trade}" for rank in RANKS for trade in TRADES]


def reviews(rng, rows=120):
    return [" ".join(rng.choice(WORDS, rng.integers(4, 12))) for _ in range(rows)]


def strings(rng, letters, length, rows=300):
    return ["".join(row) for row in rng.choice(list(letters), (rows, length))]


def learnt(cells, dtype="str", **options):
    return mr.TableEncoder(**options).fit(pd.DataFrame({"t": cells}, dtype=dtype)).columns_[0]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("WIN $500 now!! Don\u2019t_wait", "win $ 500 now ! ! don't wait"),
        ("Cafe\u0301, CAFÉ; fr\xadee", "café café free"),
        ("अच्छा नहीं है।", "अच्छा नहीं है"),
        ("อร่อยมาก ไม่ดี", "อร่อยมาก ไม่ดี"),
        ("كَتَبَ جمـيل", "كَتَبَ جميل"),
        ("맛있어요, 최고", "맛있어요 최고"),
        ("很好。ラーメンが", "很 好 ラーメン が"),
        ("ok👍🏽👨\u200d👩\u200d👧🇫🇷🇩🇪❤\ufe0f❤", "ok 👍🏽 👨\u200d👩\u200d👧 🇫🇷 🇩🇪 ❤ ❤"),
    ],
)
def test_words_in_any_script(text, words):
    assert split_words(text) == words.split()
    assert set(words.split()) <= set(learnt([text, text], text="t").vocabulary.terms)


def test_an_emoji_shares_a_term_with_its_skin_tones():
    assert ngrams("👍🏽") == ngrams("👍") == ["*👍*"]


def test_weights_are_those_of_scikit_learn(rng):
    texts = reviews(rng)
    encoder = mr.TableEncoder()
    matrix = encoder.fit_transform(pd.DataFrame({"t": texts})).toarray()
    own = encoder.columns_[0].vocabulary
    assert encoder.get_feature_names_out().tolist() == [f"t has {term}" for term in own.terms]

    def pieces(text):
        padded = [f" {word} " for word in text.split()]
        found = [w[i : i + n] for w in padded for n in (3, 4) for i in range(len(w) - n + 1)]
        return [
            f"*{one}*".replace("* ", "").replace(" *", "") for one in found if one not in padded
        ]

    for marked, options in (
        (~own.is_ngram, {"ngram_range": (1, 2)}),
        (own.is_ngram, {"analyzer": pieces}),
    ):
        peer = TfidfVectorizer(min_df=2, sublinear_tf=True, **options)
        expected, names = 2 * peer.fit_transform(texts).toarray(), np.array(own.terms)[marked]
        assert_array_equal(np.sort(names), peer.get_feature_names_out())
        assert_allclose(matrix[:, marked][:, np.argsort(names)], expected)


def test_a_row_is_encoded_alike_alone_in_batches_and_as_a_dict(rng, monkeypatch):
    X = pd.DataFrame({"t": reviews(rng), "job": rng.choice(JOBS, 120), "x": rng.random(120)})
    X.loc[:3, ["t", "job"]] = None
    model = mr.Regressor(regularizer=mr.L2(0.1), intervals=False).fit(X, rng.random(120))
    texts = ["good\0food", "N/A", None, "!!!", "soup " * 30, "unheard of", "GREAT, 很好 soup", ""]
    jobs = ["senior nurse", "Senoir Nurse", None, "LEAD DRIVER ", "pilot", "n/a", "lead", "x"]
    new = pd.DataFrame({"t": texts * 2, "job": [*jobs, *JOBS[:8]], "x": 0.5})
    expected = model.predict(new)
    assert_allclose([model.predict(new[k : k + 1])[0] for k in range(16)], expected)
    assert_allclose([model.predict([row])[0] for row in new.to_dict("records")], expected)
    monkeypatch.setattr(tokens, "BATCH_CHARACTERS", 100)
    monkeypatch.setattr(vocabulary, "BLOCK_WORDS", 5)
    monkeypatch.setattr(vocabulary, "FEW_TEXTS", 0)
    assert_allclose(model.predict(new), expected)


def test_nothing_of_one_row_is_kept_and_whole_weights_are_rows(rng):
    X = pd.DataFrame(
        {"t": [*reviews(rng), "the soup qzxjk was"], "job": [*(JOBS * 3)[:120], "lead qzxjk"]}
    )
    encoder = mr.TableEncoder().fit(X, sample_weight=rng.random(121) + 2)
    assert "zx" not in " ".join([*encoder.get_feature_names_out(), *encoder.columns_[1].known])
    counts = rng.integers(0, 3, 121)
    weighted = mr.TableEncoder().fit(X, sample_weight=counts)
    assert weighted.columns_ == mr.TableEncoder().fit(X.loc[X.index.repeat(counts)]).columns_


@pytest.mark.parametrize("copies", [2, 5])
def test_a_few_copies_or_a_small_weight_put_no_text_in_the_model(copies, rng):
    X = pd.DataFrame({"t": [*reviews(rng), "the soup qzxjk was"]})
    weighted = mr.TableEncoder().fit(X, sample_weight=np.full(121, copies))
    assert weighted.columns_ == mr.TableEncoder().fit(pd.concat([X] * copies)).columns_
    assert b"qzx" not in pickle.dumps(weighted)
    assert "soup" in weighted.columns_[0].vocabulary.terms


def test_a_common_text_keeps_its_own_terms(rng):
    column = learnt([*reviews(rng), *["👍", "👎"] * 30, *["qzxjk"] * 29])
    assert column.kind == "text"
    assert {"👍", "👎", "qzxjk"} & set(column.vocabulary.terms) == {"👍", "👎"}


def test_the_first_level_of_a_categorical_is_not_kept_if_one_row_has_it():
    cells = ["lead qzxjk", *JOBS * 3]
    X = pd.DataFrame({"t": pd.Categorical(cells, cells[:57])})
    assert set(mr.TableEncoder().fit(X).columns_[0].known) == set(JOBS)


def test_a_few_remarks_among_blank_answers_are_text(rng):
    column = learnt([*reviews(rng, 15), *["no comment"] * 500])
    assert column.known == ("no comment",)
    assert "terrible" in column.vocabulary.terms


def test_unspaced_messages_that_mention_someone_are_no_addresses(rng):
    cells = [f"{text}@小王" for text in strings(rng, "好坏吃饭很不我你他慢快贵菜汤冷热", 12)]
    assert learnt(cells).kind == "text"


def test_a_pipeline_gets_a_dense_matrix_unless_text_is_wanted_or_large(rng, monkeypatch):
    X = pd.DataFrame({"t": reviews(rng), "job": (JOBS * 3)[:120], "x": rng.random(120)})
    expected = mr.TableEncoder(auto_text=True).fit_transform(X).toarray()
    found = make_pipeline(mr.TableEncoder(), StandardScaler(with_std=False)).fit_transform(X)
    assert_allclose(found, expected - expected.mean(axis=0), atol=1e-12)
    assert sparse.issparse(mr.TableEncoder(text="t").fit_transform(X))
    assert sparse.issparse(mr.TableEncoder().fit_transform(X[["t"]]))
    monkeypatch.setattr(table_encoder, "MAX_DENSE_ENTRIES", expected.size - 1)
    model = mr.Regressor(regularizer=mr.L2(0.1), intervals=False).fit(X, X.x)
    for encoder in (mr.TableEncoder().fit(X), model.encoder_):
        assert sparse.issparse(encoder.transform(X[:1]))
        assert_allclose(encoder.set_output(transform="pandas").transform(X), expected)


@pytest.mark.parametrize(
    "column",
    [
        list,
        lambda cells: np.array(cells, object),
        lambda cells: [pd.NA if cell is None else cell for cell in cells],
        lambda cells: pd.Series(cells, dtype="string"),
        lambda cells: pd.Series(cells, dtype="str", name="t"),
        lambda cells: pl.Series("t", cells, pl.String),
    ],
)
def test_strings_alone_are_one_column(column, rng):
    texts, y = [None, *reviews(rng)], rng.random(121)
    frame, model = pl.DataFrame({"t": texts}), mr.Regressor(regularizer=mr.L2(0.1), intervals=False)
    expected = model.fit(frame, y).predict(frame)
    assert_allclose(model.predict(column(texts)), expected)
    assert_allclose(model.fit(column(texts), y).predict(column(texts)), expected)
    assert_allclose(model.predict(column([None])), expected[:1])
    with pytest.raises(ValueError, match="Expected 2D array"):
        model.fit(y.tolist(), y)


def test_a_piecewise_linear_loss_takes_text_with_read_only_targets(rng):
    X, y = pl.DataFrame({"t": reviews(rng, 300)}), rng.random(300)
    model = mr.Regressor(loss="absolute", regularizer=mr.L2(0.1), intervals=False)
    expected = model.fit(X, y).predict(X)
    y.flags.writeable = False
    assert_allclose(model.fit(X, y).predict(X), expected)


@pytest.mark.parametrize("dtype", ["str", "category"])
def test_which_strings_serve_as_text(dtype, rng):
    def found(cells, **options):
        column = learnt(cells, dtype, **options)
        return column.kind, column.vocabulary is not None

    towns = ["chicago", "houston", "philadelphia", "sacramento", "baltimore", "minneapolis"]
    typos = [town[:k] + town[k + 1 :] for town in towns for k in range(7)]
    titles = [" ".join(own) for own in itertools.product(RANKS, TRADES, ["east", "west"])]
    chinese = strings(rng, "好坏吃饭很不我你他慢快贵菜汤冷热", 12)
    for cells in (reviews(rng), reviews(rng, 10), titles, chinese):
        assert found(cells) == ("text", True)
    for cells in (JOBS * 4, typos * 4):
        assert found(cells) == found(cells, nominal="t", text="t") == ("nominal", True)
        assert found(cells, nominal="t") == found(cells, auto_text=False) == ("nominal", False)
        assert found(cells, text="t") == ("text", True)
    codes = [f"store {k}" for k in range(80)], [f"L{k}" for k in range(80)]
    for cells in (JOBS[:12], strings(rng, "abcdefghijklmnopqrstuvwxyz", 6, 80), *codes):
        assert found(cells * 5) == ("nominal", False)


def test_identifiers_stay_out(rng):
    keys = {
        "serial": [f"C{k:05}" for k in range(300)],
        "spaced": [f"Customer number {k}" for k in range(300)],
        "order": [f"{TRADES[k % 7]}-{k:04}" for k in range(300)],
        "invoice": [f"{RANKS[k % 3][:3]} {k:05}" for k in range(300)],
        "uuid": [str(uuid.UUID(bytes=rng.bytes(16))) for _ in range(300)],
        "mail": [f"{a}.{b}@{c}.org" for a in RANKS for b in TRADES for c in WORDS][:300],
        "token": strings(rng, "abcdefghijklmnopqrstuvwxyzABCDEFGH", 12),
    }
    with pytest.warns(mr.DataWarning, match="looks like an identifier"):
        encoder = mr.TableEncoder().fit(pd.DataFrame(keys | {"x": rng.random(300)}))
    assert encoder.get_feature_names_out().tolist() == ["x"]
    # Nor does a serial number within a text tell the order of the rows.
    notes = [f"ticket {10_000 + k} {text}" for k, text in enumerate(reviews(rng))]
    assert not any(map(str.isdigit, "".join(learnt(notes).vocabulary.terms)))


def test_a_new_title_is_predicted_from_its_words():
    pay = {job: RANKS.index(job.split()[0]) + TRADES.index(job.split()[1]) for job in JOBS}
    new = JOBS[::9]
    known = [job for job in JOBS if job not in new] * 3
    model = mr.Regressor(regularizer=mr.L2(1e-3), intervals=False)
    model.fit(pl.DataFrame({"job": known}), [pay[job] for job in known])
    assert model.score(pl.DataFrame({"job": new}), [pay[job] for job in new]) > 0.9


def test_a_model_without_a_penalty_has_only_the_words_that_were_asked_for(rng):
    X = pd.DataFrame({"t": reviews(rng), "u": reviews(rng), "job": (JOBS * 3)[:120]})
    encoder = mr.TableEncoder(text="t", drop_reference=True)
    with pytest.warns(mr.DataWarning, match="'u' holds free text"):
        model = mr.Regressor(regularizer=None, encoder=encoder).fit(X, rng.random(120))
    assert [column.width for column in model.encoder_.columns_] == [len(WORDS), 0, len(JOBS) - 1]


def test_the_terms_of_a_table_are_bounded_without_a_warning(rng, monkeypatch):
    monkeypatch.setattr(terms, "MAX_TERMS", 300)
    encoder = mr.TableEncoder().fit(pd.DataFrame({name: reviews(rng) for name in "abc"}))
    assert 290 < len(encoder.get_feature_names_out()) <= 300
    assert all(set(WORDS) <= set(column.vocabulary.terms) for column in encoder.columns_)


def test_parts_and_batches_give_the_vocabulary_of_the_whole(rng, monkeypatch):
    X = pl.DataFrame({"t": reviews(rng, 200), "u": reviews(rng, 200)})
    options = EncoderOptions(text="u")
    whole = options.learn(as_table(X), np.ones(200)).described
    monkeypatch.setattr(summary, "MAX_UNIQUE", 60)
    monkeypatch.setattr(summary, "SAMPLED_LABELS", 50)
    monkeypatch.setattr(tokens, "BATCH_CHARACTERS", 900)
    parts = [options.summarize(as_table(part), np.ones(40)) for part in X.iter_slices(40)]
    total = sum(parts[1:], parts[0])
    assert not total.others[0].labels.is_whole
    assert options.from_summary(as_table(X), total).described == whole


def test_a_text_interacts_by_its_words_and_a_category_by_its_levels(rng):
    X = pd.DataFrame({"t": reviews(rng), "job": (JOBS * 3)[:120], "x": rng.random(120)})
    encoder = mr.TableEncoder(interactions=[("t", "x"), ("job", "x")], auto_text=True)
    matrix, names = encoder.fit_transform(X), encoder.get_feature_names_out().tolist()
    assert sparse.issparse(matrix)
    assert sum(name.endswith(":x") for name in names) == len(WORDS) + len(JOBS) - 1
    word, x, both = matrix.toarray().T[[*map(names.index, ["t has soup", "x", "t has soup:x"])]]
    assert_allclose(word * x, both)


def test_only_equal_texts_are_taken_for_copies(rng):
    def has_copies(texts, y):
        result = mr.evaluate(mr.Classifier(regularizer=mr.L2(0.1)), pl.DataFrame({"t": texts}), y)
        return "copies" in str(result.checks)

    texts, y = reviews(rng) * 2, np.tile(rng.random(120) < 0.5, 2)
    assert has_copies(texts, y)
    assert not has_copies([f"{text} {k + 1000}" for k, text in enumerate(texts)], y)


@pytest.mark.usefixtures("folder")
def test_a_file_with_text_is_fitted_saved_and_not_exported(rng):
    X = pl.DataFrame({"t": reviews(rng), "job": (JOBS * 3)[:120]})
    X.with_columns(y=X["t"].str.contains("terrible")).write_csv("t.csv")
    options = {"hypothesis": "linear", "regularizer": mr.L2(0.01), "holdout": 0}
    model = mr.fit_file("t.csv", "y", output="t.minrisk", **options).model
    loaded = mr.load("t.minrisk")
    assert [(c.kind, bool(c.vocabulary)) for c in loaded.encoder_.columns_] == [
        ("text", True),
        ("nominal", True),
    ]
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert "56 levels, and as text" in str(mr.describe(Path("t.minrisk")))
    with pytest.raises(ValueError, match=r"'t', 'job'.*auto_text=False"):
        mr.to_onnx(loaded)
