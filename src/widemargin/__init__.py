"""Support vector machines, trained by sequential minimal optimization to a verified optimum."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from widemargin.runtime.forks import no_fork

if TYPE_CHECKING:
    from widemargin.estimators.classifiers import SVC as SVC
    from widemargin.estimators.classifiers import NuSVC as NuSVC
    from widemargin.estimators.linear import LinearSVC as LinearSVC
    from widemargin.estimators.linear import LinearSVR as LinearSVR
    from widemargin.estimators.linear import l1_min_c as l1_min_c
    from widemargin.estimators.one_class import OneClassSVM as OneClassSVM
    from widemargin.estimators.regressors import SVR as SVR
    from widemargin.estimators.regressors import NuSVR as NuSVR
    from widemargin.estimators.relevance import RelevanceScaler as RelevanceScaler
    from widemargin.estimators.scales import ScaleWarning as ScaleWarning
    from widemargin.estimators.tuned import SVCCV as SVCCV
    from widemargin.estimators.tuned import SVRCV as SVRCV
    from widemargin.formats.native.file import load as load
    from widemargin.formats.native.file import save as save
    from widemargin.formats.onnx.export import to_onnx as to_onnx
    from widemargin.inspection.explain import explain as explain
    from widemargin.inspection.trace import trace as trace
    from widemargin.tables.estimator import TableSVM as TableSVM

# Each public name and its module. They load on first use, so that the commands start without scikit-learn.
_HOMES = {
    "SVC": "estimators.classifiers",
    "NuSVC": "estimators.classifiers",
    "SVR": "estimators.regressors",
    "NuSVR": "estimators.regressors",
    "OneClassSVM": "estimators.one_class",
    "LinearSVC": "estimators.linear",
    "LinearSVR": "estimators.linear",
    "l1_min_c": "estimators.linear",
    "SVCCV": "estimators.tuned",
    "SVRCV": "estimators.tuned",
    "RelevanceScaler": "estimators.relevance",
    "explain": "inspection.explain",
    "TableSVM": "tables.estimator",
    "trace": "inspection.trace",
    "ScaleWarning": "estimators.scales",
    "kernels": "kernels",
    "load": "formats.native.file",
    "save": "formats.native.file",
    "to_onnx": "formats.onnx.export",
    "plot": "plot",
}
__all__ = [name for name in _HOMES if name != "plot"]  # `import *` must work without matplotlib.


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'widemargin' has no attribute {name!r}")
    with no_fork():
        module = import_module(f"widemargin.{_HOMES[name]}")
    globals()[name] = getattr(module, name, module)  # `kernels` and `plot` are themselves modules.
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
