"""Writes reference.md from the docstrings, which are in NumPy's style: python docs/write_reference.py."""

import inspect
import re
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import widemargin
from widemargin import kernels, plot
from widemargin.inspection.explanation import Explanation, PairExplanations
from widemargin.inspection.trace import Step
from widemargin.training.assembly import Convergence

PAGE = Path(__file__).with_name("reference.md")
INTRODUCTION = """\
# API reference

<!-- Written from the docstrings by `python docs/write_reference.py`. Change those, not this file. -->

[Estimators](#estimators) · [Tables](#tables) · [Functions](#functions) · [Results](#results) ·
[Kernels](#kernels) · [Pictures](#pictures) · [Warnings](#warnings)

Every name is imported from `widemargin`, except the results, which functions and fits return. The estimators
also have scikit-learn's `get_params`, `set_params` and metadata routing."""
ESTIMATORS = "SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "SVCCV", "SVRCV"
WIDTH = 100  # Of a signature's lines.

Entry = tuple[str, str, str]  # A name, its type and its meaning.


def sections(thing: object) -> dict[str, str]:
    """A docstring's sections by title. The text before the first has the title ""."""
    parts = ["", *re.split(r"^(\w+)\n-{3,}\n", inspect.getdoc(thing) or "", flags=re.MULTILINE)]
    return {title: text.strip() for title, text in zip(parts[::2], parts[1::2], strict=True)}


def entries(section: str) -> Iterator[Entry]:
    for head, meaning in re.findall(r"^(\S.*)((?:\n +.*)*)", section, re.MULTILINE):
        name, _, kind = head.partition(" : ")
        yield name, kind.partition(", default=")[0], meaning  # The signature shows the default.


def signature(name: str, function: Callable[..., object]) -> str:
    """Without annotations or `self`, and with a class as a default given by its name."""
    parameters = inspect.signature(function).parameters.values()
    bare = inspect.Signature([p.replace(annotation=p.empty) for p in parameters if p.name != "self"])
    return name + re.sub(r"<class '(.*?)'>", r"\1", str(bare))


def table(heads: Iterable[str], rows: Iterable[tuple[str, ...]]) -> str:
    """The first column is code, and a column with nothing in it is left out."""
    cells = [(f"`{name}`", *rest) for name, *rest in rows]
    if not cells:
        return ""
    columns = [(head, "---", *column) for head, *column in zip(heads, *cells, strict=True) if any(column)]
    lines = [
        [" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in zip(*columns, strict=True)
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def body(thing: object, without: Iterable[str] = ()) -> Iterator[str]:
    for title, text in sections(thing).items():
        if title == "":
            yield text
        elif title == "Examples":
            yield f"```pycon\n{text}\n```"
        elif title not in without:
            yield table([title, "Type", "Meaning"], entries(text))


def members(kind: type) -> dict[str, object]:
    """The public methods and properties that this package gives a class. A kernel's are under `Kernel`."""
    owners = [owner for owner in kind.__mro__ if owner.__module__.startswith("widemargin.")]
    names = {name for owner in owners for name in vars(owner) if re.fullmatch(r"[a-z]\w*|__call__", name)}
    if kernels.Kernel in owners[1:]:
        names -= set(dir(kernels.Kernel))
    return {name: getattr(kind, name) for name in sorted(names) if not name.endswith("_request")}


def parameters(kind: type) -> Iterator[Entry]:
    return entries(sections(kind).get("Parameters", ""))


def attributes(kind: type) -> Iterator[Entry]:
    yield from entries(sections(kind).get("Attributes", ""))
    for name, member in members(kind).items():
        if isinstance(member, property):
            yield name, "", sections(member)[""]


def methods(kind: type) -> Iterator[tuple[str, str]]:
    for name, member in members(kind).items():
        if inspect.isroutine(member):
            yield signature(name, member), "\n\n".join(body(member))


def shared(kinds: list[type], read: Callable[[type], Iterable[tuple[str, ...]]]) -> list[tuple[str, ...]]:
    """Each distinct entry once, followed by which of the classes have it."""
    owners = defaultdict(list)
    order: list[str] = []
    for kind in kinds:
        place = len(order)
        for entry in read(kind):
            owners[entry].append(kind.__name__)
            if entry[0] not in order:  # It stays after the entry that its text may refer to.
                order.insert(place, entry[0])
            place = order.index(entry[0]) + 1

    def in_words(names: list[str]) -> str:
        others = [kind.__name__ for kind in kinds if kind.__name__ not in names]
        if not others:
            return "all" if len(kinds) > 1 else ""
        return f"all but {', '.join(others)}" if len(others) < len(names) else ", ".join(names)

    rows = [(*entry, in_words(names)) for entry, names in owners.items()]
    return sorted(rows, key=lambda row: order.index(row[0]))


def contents(kinds: list[type]) -> Iterator[str]:
    """The parameters, attributes and methods of one class, or of several under headings of their own."""
    for title, read in ("Parameters", parameters), ("Attributes", attributes):
        yield f"### {title} of the estimators" * (len(kinds) > 1)
        yield table([title, "Type", "Meaning", "In"], shared(kinds, read))
    yield "### Methods of the estimators" * (len(kinds) > 1)
    for call, text, owners in shared(kinds, methods):
        yield f"**`{call}`**" + f" in {owners}" * bool(owners)
        yield text


def heading(name: str, thing: Callable[..., object]) -> Iterator[str]:
    yield f"### {name}"
    call = textwrap.fill(signature(name, thing), WIDTH, subsequent_indent="    ")
    yield f"```text\n{call}\n```"  # As Python, a formatter would rewrite it.


def described(module: object, names: Iterable[str], prefix: str = "") -> Iterator[str]:
    for name in names:
        thing = getattr(module, name)
        yield from heading(prefix + name, thing)
        if inspect.isclass(thing):
            yield from body(thing, without=["Parameters", "Attributes"])
            yield from [] if name in ESTIMATORS else contents([thing])
        else:
            yield from body(thing)


def blocks() -> Iterator[str]:
    yield INTRODUCTION
    yield "## Estimators"
    yield (
        "Their [parameters](#parameters-of-the-estimators), [attributes](#attributes-of-the-estimators) and\n"
        "[methods](#methods-of-the-estimators) are described together, after the last."
    )
    yield from described(widemargin, ESTIMATORS)
    yield from contents([getattr(widemargin, name) for name in ESTIMATORS])
    yield "## Linear estimators"
    yield from described(widemargin, ["LinearSVC", "LinearSVR"])
    yield "## Tables"
    yield from described(widemargin, ["TableSVM", "RelevanceScaler"])
    yield "## Functions"
    functions = [name for name in widemargin.__all__ if inspect.isfunction(getattr(widemargin, name))]
    yield from described(widemargin, functions)
    yield "## Results"
    for result in Convergence, Explanation, PairExplanations, Step:
        yield f"### {result.__name__}"
        yield from body(result, without=["Attributes"])
        yield from contents([result])
    yield "## Kernels"
    yield from described(kernels, sorted(kernels.__all__, key=lambda name: name != "Kernel"), "kernels.")
    yield "## Pictures"
    yield from body(plot)
    yield from described(plot, plot.__all__, "plot.")
    yield "## Warnings\n\n### ScaleWarning"
    yield from body(widemargin.ScaleWarning)


def reference() -> str:
    return "\n\n".join(filter(None, blocks())) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8", newline="\n")
