"""The `widemargin` command, from fit to report."""

import io
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, balanced_accuracy_score, confusion_matrix
from table_support import orchard

import widemargin
from widemargin.cli.main import main
from widemargin.formats.table import text as table_text
from widemargin.problem.losses import LOSSES

TABLE, NEW = orchard(), orchard(150, seed=1)
FIXED = ["-C", "30", "--gamma", "0.03"]
MARKUP = "<img src=x onerror=document.title=1></table><script>document.title=1</script>"
PUBLIC_FILES = Path(__file__).parents[3] / "shared" / "data" / "files"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("orchard")
    TABLE.to_csv(folder / "train.csv", index=False)
    NEW.to_csv(folder / "new.csv", index=False)
    TABLE.assign(clay=(TABLE["soil"] == "clay") & (TABLE.index % 3 == 0)).to_csv(
        folder / "rare.csv", index=False
    )
    for name, options in {
        "grade": ["-t", "Grade", "--drop", "price"],
        "chance": ["-t", "grade", "--drop", "price", "--probability", *FIXED],
        "price": ["-t", "price", "--drop", "grade,picked", *FIXED],
        "novel": ["--task", "novelty"],
        "clay": ["-t", "clay", "--drop", "soil"],
    }.items():
        rows = folder / ("rare.csv" if name == "clay" else "train.csv")
        assert main(["fit", str(rows), "-o", str(folder / f"{name}.wm"), *options]) == 0
    return folder


@pytest.fixture
def run(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)

    def run(*arguments, status=0):
        capsys.readouterr()
        try:
            ended = main([str(argument) for argument in arguments])
        except SystemExit as exit:
            ended = exit.code
        out, err = capsys.readouterr()
        assert ended == status, err
        return err if status else out

    return run


def read(output):
    return pd.read_csv(io.StringIO(output))


def modules_after(*arguments):
    code = "import sys; from widemargin.cli.main import main\ntry: main()\nfinally: print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", code, *arguments], capture_output=True, text=True, check=True
    )
    return set(done.stdout.splitlines()[-1].split())


def test_help_and_predict_import_no_more_than_they_need(run):
    assert not modules_after("fit", "--help") & {"numpy", "polars"}
    assert not modules_after("predict", "grade.wm", "new.csv") & {"sklearn", "pandas"}


def test_demo(run):
    output = run("demo")
    assert float(re.search(r"accuracy +([\d.]+)%", output)[1]) > 98
    assert float(re.search(r"KKT gap +(\S+)", output)[1]) <= 1e-3


def test_fit_and_info_tell_the_same(run):
    fitted = run("fit", "train.csv", "-t", "price", "--drop", "grade", "-o", "again.wm", *FIXED)
    assert "6 missing, filled with" in fitted
    assert "(always the mean: " in fitted
    assert fitted.startswith(run("info", "again.wm"))
    summary = json.loads(run("fit", "train.csv", "-t", "price", "--drop", "grade", "--json", *FIXED))
    assert summary == json.loads(run("info", "again.wm", "--json"))


@pytest.mark.parametrize("name", ["grade", "chance", "price", "novel", "clay"])
def test_predict_equals_the_estimator_in_any_batches(name, run, monkeypatch):
    monkeypatch.setattr(table_text, "CHUNK", 3000)
    output = read(run("predict", f"{name}.wm", "new.csv"))
    expected = widemargin.load(f"{name}.wm").predict(NEW)
    assert list(output) == ["prediction"]
    if name == "price":
        np.testing.assert_allclose(output["prediction"], expected, rtol=1e-12)
    else:
        expected = np.where(expected > 0, "normal", "novel") if name == "novel" else expected
        np.testing.assert_array_equal(output["prediction"].astype(str), expected)


def test_predict_reads_a_file_saved_another_way(run):
    other = NEW[NEW.columns[::-1]].rename(columns=str.title).assign(Soil=NEW["soil"].str.upper())
    other.to_csv("other.csv", sep=";", decimal=",", date_format="%d/%m/%Y", encoding="utf-16", na_rep="n/a")
    assert run("predict", "grade.wm", "other.csv") == run("predict", "grade.wm", "new.csv")


