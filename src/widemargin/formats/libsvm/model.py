"""LIBSVM's model file, as it stands: a header of keys and values, then the support vectors."""

from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from widemargin.formats.libsvm.data import LibsvmRows, read_rows, write_rows
from widemargin.formats.libsvm.text import KERNEL_PARAMETERS, MAX_INDEX, SVM_TYPES, Text, quote

_NAMES = {"svm_type": SVM_TYPES, "kernel_type": tuple(KERNEL_PARAMETERS)}
_COUNTS = ("degree", "nr_class", "total_sv", "nr_sv")
_LISTS = ("rho", "label", "probA", "probB", "prob_density_marks", "nr_sv")
_ROWS_THAT_SET_A_PATTERN = 10  # If so many all end at one index, a last row that ends earlier was cut.
_COEFFICIENT_ROUNDING = 1e-5  # Relative; some writers keep only six digits.


@dataclass(frozen=True)
class LibsvmModel:
    """The file's keys under their own names. The rows' leading numbers are the coefficients."""

    svm_type: str
    kernel_type: str
    rows: LibsvmRows
    rho: np.ndarray
    degree: int = 3
    gamma: float = 0.0
    coef0: float = 0.0
    label: np.ndarray | None = None
    probA: np.ndarray | None = None
    probB: np.ndarray | None = None
    prob_density_marks: np.ndarray | None = None
    nr_sv: np.ndarray | None = None

    @property
    def has_probabilities(self) -> bool:
        return self.probA is not None or self.prob_density_marks is not None

    @property
    def sigmoids(self) -> np.ndarray:
        """[pair, (A, B)]."""
        return np.array([self.probA, self.probB]).T

    def write(self, file: IO[str]) -> None:
        header = {key: [getattr(self, key)] for key in KERNEL_PARAMETERS[self.kernel_type]}
        header |= {"nr_class": [self.rows.leading.shape[1] + 1], "total_sv": [len(self.rows)]}
        header |= {key: getattr(self, key) for key in _LISTS if getattr(self, key) is not None}
        file.write(f"svm_type {self.svm_type}\nkernel_type {self.kernel_type}\n")
        for key, values in header.items():
            file.write(key + "".join(f" {value:.17g}" for value in values) + "\n")
        file.write("SV\n")
        write_rows(file, self.rows, "%r")  # LIBSVM rounds to 8 digits here, which changes the model.

    @classmethod
    def read(cls, text: Text) -> "LibsvmModel":
        names, numbers = _read_header(text)
        _check_header(text, names, numbers)
        n_classes, total = (int(numbers.pop(key)[0]) for key in ("nr_class", "total_sv"))
        rows = read_rows(text, n_classes - 1)
        if len(rows) != total:
            raise text.error(f"total_sv is {total}, but {len(rows)} support vectors follow; is it cut short?")
        if not text.ends_with_newline and _last_row_is_cut(rows, names["svm_type"]):
            raise text.error("the file seems cut short; if it is whole, end its last line with a line break")
        if names["kernel_type"] == "precomputed":
            cause = "a precomputed model's row must hold only 0:serial_number"
            rows.refuse(np.diff(rows.indptr) != 1, cause)
            serials = rows.values
            is_serial = (serials >= 1) & (serials <= MAX_INDEX) & (serials % 1 == 0)
            rows.refuse((rows.indices != 0) | ~is_serial, cause)
        fields: dict[str, Any] = {
            key: values if key in _LISTS else values.item() for key, values in numbers.items()
        }
        return cls(names["svm_type"], names["kernel_type"], rows, **fields)


