"""Race widemargin against whichever of Intel's extension, LIBSVM and scikit-learn are installed.

    python benchmarks/race [NAME ...] [--data FOLDER] [--peer-python PYTHON] [--write]

Each runs in a process of its own, with all cores. A ratio is the fastest correct peer's time over ours. The
exit status is 1 if one of our models misses its tolerance in float64.
"""

import argparse
import json
import re
import subprocess
import sys
import time
from pathlib import Path
from statistics import geometric_mean
from threading import Timer

from contender import OURS, PEERS
from workloads import available

HERE = Path(__file__).parent
DOCS = HERE.parents[1] / "docs"
TOL = 1e-3
HEADER = """\
| Workload | Rows | Fit, s | Fastest peer, s | Ratio | Predict, ms | Ratio | Fit / floor | Peak MB |
|---|--:|--:|--:|--:|--:|--:|--:|--:|
"""


def run(python, contender, name, folder, limit):
    """Its result and how long its timed part took, or None if that passes the limit."""
    command = [python, HERE / "contender.py", contender, name, *([folder] if folder else [])]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        timer, result, seconds = Timer(limit, process.kill), None, 0.0
        for line in process.stdout:
            if line == "ready\n":
                seconds = -time.monotonic()
                timer.start()
            elif line == "timed\n":
                seconds += time.monotonic()
                timer.cancel()
            elif line.startswith("{"):
                result = json.loads(line) | {"name": contender, "seconds": seconds}
        timer.cancel()
    return result


def race(name, peers, given):
    ours, theirs = run(sys.executable, OURS, name, given.data, 3600), []
    for peer in peers:  # One that is far behind another cannot change the ratios.
        limit = min((1.5 * each["seconds"] for each in theirs), default=3600)
        result = run(given.peer_python, peer, name, given.data, limit)
        if result and result["gap"] < 10 * TOL:
            theirs.append(result)
    fit, predict = (min(theirs, key=lambda each, key=key: each[key]) for key in ("fit", "predict"))
    return ours | {"peer": fit, "ratios": (fit["fit"] / ours["fit"], predict["predict"] / ours["predict"])}


def table_row(name, ours):
    peer, (fit, predict) = ours["peer"], ours["ratios"]
    return (
        f"| {name} | {ours['rows']:,} | {ours['fit']:.2g} | {peer['fit']:.2g} ({peer['name']}) | {fit:.1f}× "
        f"| {1e3 * ours['predict']:.3g} | {predict:.1f}× | {ours['fit'] / ours['floor']:.1f} "
        f"| {ours['megabytes']:.0f}, {peer['megabytes']:.0f} |\n"
    )


def draw(results, path):
    from matplotlib.figure import Figure

    names = sorted(results, key=lambda name: results[name]["ratios"][0])
    figure = Figure((8, 1 + 0.23 * len(names)), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for k, (ax, title, colour) in enumerate(
        zip(panels, ("fit", "predict"), ("#0072B2", "#E69F00"), strict=True)
    ):
        ratios = [results[name]["ratios"][k] for name in names]
        bars = ax.barh(names, [ratio - 1 for ratio in ratios], left=1, color=colour)
        ax.bar_label(bars, [f"{ratio:.{int(ratio < 10)}f}×" for ratio in ratios], padding=3, fontsize=8)
        ax.set(xscale="log", xlim=(min(1, *ratios), 2 * max(ratios)), ylim=(-0.7, len(names) - 0.3))
        ax.set(
            title=f"{title}: {geometric_mean(ratios):.0f}× in geometric mean",
            xlabel="times faster than the fastest peer",
        )
        ax.xaxis.set_major_formatter("{x:g}×")
        ax.spines[["top", "right"]].set_visible(False)
        ax.tick_params(axis="y", length=0, labelsize=9)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--data", type=Path, help="a folder of public sets; see docs/performance.md")
    parser.add_argument("--peer-python", default=sys.executable, help="an interpreter that has the peers")
    parser.add_argument("--write", action="store_true", help="put the table and chart into the docs")
    given = parser.parse_args()
    probe = "import sys, importlib.util as u; sys.exit(not u.find_spec(sys.argv[1]))"
    peers = [
        peer
        for peer, module in PEERS.items()
        if not subprocess.call([given.peer_python, "-c", probe, module])
    ]

    print(HEADER, end="")
    results, table = {}, HEADER
    for name in given.names or available(given.data):
        results[name] = race(name, peers, given)
        table += table_row(name, results[name])
        print(table_row(name, results[name]), end="", flush=True)
    fit, predict = map(geometric_mean, zip(*(each["ratios"] for each in results.values()), strict=True))
    gap = max(each["gap"] for each in results.values())
    summary = f"\nIn geometric mean, fit is {fit:.1f}× and predict {predict:.1f}× faster. "
    summary += f"Our largest KKT gap is {gap:.2e}.\n"
    print(summary, end="")
    if given.write:
        page = DOCS / "performance.md"
        page.write_text(
            re.sub(r"(?s)(?<=<!-- race -->\n).*(?=<!-- /race -->)", table + summary, page.read_text("utf-8")),
            "utf-8",
        )
        draw(results, DOCS / "pictures" / "race.png")
    return int(gap > TOL)


if __name__ == "__main__":
    sys.exit(main())
