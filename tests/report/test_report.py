import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy import sparse

import minrisk as mr
from commands import run

pytestmark = pytest.mark.usefixtures("folder")
NAMES = ["<img src=x onerror=alert(1)>", "$a^$ & {{7*7}}", '_温度 "q"', "</text></svg><h1>"]
LABELS = ["<script>alert(1)</script>", "$5 or $6"]
SECTIONS = ["scores", "trust", "objective", "columns", "effects", "errors", "training"]
# Looks at the report in a frame, since the report itself lets no script run.
INSPECTOR = """<iframe src="report.html" width="%d" height="900" onload="
const page = this.contentDocument, all = (query) => [...page.querySelectorAll(query)];
const texts = (query) => all(query).map((element) => element.textContent);
document.body.textContent = JSON.stringify({
  sections: all('section').map((section) => section.id),
  headings: texts('h1'), cells: texts('td'), drawn: texts('svg text'), cards: texts('.value'),
  intruders: all('script, img, iframe, link, object').length,
  figures: all('svg').map((svg) => svg.getBoundingClientRect().height),
  ids: all('[id]').map((element) => element.id),
  fetched: this.contentWindow.performance.getEntriesByType('resource').length,
  overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
})"></iframe>"""


def in_a_browser(width):
    if not shutil.which("chromium") and not os.environ.get("CI"):
        pytest.skip("needs chromium")
    Path("inspector.html").write_text(INSPECTOR % width)
    options = "--headless --no-sandbox --disable-gpu --allow-file-access-from-files --dump-dom"
    offline = "--host-resolver-rules=MAP * ~NOTFOUND"
    page, profile = (
        Path("inspector.html").resolve().as_uri(),
        f"--user-data-dir={Path('p').resolve()}",
    )
    command = ["chromium", *options.split(), offline, profile, page]
    dom = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()
    return json.loads(html.unescape(re.search("<body>(.*)</body>", dom, re.DOTALL)[1]))


def test_in_a_browser_the_page_is_whole_offline_and_names_stay_text(rng):
    X = rng.normal(size=(300, 3))
    y = np.array(LABELS)[1 * (X.sum(axis=1) + rng.logistic(size=300) > 0)]
    pl.DataFrame(X, NAMES[:3]).with_columns(pl.Series(NAMES[3], y)).write_csv("odd.csv")
    options = "--hypothesis linear --report report.html --json"
    summary = json.loads(run(f"fit odd.csv --target '{NAMES[3]}' {options}").stdout)
    assert "http" not in Path("report.html").read_text(encoding="utf-8").replace("http-equiv", "")

    page = in_a_browser(width=400)
    assert (page["sections"], page["headings"]) == (SECTIONS, [f"Predicting {NAMES[3]}"])
    assert page["cards"][0] == f"{summary['held_out']['linear']['accuracy']:.1%}"
    assert set(NAMES[:3]) <= set(page["cells"])
    assert {*NAMES[:3], *LABELS} <= set(page["drawn"])
    assert len(page["figures"]) == 11
    assert min(page["figures"]) > 40
    assert len(set(page["ids"])) == len(page["ids"])
    assert (page["intruders"], page["fetched"], page["overflow"]) == (0, 0, 0)


@pytest.mark.parametrize(
    ("model", "kind", "phrases"),
    [
        (
            mr.Regressor(),
            "sparse groups",
            ["robust standard", "without the tuned", "held out whole"],
        ),
        (mr.Regressor(regularizer=mr.L1(radius=1)), "time", ["‖θ‖₁ ≤ 1", "90% band", "L1 selects"]),
        (
            mr.Regressor(regularizer=None),
            "two targets",
            ["classical standard errors", "single step"],
        ),
        (
            mr.Regressor(regularizer=mr.L1(99.0)),
            "sparse",
            ["uses no column", "no better than a constant"],
        ),
        (
            mr.Classifier(mr.MLP(4), "hinge", max_iter=3),
            "classes",
            ["Decision regions", "no proof"],
        ),
    ],
)
def test_each_kind_of_model_gets_its_own_account(model, kind, phrases, rng):
    X = rng.normal(size=(120, 2))
    y = X[:, 0] + rng.normal(size=120)
    X = sparse.csr_array(X) if "sparse" in kind else X
    y = {"two targets": np.column_stack([y, -y]), "classes": np.digitize(y, [-1, 1])}.get(kind, y)
    time = np.arange(120).astype("datetime64[D]") if kind == "time" else None
    groups = np.arange(120) // 3 if "groups" in kind else None
    mr.write_report(mr.evaluate(model, X, y, time=time, groups=groups), "report.html")
    page = html.unescape(Path("report.html").read_text(encoding="utf-8"))
    assert [phrase for phrase in phrases if phrase not in page] == []


def test_a_notebook_shows_a_summary_once_a_model_is_fitted():
    model = mr.Classifier(regularizer=mr.L2(0.5))
    assert "Objective" not in model._repr_html_()
    shown = model.fit([[0], [1], [2], [3]], LABELS * 2)._repr_mimebundle_()["text/html"]
    assert shown == model._repr_html_()
    assert all(part in shown for part in ("L2 with strength 0.5", "optimal", "&lt;script&gt;"))


def test_a_hypothesis_with_no_layers_is_not_called_neural(rng, tmp_path):
    class Growth(mr.Hypothesis):
        def initial_parameters(self, inputs, outputs, rng):
            return mr.Parameters(free={"rate": 0.5})

        def graph(self, x, blocks, dropout):
            return mr.autodiff.exp(blocks["rate"] * x)

    x = rng.uniform(size=(60, 1))
    y = np.exp(x[:, 0]) + rng.normal(0, 0.1, 60)
    result = mr.evaluate(mr.Regressor(Growth(), encoder=None), x, y, coverage=None)
    mr.write_report(result, tmp_path / "page.html")
    assert "A nonlinear regression" in (tmp_path / "page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("regularizer", ["auto", mr.L2(0.01), mr.L1(0.001)])
def test_a_spline_is_its_curve_and_one_test(tmp_path, rng, regularizer):
    X = {"age": rng.uniform(18, 80, 300), "arm": rng.choice(["a", "b"], 300)}
    y = np.digitize(rng.logistic(((X["age"] - 50) / 20) ** 2), [0, 1.5])
    encoder = mr.TableEncoder(splines="age", interactions=[("age", "arm")])
    model = mr.Classifier(regularizer=regularizer, encoder=encoder, random_state=0)
    mr.write_report(mr.evaluate(model, X, y, random_state=0), path := tmp_path / "page.html")
    page = path.read_text(encoding="utf-8")
    assert "spline 1" not in page
    assert "mean nothing one by one" in page
    assert ("age (a curve, with 16 weights)" in page) == (regularizer == "auto")
    assert ("Shading shows a 95%" in page) == (not isinstance(regularizer, mr.L1))