def test_predict_reads_ambiguous_cells_as_training_did(run):
    TABLE.to_csv("dmy.csv", index=False, date_format="%d/%m/%Y")
    run("fit", "dmy.csv", "-t", "price", "-o", "dmy.wm", *FIXED)
    row = NEW.head(1).assign(picked=pd.Timestamp("2024-10-09"))
    row.to_csv("iso.csv")
    row.to_csv("one.csv", date_format="%d/%m/%Y")
    assert run("predict", "dmy.wm", "one.csv") == run("predict", "dmy.wm", "iso.csv")
    assert "set --dates to day-first" in run("predict", "grade.wm", "one.csv", status=1)


def test_probabilities_and_kept_columns(run):
    NEW.assign(prediction="=cmd()").to_csv("kept.csv", index=False)
    run(
        "predict", "chance.wm", "kept.csv", "--probabilities", "--keep", "TREE_ID,prediction", "-o", "out.csv"
    )
    output, model = pd.read_csv("out.csv"), widemargin.load("chance.wm")
    assert list(output)[:3] == ["tree_id", "prediction (input)", "prediction"]
    assert (output["tree_id"] == NEW["tree_id"]).all()
    assert (output["prediction (input)"] == "'=cmd()").all()
    np.testing.assert_allclose(output["probability_" + model.classes_], model.predict_proba(NEW), atol=1e-12)


def test_thresholds_scores_and_intervals(run):
    model = widemargin.load("clay.wm")
    output = read(run("predict", "clay.wm", "new.csv", "--threshold", 0.1, "--scores"))
    np.testing.assert_array_equal(output["prediction"], model.predict_proba(NEW)[:, 1] >= 0.1)
    np.testing.assert_allclose(output["score_True"], model.decision_function(NEW))
    low, high = (
        json.loads(run("evaluate", "clay.wm", "rare.csv", "--json", "--threshold", p)) for p in (0.01, 0.9)
    )
    assert low["scores"]["recall"] > 0.9 > 0.1 > high["scores"]["recall"]

    model = widemargin.load("grade.wm")
    output = read(run("predict", "grade.wm", "new.csv", "--scores"))
    np.testing.assert_allclose(output["score_" + model.classes_], model.decision_function(NEW))
    output = read(run("predict", "novel.wm", "new.csv", "--scores"))
    np.testing.assert_allclose(-output["novelty"], widemargin.load("novel.wm").decision_function(NEW))
    output = read(run("predict", "price.wm", "new.csv", "--interval", 0.9))
    np.testing.assert_allclose(output[["lower", "upper"]], widemargin.load("price.wm").predict_interval(NEW))


def test_options_about_rows_reach_the_estimator(run):
    fit = ["fit", "train.csv", "-t", "price", "--json", *FIXED]
    summary = json.loads(run(*fit, "--weight", "Tree ID", "--group", "SOIL", "--time", "picked"))
    assert (summary["held_out"]["group"], summary["held_out"]["time"]) == ("soil", "picked")
    assert summary["columns"][0]["note"] == "the rows' weights"


def test_info_shows_every_column(run):
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 60))).add_prefix("x")
    wide.to_csv("wide.csv", index=False)
    assert "and 19 more" in run("fit", "wide.csv", "-t", "x0", "-o", "wide.wm", *FIXED)
    assert re.findall(r"^  (x\d+) ", run("info", "wide.wm"), re.MULTILINE) == list(wide)[1:]


def test_unseen_categories_are_noted(folder, capsys):
    NEW.head(3).assign(soil=["clay", "peat", "peat"]).to_csv(folder / "peat.csv", index=False)
    assert main(["predict", str(folder / "grade.wm"), str(folder / "peat.csv")]) == 0
    out, err = capsys.readouterr()
    assert len(read(out)) == 3
    assert "'soil' has categories that training did not see, such as 'peat'" in err


def test_a_file_with_no_rows_gives_the_header_alone(run):
    NEW.head(0).to_csv("none.csv", index=False)
    assert run("predict", "grade.wm", "none.csv") == "prediction\n"


@pytest.mark.parametrize("columns", [6, 3000])
def test_libsvm_files(columns, run):
    rng = np.random.default_rng(0)
    labels = rng.choice([-1, 1], 600)
    noise = np.sort([4 + rng.choice(columns - 3, 3, replace=False) for _ in labels])
    lines = [
        f"{y:+} {2 + y}:1 " + " ".join(f"{j}:0.3" for j in row) for y, row in zip(labels, noise, strict=True)
    ]
    Path("rows.svm").write_text("\n".join(lines))
    Path("more.svm").write_text("0 1:1\n0 3:1 99999:5\n")
    run("fit", "rows.svm", "-o", "rows.wm", *FIXED)
    assert run("predict", "rows.wm", "more.svm") == "prediction\n-1\n1\n"
    assert json.loads(run("evaluate", "rows.wm", "rows.svm", "--json"))["scores"]["accuracy"] == 1
    run("report", "rows.wm", "rows.svm")


