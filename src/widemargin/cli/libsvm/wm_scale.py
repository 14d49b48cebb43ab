"""wm-scale: svm-scale's options, output and range files."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from widemargin.cli.libsvm.command import UsageError, open_output, real, run, split_options, warn

USAGE = """\
Usage: wm-scale [options] data_file
Scales each feature linearly, and writes the rows to standard output.
The file may be compressed (gzip, bz2, xz), or - for standard input.

options:
-l lower : where each feature's minimum goes (default -1)
-u upper : where each feature's maximum goes (default 1)
-y y_lower y_upper : scale the labels too, to these limits
-s range_file : save the ranges, to scale other files alike
-r range_file : use saved ranges and limits
"""


def main(arguments: Sequence[str] | None = None) -> int:
    return run(_scale, USAGE, arguments)


def _scale(arguments: list[str]) -> None:
    options, files = split_options(arguments, {"l": 1, "u": 1, "y": 2, "s": 1, "r": 1})
    given = {flag[:2]: values for flag, *values in options}
    limits = real("-l", *given.get("-l", ["-1"])), real("-u", *given.get("-u", ["1"]))
    label_limits = (real("-y", given["-y"][0]), real("-y", given["-y"][1])) if "-y" in given else None
    if any(lower >= upper for lower, upper in (limits, label_limits or limits)):
        raise ValueError("inconsistent lower/upper specification")
    if "-s" in given and "-r" in given:
        raise ValueError("cannot use -r and -s simultaneously")
    if len(files) != 1:
        raise UsageError

    # NumPy loads only now, so that --help is instant.
    from widemargin.formats.libsvm.data import read_blocks, write_rows
    from widemargin.formats.libsvm.ranges import Ranges

    saved = Ranges.read(given["-r"][0]) if "-r" in given else None
    blocks = list(read_blocks(files[0]))
    if not any(blocks):
        warn(f"{files[0]} holds no rows")
    ranges = measured = Ranges.measure(blocks, limits, label_limits)
    if saved:
        ranges = saved
        if not saved.label_limits:
            ranges = replace(saved, label_limits=label_limits, label_range=measured.label_range)
        if dropped := sorted(set(measured.features.tolist()) - set(saved.features.tolist())):
            listed = ", ".join(map(str, dropped[:10]))
            listed += f" and {len(dropped) - 10} more" if len(dropped) > 10 else ""
            warn(f"{given['-r'][0]} has no range for these features, so they are left out: {listed}")

    for rows in blocks:  # Standard output cannot be taken back, so every error must come first.
        ranges.check(rows)
    with ExitStack() as stack:
        if "-s" in given:
            stack.enter_context(open_output(given["-s"][0], files)).write(ranges.text())
        after = 0
        for scaled in (scaled for rows in blocks for scaled in ranges.scale(rows)):
            write_rows(sys.stdout, scaled, "%g")
            after += len(scaled.values)
    before = sum(len(rows.values) for rows in blocks)
    if after > before:
        warn(f"scaling turned {before} entries into {after}; -l 0 keeps sparse, non-negative data sparse")
