"""wm-predict: svm-predict's options, output file and summary."""

from collections.abc import Sequence

from widemargin.cli.libsvm.command import UsageError, device, integer, open_output, run, split_options, warn
from widemargin.formats.libsvm.text import open_text

USAGE = """\
Usage: wm-predict [options] test_file model_file output_file
Writes a LIBSVM model's prediction for each row, and prints how well they match the rows' labels.
The test file may be compressed (gzip, bz2, xz), or - for standard input.

options:
-b 0|1 : write probabilities too; the model must come from -b 1 (default 0)
-q : print no summary
--device cpu|cuda : cuda is an NVIDIA GPU (default cpu)
"""
NUMBERS_AT_ONCE = 2**21


def main(arguments: Sequence[str] | None = None) -> int:
    return run(_predict, USAGE, arguments)


def _predict(arguments: list[str]) -> None:
    options, files = split_options(arguments, {"b": 1, "q": 0, "-": 1})
    given = {flag[:2]: values for flag, *values in options}
    wants_probabilities = bool(integer("-b", *given.get("-b", ["0"])))
    where = device(*given["--"]) if "--" in given else "cpu"
    say = (lambda text: None) if "-q" in given else print
    if len(files) != 3:
        raise UsageError
    if files[:2] == ["-", "-"]:
        raise UsageError("Only one file can come from standard input")

    # The numeric code loads only when it is needed, so that --help and errors are instant.
    import numpy as np

    from widemargin.formats.libsvm.data import read_batches
    from widemargin.formats.libsvm.model import LibsvmModel

    with open_text(files[1]) as text:
        model = LibsvmModel.read(text)
    if wants_probabilities and not model.has_probabilities:
        # The misspelling is LIBSVM's.
        raise ValueError("Model does not support probabiliy estimates: train it with -b 1")

    from widemargin.cli.libsvm.prediction import accuracy, laplace_note, predict, regression_scores

    regresses = model.svm_type.endswith("svr")
    if model.has_probabilities and not wants_probabilities:
        say("Model supports probability estimates, but disabled in prediction.")
    if wants_probabilities and regresses and model.probA is not None:
        say(laplace_note(model.probA[0], ""))

    header = ""
    line = "%.17g\n"
    if wants_probabilities and not regresses:
        names = ["label", "normal", "outlier"] if model.label is None else ["labels", *map(str, model.label)]
        header = " ".join(names) + "\n"
        line = "%.17g" + " %g" * (len(names) - 1) + "\n"
    predictions, labels = [np.empty(0)], [np.empty(0)]
    with open_output(files[2], files[:2]) as file:
        file.write(header)
        for rows in read_batches(files[0], NUMBERS_AT_ONCE, line.count("%")):
            table = predict(model, rows, bool(header), where)
            file.write(line * len(table) % tuple(table.ravel().tolist()))
            predictions.append(table[:, 0].copy())
            labels.append(rows.labels)

    results = np.concatenate(predictions), np.concatenate(labels)
    if len(labels) == 1:
        warn(f"{files[0]} holds no rows")
    if regresses:
        error, correlation = regression_scores(*results)
        say(f"Mean squared error = {error} (regression)")
        say(f"Squared correlation coefficient = {correlation} (regression)")
    else:
        percentage, right = accuracy(*results)
        say(f"Accuracy = {percentage}% ({right}/{len(results[1])}) (classification)")