def test_files_without_names(run):
    columns = ["grade", "sugar", "soil"]
    TABLE[columns].to_csv("named.csv", index=False)
    TABLE[columns].to_csv("bare.csv", index=False, header=False)
    run("fit", "named.csv", "-t", "grade", "-o", "named.wm", *FIXED)
    for target in ("column 1", TABLE["grade"][0]):
        summary = json.loads(run("fit", "bare.csv", "-t", target, "-o", "bare.wm", "--json", *FIXED))
        assert (summary["target"], summary["rows"]) == ("column 1", len(TABLE))
    assert "if it holds their names, set --header to 1" in run("info", "bare.wm")
    assert "line 1 holds data" in run("fit", "bare.csv", "-t", "grade", status=1)

    expected = run("predict", "named.wm", "new.csv").splitlines()
    for rows in (1, len(NEW)):
        for present in (columns, columns[1:]):
            NEW[present].head(rows).to_csv("rows.csv", index=False, header=False)
            assert run("predict", "bare.wm", "rows.csv").splitlines() == expected[: rows + 1]
    assert "add a line of names, or set --header to 0" in run("predict", "named.wm", "rows.csv", status=1)
    assert run("predict", "named.wm", "rows.csv", "--header", "0").splitlines() == expected


def test_a_model_finds_its_names_even_if_they_look_like_a_row(run):
    TABLE[["sugar", "soil", "grade"]].to_csv("bare.csv", index=False, header=False)
    run("fit", "bare.csv", "--header", "1", "-t", TABLE["grade"][0], "-o", "odd.wm", *FIXED)
    predicted = read(run("predict", "odd.wm", "bare.csv"))["prediction"]
    assert len(predicted) == len(TABLE) - 1
    assert np.mean(predicted.to_numpy() == TABLE["grade"][1:]) > 0.9


@pytest.mark.parametrize("units", [",-,-,,,,,$", "-,-,-,-,-,-,-,-", ",g,%,,,,,EUR"])
def test_units_get_no_prediction(units, run):
    Path("units.csv").write_text(Path("new.csv").read_text().replace("\n", f"\n{units}\n", 1))
    assert run("predict", "grade.wm", "units.csv") == run("predict", "grade.wm", "new.csv")


def test_a_model_of_one_column_does_not_split_its_cells_at_spaces(run):
    rows = pd.DataFrame({"soil type": "deep " + TABLE["soil"], "wet": TABLE["soil"] == "clay"})
    rows.to_csv("soils.csv", index=False)
    run("fit", "soils.csv", "-t", "wet", "-o", "soils.wm", *FIXED)
    Path("one.csv").write_text("soil type\ndeep clay\ndeep sand\n")
    assert run("predict", "soils.wm", "one.csv") == "prediction\nTrue\nFalse\n"


def test_formulas_without_results_matter_only_in_columns_that_are_used(run):
    NEW.assign(price="=B2*C2").to_excel("formulas.xlsx", index=False)
    assert "cell H2 holds a formula" in run("fit", "formulas.xlsx", "-t", "grade", status=1)
    assert "cell H2 holds a formula" in run("evaluate", "price.wm", "formulas.xlsx", status=1)
    run("fit", "formulas.xlsx", "-t", "grade", "--drop", "farm,price", *FIXED)
    for model in ("grade.wm", "price.wm"):
        assert run("predict", model, "formulas.xlsx") == run("predict", model, "new.csv")


