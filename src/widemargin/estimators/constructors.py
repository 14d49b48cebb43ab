"""The parameters that estimators share, and the constructor that is made from a class's parameters."""

import inspect
from dataclasses import field, make_dataclass
from typing import ClassVar, TypeVar, dataclass_transform

from widemargin.estimators.aliases import ClassWeight, KernelLike, Seed

Kind = TypeVar("Kind", bound="type[HasParameters]")


@dataclass_transform(kw_only_default=True, eq_default=False)
class HasParameters:
    """A subclass's parameters are its public annotated attributes, and those of its bases."""

    _POSITIONAL: ClassVar[tuple[str, ...]] = ()


def constructed(kind: Kind) -> Kind:
    """Give the class an `__init__` that only stores its parameters, as scikit-learn requires.

    The class does not become a dataclass: Dask copies and hashes those by their fields, and so drops the fit.
    """
    own, *bases = [owner for owner in kind.__mro__ if issubclass(owner, HasParameters)]
    fields = {
        name: (name, annotation, field(default=getattr(kind, name), kw_only=name not in kind._POSITIONAL))
        for owner in (own, *reversed(bases))
        for name, annotation in inspect.get_annotations(owner).items()
        if not name.startswith("_") and not name.endswith("_")
    }
    made = make_dataclass(kind.__name__, fields.values(), namespace={"__doc__": "-"}, eq=False, repr=False)
    kind.__init__ = vars(made)["__init__"]  # type: ignore[method-assign]
    return kind


class KernelParameters(HasParameters):
    kernel: KernelLike = "rbf"
    degree: int = 3
    coef0: float = 0.0
    shrinking: bool = True
    tol: float = 1e-3
    cache_size: float = 200
    verbose: bool | int = False
    max_iter: int = -1
    max_time: float | None = None
    n_jobs: int | None = None
    device: str = "cpu"


class ClassParameters(KernelParameters):
    probability: bool | str = False
    class_weight: ClassWeight = None
    decision_function_shape: str = "ovr"
    break_ties: bool = False
    random_state: Seed = None
