"""LIBSVM's model file, as it stands: a header of keys and values, then the support vectors."""

from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from widemargin.formats.libsvm.data import LibsvmRows, read_rows, write_rows
from widemargin.formats.libsvm.text import KERNEL_PARAMETERS, MAX_INDEX, SVM_TYPES, Text, is_whole, quote

_NAMES = {"svm_type": SVM_TYPES, "kernel_type": tuple(KERNEL_PARAMETERS)}
_LOWEST_WHOLE = {"degree": 0, "nr_class": 0, "total_sv": 0, "nr_sv": 0, "label": -MAX_INDEX - 1}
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
        header = _read_header(text)
        _check_header(text, header)
        keys: dict[str, Any] = {key: each if key in _LISTS else each.item() for key, each in header.items()}
        rows = read_rows(text, keys.pop("nr_class") - 1)
        if len(rows) != (total := keys.pop("total_sv")):
            raise text.error(f"total_sv is {total}, but {len(rows)} support vectors follow; is it cut short?")
        if not text.ends_with_newline and _last_row_is_cut(rows, keys["svm_type"]):
            raise text.error("the file seems cut short; if it is whole, end its last line with a line break")
        if keys["kernel_type"] == "precomputed":
            cause = "a precomputed model's row must hold only 0:serial_number"
            rows.refuse(np.diff(rows.indptr) != 1, cause)
            rows.refuse((rows.indices != 0) | ~is_whole(rows.values, lowest=1), cause)
        return cls(rows=rows, **keys)


def _last_row_is_cut(rows: LibsvmRows, svm_type: str) -> bool:
    """Whether the rest of the model shows that its last row lacks something. Lost digits may not show."""
    if len(rows) == 0:
        return False
    counts = np.diff(rows.indptr)
    last_indices = np.where(counts > 0, np.concatenate(([-1], rows.indices))[rows.indptr[1:]], -1)
    others = last_indices[:-1]
    if len(others) >= _ROWS_THAT_SET_A_PATTERN and others.min() == others.max() > last_indices[-1]:
        return True
    # A row with no features may have been cut within its coefficients, which then do not add up to zero.
    unbalanced = abs(rows.leading.sum()) > _COEFFICIENT_ROUNDING * np.abs(rows.leading).max(initial=0)
    return bool(counts[-1] == 0 and svm_type != "one_class" and unbalanced)


def _read_header(text: Text) -> dict[str, np.ndarray]:
    header = {}
    while (words := text.words()) != ["SV"]:
        if not words:
            raise text.error("the model ends before its line 'SV'")
        key, *values = words
        if key in header:
            raise text.error(f"{key} is given twice")
        if key in _NAMES:
            if len(values) != 1 or values[0] not in _NAMES[key]:
                raise text.error(f"{key} must be one of {', '.join(_NAMES[key])}")
            header[key] = np.array(values)
        elif key == "rho" and values in (["inf"], ["-inf"]):  # LIBSVM's one-class model for ν = 1.
            header[key] = np.array(values, float)
        elif key in _LOWEST_WHOLE:
            numbers = np.array(text.numbers(values))
            if not is_whole(numbers, _LOWEST_WHOLE[key]).all():
                raise text.error(f"{key} needs whole numbers from {_LOWEST_WHOLE[key]} to {MAX_INDEX}")
            header[key] = numbers.astype(np.int64)
        elif key in (*_LISTS, "gamma", "coef0"):
            header[key] = np.array(text.numbers(values))
        else:
            raise text.error(f"unknown text in model file: {quote(key)}")
    return header


def _check_header(text: Text, header: dict[str, np.ndarray]) -> None:
    unexpected = set(header)

    def need(*keys: str, size: int = 1) -> None:
        for key in keys:
            if key not in header:
                raise text.error(f"the header has no {key}")
            if len(header[key]) != size:
                raise text.error(f"the header's {key} has {len(header[key])} values instead of {size}")
        unexpected.difference_update(keys)

    need("svm_type", "kernel_type", "nr_class", "total_sv")
    need(*KERNEL_PARAMETERS[header["kernel_type"].item()], *header.keys() & {"degree", "gamma", "coef0"})
    svm_type = header["svm_type"].item()
    n_classes = header["nr_class"].item()
    n_pairs = n_classes * (n_classes - 1) // 2
    if n_classes == 0 or (n_classes != 2 and not svm_type.endswith("svc")):
        raise text.error(f"a {svm_type} model cannot have nr_class {n_classes}")
    if header.get("gamma", 0) < 0:
        raise text.error("gamma is negative")
    need("rho", size=n_pairs)
    if svm_type.endswith("svc"):
        need("label", "nr_sv", size=n_classes)
        if "probA" in header or "probB" in header:
            need("probA", "probB", size=n_pairs)
        if len(np.unique(header["label"])) != n_classes:
            raise text.error("the header has a label twice")
        if header["nr_sv"].sum() != header["total_sv"]:
            raise text.error("the header's nr_sv does not add up to total_sv")
    elif svm_type == "one_class" and "prob_density_marks" in header:
        need("prob_density_marks", size=10)
    elif svm_type.endswith("svr") and "probA" in header:
        need("probA")
    if unexpected:
        raise text.error(f"a {svm_type} model cannot have {min(unexpected)}")