def test_evaluate(run):
    rows = NEW.assign(grade=[None, "jam", *NEW["grade"][2:]])
    rows.to_csv("scored.csv", index=False)
    result = json.loads(run("evaluate", "grade.wm", "scored.csv", "--json"))
    truth, predicted = rows["grade"][1:], widemargin.load("grade.wm").predict(rows[1:])
    expected = {"accuracy": accuracy_score(truth, predicted)}
    expected["balanced_accuracy"] = balanced_accuracy_score(truth, predicted)
    assert {name: result["scores"][name] for name in expected} == pytest.approx(expected)
    assert (result["rows_without_target"], result["seen_in_training"]) == (1, False)
    assert "1 row of a class new to the model ('jam')" in result["warnings"][0]
    assert "fitted on these rows" in run("evaluate", "grade.wm", "train.csv")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("fit train.csv -t garde", "train.csv: there is no column 'garde'; did you mean 'grade'?"),
        ("fit train.csv", "Give --target one of 'tree_id', "),
        ("fit absent.csv -t grade", "absent.csv: No such file"),
        ("fit . -t grade", "Is a directory"),
        ("fit train.csv -t grade -o train.csv", "would be lost"),
        ("fit train.csv -t grade -o absent/model.wm", "absent/model.wm: No such file"),
        ("fit train.csv -t price --class-weight balanced", "--class-weight does not apply to regression"),
        ("fit train.csv -t grade --encoding klingon", "--encoding 'klingon' is not"),
        ("fit grade.wm -t grade", "grade.wm: "),
        ("predict price.wm new.csv --probabilities", "only a classifier has them"),
        ("predict price.wm new.csv --scores", "a regression has no --scores"),
        ("predict price.wm new.csv --interval 90", "--interval must be a share between 0 and 1"),
        ("predict grade.wm new.csv --interval 0.9", "--interval needs a fitted regression"),
        ("predict grade.wm new.csv --threshold 0.2", "--threshold needs a target of two classes"),
        ("evaluate clay.wm rare.csv --threshold 20", "--threshold must be a probability"),
        ("fit train.csv -t grade --weight wieght", "did you mean 'weight'?"),
        ("predict grade.wm new.csv --keep soul", "did you mean 'soil'?"),
        ("predict grade.wm new.csv -o grade.wm", "would be lost"),
        ("predict new.csv grade.wm", "new.csv"),
    ],
)
def test_errors_are_one_line(command, cause, run):
    [line] = run(*command.split(), status=1).splitlines()
    assert line.startswith("widemargin: error: ")
    assert cause in line


def test_a_mistyped_option_is_one_line_too(run):
    assert len(run("fit", "train.csv", "--kernel", "rfb", status=2).splitlines()) == 1


def test_the_losses_are_the_solvers(run):
    assert ", ".join(LOSSES) in run("fit", "train.csv", "--loss", "hnge", status=2)
    fit = ["fit", "train.csv", "-t", "grade", "--drop", "price", "--json", *FIXED]
    assert json.loads(run(*fit))["parameters"]["loss"] == widemargin.SVC().loss
    for name in LOSSES:
        summary = json.loads(run(*fit, "--loss", name))
        assert (summary["parameters"]["loss"], summary["probabilities"]) == (name, True)


def test_an_infinite_cost_is_valid_json(run):
    summary = run("fit", "train.csv", "-t", "grade", "--json", "-C", "inf", "--gamma", "1")
    assert json.loads(summary)["parameters"]["C"] == "inf"


@pytest.mark.parametrize("cell", ["0.1 kg", "0.1.2", "1e", "inf", "0x1p-3", "-0.1-", "1e300"])
def test_a_bad_number_is_refused_in_a_late_batch_too(cell, run, monkeypatch):
    monkeypatch.setattr(table_text, "CHUNK", 1000)
    NEW.assign(sugar=[*NEW["sugar"][:-1], cell]).to_csv("late.csv", index=False)
    assert "line 151, column 'sugar'" in run("predict", "grade.wm", "late.csv", status=1)


def test_a_failed_prediction_leaves_the_old_output(run, monkeypatch):
    monkeypatch.setattr(table_text, "CHUNK", 1000)
    NEW.assign(sugar=[*NEW["sugar"][:-1], "sweet\x1b[2J"]).to_csv("dirty.csv", index=False)
    Path("old.csv").write_text("precious")
    error = run("predict", "grade.wm", "dirty.csv", "-o", "old.csv", status=1)
    assert r"line 151, column 'sugar': 'sweet\x1b[2J' is not a number" in error
    assert Path("old.csv").read_text() == "precious"


def section(page, name):
    return re.search(rf'<section id="{name}">(.*?)</section>', page, re.DOTALL)[1]


def cells(html):
    return [re.findall(r"<td[^>]*>(.*?)</td>", row) for row in html.split("<tr>") if "<td" in row]


