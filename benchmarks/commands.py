"""Time whole processes of wm-train, wm-predict and wm-scale beside LIBSVM's commands.

    python benchmarks/commands.py [TRAINING_FILE TEST_FILE] [--options="-c 8 -g 0.5"] [--only train] [--alone]

Without files it generates 20,000 sparse rows. Both predictors read the same model. Each time is the least
of five runs, or of as many as start within three seconds.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np


def generated(folder, name, n, seed):
    """Twelve questions with ten answers each, one-hot, and a noisy class."""
    rng = np.random.default_rng(seed)
    indices = np.minimum(rng.geometric(0.4, (n, 12)), 10) + 10 * np.arange(12)
    labels = np.where(np.sin(indices**2).sum(axis=1) + rng.normal(size=n) > 0, 1, -1)
    lines = (f"{y} " + " ".join(f"{i}:1" for i in row) + "\n" for y, row in zip(labels, indices, strict=True))
    (folder / name).write_text("".join(lines))
    return folder / name


def timed(*command):
    """The least seconds, and what the command printed."""
    times = []
    while len(times) < 5 and sum(times) < 3:
        start = time.perf_counter()
        output = subprocess.run(command, check=True, capture_output=True).stdout
        times.append(time.perf_counter() - start)
    return min(times), output


def main(folder):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("files", nargs="*")
    parser.add_argument("--options", default="", help="for both trainers")
    parser.add_argument("--only", choices=["train", "predict", "scale"], action="append")
    parser.add_argument("--alone", action="store_true", help="do not run LIBSVM's commands")
    given = parser.parse_args()
    train, test = given.files or (generated(folder, "train", 20_000, 0), generated(folder, "test", 10_000, 1))
    jobs = {
        "train": lambda side: [*given.options.split(), train, folder / f"{side}.model"],
        "predict": lambda side: [test, folder / "wm.model", folder / "predictions"],
        "scale": lambda side: [train],
    }
    ours = Path(sys.executable).parent
    for name, arguments in jobs.items():  # The first run ever compiles.
        subprocess.run([ours / f"wm-{name}", *arguments("wm")], check=True, capture_output=True)

    print(f"import sklearn.svm: {timed(sys.executable, '-c', 'import sklearn.svm')[0]:.2f} s")
    for name in given.only or jobs:
        arguments = jobs[name]
        seconds, output = timed(ours / f"wm-{name}", *arguments("wm"))
        line = f"wm-{name}: {seconds:.2f} s"
        if not given.alone and shutil.which(f"svm-{name}"):
            their_seconds, theirs = timed(f"svm-{name}", *arguments("svm"))
            line += f", svm-{name}: {their_seconds:.2f} s, ratio {their_seconds / seconds:.2f}"
            if name == "train":
                line += f"; {objective(output)} against {objective(theirs)}"
            else:
                line += "; the same output" if output == theirs else "; THE OUTPUT DIFFERS"
        print(line, flush=True)


def objective(report):
    values = [float(part.split(b",")[0]) for part in report.split(b"obj = ")[1:]]
    return f"{sum(values):.7g}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