def _last_row_is_cut(rows: LibsvmRows, svm_type: str) -> bool:
    """Whether the rest of the model shows that its last row lacks something. Lost digits may not show."""
    if len(rows) == 0:
        return False
    counts = np.diff(rows.indptr)
    last_indices = np.where(counts > 0, np.concatenate(([-1], rows.indices))[rows.indptr[1:]], -1)
    others, last = last_indices[:-1], last_indices[-1]
    if len(others) >= _ROWS_THAT_SET_A_PATTERN and others.min() == others.max() > last:
        return True
    # A row with no features may have been cut within its coefficients, which then do not add up to zero.
    unbalanced = abs(rows.leading.sum()) > _COEFFICIENT_ROUNDING * np.abs(rows.leading).max(initial=0)
    return bool(counts[-1] == 0 and svm_type != "one_class" and unbalanced)


def _read_header(text: Text) -> tuple[dict[str, str], dict[str, np.ndarray]]:
    names: dict[str, str] = {}
    numbers: dict[str, np.ndarray] = {}
    while (words := text.words()) != ["SV"]:
        if not words:
            raise text.error("the model ends before its line 'SV'")
        key, *values = words
        if key in names or key in numbers:
            raise text.error(f"{key} is given twice")
        if key in _NAMES:
            if len(values) != 1 or values[0] not in _NAMES[key]:
                raise text.error(f"{key} must be one of {', '.join(_NAMES[key])}")
            names[key] = values[0]
        elif key == "rho" and values in (["inf"], ["-inf"]):  # LIBSVM's one-class model for ν = 1.
            numbers[key] = np.array([float(values[0])])
        elif key in (*_COUNTS, "label"):
            whole = np.array(text.numbers(values))
            lowest = -MAX_INDEX - 1 if key == "label" else 0
            if ((whole % 1 != 0) | (whole < lowest) | (whole > MAX_INDEX)).any():
                raise text.error(f"{key} needs whole numbers from {lowest} to {MAX_INDEX}")
            numbers[key] = whole.astype(np.int64)
        elif key in (*_LISTS, "gamma", "coef0"):
            numbers[key] = np.array(text.numbers(values))
        else:
            raise text.error(f"unknown text in model file: {quote(key)}")
    return names, numbers


def _check_header(text: Text, names: dict[str, str], numbers: dict[str, np.ndarray]) -> None:
    def need(**sizes: int) -> None:
        for key, size in sizes.items():
            if key not in numbers:
                raise text.error(f"the header has no {key}")
            if len(numbers[key]) != size:
                raise text.error(f"the header's {key} has {len(numbers[key])} values instead of {size}")
            checked.add(key)

    checked: set[str] = set()
    for key in _NAMES.keys() - names.keys():
        raise text.error(f"the header has no {key}")
    need(nr_class=1, total_sv=1, **dict.fromkeys(KERNEL_PARAMETERS[names["kernel_type"]], 1))
    need(**{key: 1 for key in ("degree", "gamma", "coef0") if key in numbers})
    svm_type = names["svm_type"]
    n_classes = int(numbers["nr_class"][0])
    classifies = svm_type.endswith("svc")
    n_pairs = n_classes * (n_classes - 1) // 2
    if n_classes == 0 or (n_classes != 2 and not classifies):
        raise text.error(f"a {svm_type} model cannot have nr_class {n_classes}")
    if "gamma" in checked and numbers["gamma"][0] < 0:
        raise text.error("gamma is negative")
    need(rho=n_pairs)
    if classifies:
        need(label=n_classes, nr_sv=n_classes)
        if "probA" in numbers or "probB" in numbers:
            need(probA=n_pairs, probB=n_pairs)
        if len(np.unique(numbers["label"])) != n_classes:
            raise text.error("the header has a label twice")
        if numbers["nr_sv"].sum() != numbers["total_sv"][0]:
            raise text.error("the header's nr_sv does not add up to total_sv")
    elif svm_type == "one_class" and "prob_density_marks" in numbers:
        need(prob_density_marks=10)
    elif svm_type.endswith("svr") and "probA" in numbers:
        need(probA=1)
    for key in numbers.keys() - checked:
        raise text.error(f"a {svm_type} model cannot have {key}")