def test_the_report_finds_a_wrong_label_and_the_columns_that_matter(run):
    sweetest = NEW["sugar"].where(NEW["soil"] == "loam").idxmax()
    rows = NEW.assign(grade=NEW["grade"].mask(NEW.index == sweetest, "cider"))
    rows.to_csv("planted.csv", index=False)
    run("report", "grade.wm", "planted.csv")
    page = Path("report.html").read_text("utf-8")
    assert cells(section(page, "doubtful"))[0][:3] == [str(sweetest + 2), "cider", "table"]
    assert [row[0] for row in cells(section(page, "importance"))[:2]] == ["sugar", "soil"]
    expected = confusion_matrix(rows["grade"], widemargin.load("grade.wm").predict(rows))
    np.testing.assert_array_equal(np.array(cells(section(page, "confusion")), int), expected)
    assert sum(map(int, re.findall(r": (\d+)</li>", section(page, "margins")))) == len(rows)
    assert "is right 9" in re.search(r'id="verdict".*', page)[0]
    assert section(page, "curves").count("<polyline") == 2 * 3


def test_the_report_shows_a_columns_effect(run):
    run("fit", "train.csv", "-t", "price", "--drop", "grade", "--scoring", "r2", "-o", "effect.wm")
    run("report", "effect.wm", "new.csv")
    page = Path("report.html").read_text("utf-8")
    soils = re.findall(r"<th>(clay|loam|sand)</th><td[^>]*>([\d.]+)<", section(page, "effects"))
    effect = {soil: float(price) for soil, price in soils}
    assert [effect["loam"] - effect["clay"], effect["clay"] - effect["sand"]] == pytest.approx(
        [300, 300], abs=25
    )
    assert section(page, "tuning").count('class="chosen"') == 1


def test_a_weak_models_report_has_thresholds_but_blames_no_label(run):
    run("report", "clay.wm", "rare.csv")
    page = Path("report.html").read_text("utf-8")
    assert "None are listed" in section(page, "doubtful")
    rows = pd.read_csv("rare.csv")
    chances = widemargin.load("clay.wm").predict_proba(rows)[:, 1]
    table = cells(section(page, "thresholds"))
    assert len(table) > 3
    for threshold, called, rightly, *_ in table:
        is_called = chances >= float(threshold.split()[0])
        assert [int(called), int(rightly)] == [is_called.sum(), (is_called & rows["clay"]).sum()]


@pytest.mark.parametrize("rows", [1, len(NEW)])
@pytest.mark.parametrize(
    ("name", "drawn"), [("chance", "calibration"), ("price", "residuals"), ("novel", "margins")]
)
def test_each_task_has_its_charts(name, drawn, rows, run):
    NEW.head(rows).to_csv("some.csv", index=False)
    run("report", f"{name}.wm", "some.csv")
    page = Path("report.html").read_text("utf-8")
    assert re.search("<circle|<rect", section(page, drawn))
    assert not re.search(r"\b(nan|inf)\b", page)


def test_the_page_in_a_browser_keeps_text_as_text(run, tmp_path):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("needs chromium")
    hostile = TABLE.replace({"cider": MARKUP, "clay": MARKUP}).rename(
        columns={"sugar": MARKUP, "grade": "</title><b>"}
    )
    hostile.to_csv("hostile.csv", index=False)
    run("fit", "hostile.csv", "-t", "</title><b>", "-o", "hostile.wm", "--probability", "--gamma", "0.03")
    run("report", "hostile.wm", "hostile.csv", "-o", page := tmp_path / "page.html")
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
    ]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    shown = subprocess.run(
        [chromium, *flags, "--dump-dom", page.as_uri()], capture_output=True, check=True, timeout=120
    )
    dom = shown.stdout.decode()
    assert "<h1>Predicting &lt;/title&gt;&lt;b&gt;</h1>" in dom
    assert "&lt;img src=x" in section(dom, "confusion")
    assert not re.search(r"<(img|script|b|link|iframe)\b|https?:", dom)
    names = ["scores", "confusion", "curves", "importance", "effects", "doubtful", "margins", "calibration"]
    names += ["tuning", "columns"]
    assert re.findall(r'<section id="(\w+)"', dom) == names


@pytest.mark.skipif(not PUBLIC_FILES.is_dir(), reason="needs penguins.csv, titanic.csv and mpg.csv")
@pytest.mark.parametrize(
    ("command", "score", "least"),
    [
        ("penguins.csv -t species", "accuracy", 0.97),
        ("titanic.csv -t survived --drop alive", "accuracy", 0.79),
        ("mpg.csv -t mpg", "r2", 0.85),
    ],
)
def test_public_tables(command, score, least, run):
    name, *options = command.split()
    summary = json.loads(run("fit", PUBLIC_FILES / name, "--json", *options))
    assert summary["held_out"]["scores"][score] >= least
    assert not summary["leaks"]
