"""wm-train: svm-train's options, report and model file."""

from collections.abc import Sequence
from pathlib import Path

from widemargin.cli.libsvm.command import UsageError, open_output, run
from widemargin.cli.libsvm.settings import parse

USAGE = """\
Usage: wm-train [options] training_file [model_file]
Trains an SVM on rows of the form "label index:value ...", and writes a LIBSVM model.
The file may be compressed (gzip, bz2, xz), or - for standard input.

options:
-s svm_type : the problem (default 0)
    0 C-SVC, 1 nu-SVC, 2 one-class, 3 epsilon-SVR, 4 nu-SVR
-t kernel_type : the kernel (default 2)
    0 linear       u.v
    1 polynomial   (gamma u.v + coef0)^degree
    2 Gaussian     exp(-gamma |u - v|^2)
    3 sigmoid      tanh(gamma u.v + coef0)
    4 precomputed  row i is "label 0:i 1:K(i,1) 2:K(i,2) ..."
-d degree : (default 3)
-g gamma : (default 1 / the largest index)
-r coef0 : (default 0)
-c cost : C, for -s 0, 3 and 4 (default 1)
-n nu : for -s 1, 2 and 4 (default 0.5)
-p epsilon : half the width of the tube, for -s 3 (default 0.1)
-m megabytes : the most to spend on keeping kernel values (default 100)
-e tolerance : the largest KKT gap at the end (default 0.001)
-h 0|1 : use shrinking (default 1)
-b 0|1 : fit probabilities too (default 0)
-wi weight : multiply C by this for the class with label i, for -s 0: -w1 2 -w-1 5
-v n : print the score of n-fold cross-validation, and write no model
-q : do not report on the training
--device cpu|cuda : cuda is an NVIDIA GPU (default cpu)
"""


def main(arguments: Sequence[str] | None = None) -> int:
    return run(_train, USAGE, arguments)


def _train(arguments: list[str]) -> None:
    settings, files = parse(arguments)
    if len(files) not in (1, 2):
        raise UsageError
    if files == ["-"] and not settings.folds:
        raise UsageError("Name the model file when the rows come from standard input")

    # The numeric code loads only when it is needed, so that --help and errors are instant.
    from widemargin.formats.libsvm.data import read_data

    rows = read_data(files[0])

    from widemargin.cli.libsvm.folds import cross_validate
    from widemargin.cli.libsvm.training import check_rows, fit

    check_rows(settings, rows)
    if not settings.gamma and rows.indices.any():
        settings.gamma = 1 / int(rows.indices.max())
    if settings.folds:
        cross_validate(settings, rows, settings.folds)
    else:
        with open_output(files[1] if files[1:] else f"{Path(files[0]).name}.model", files[:1]) as file:
            fit(settings, rows).write(file)
