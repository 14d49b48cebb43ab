"""svm-train's options, with its defaults and its checks."""

import math
from dataclasses import dataclass, field

from widemargin.cli.libsvm.command import UsageError, device, integer, real, split_options
from widemargin.formats.libsvm.text import KERNEL_PARAMETERS, SVM_TYPES

_REALS = {"g": "gamma", "r": "coef0", "c": "C", "n": "nu", "p": "epsilon", "m": "cache_size", "e": "tol"}
_INTEGERS = {"d": "degree", "h": "shrinking", "b": "probability", "v": "folds"}
_CHOICES = {"s": ("svm_type", SVM_TYPES), "t": ("kernel_type", tuple(KERNEL_PARAMETERS))}


@dataclass
class Settings:
    svm_type: str = "c_svc"
    kernel_type: str = "rbf"
    degree: int = 3
    gamma: float = 0.0  # 0 stands for 1/(the largest index).
    coef0: float = 0.0
    C: float = 1.0
    nu: float = 0.5
    epsilon: float = 0.1
    cache_size: float = 100.0
    tol: float = 1e-3
    shrinking: int = 1
    probability: int = 0
    weights: dict[int, float] = field(default_factory=dict)
    folds: int | None = None
    quiet: bool = False
    device: str = "cpu"

    @property
    def classifies(self) -> bool:
        return self.svm_type.endswith("svc")

    @property
    def regresses(self) -> bool:
        return self.svm_type.endswith("svr")

    def say(self, text: str) -> None:
        if not self.quiet:
            print(text)


def parse(arguments: list[str]) -> tuple[Settings, list[str]]:
    """The settings, and the file names that follow them."""
    arity = dict.fromkeys([*_REALS, *_INTEGERS, *_CHOICES, "w", "-"], 1) | {"q": 0}
    options, files = split_options(arguments, arity)
    settings = Settings()
    for flag, *values in options:
        letter = flag[1]
        if letter == "q":
            settings.quiet = True
        elif letter == "-":
            settings.device = device(*values)
        elif letter == "w":
            label = integer("the label in -wLABEL", flag[2:])
            settings.weights[label] = settings.weights.get(label, 1.0) * real(flag, *values)
        elif letter in _CHOICES:
            name, choices = _CHOICES[letter]
            number = integer(flag, *values)
            if not 0 <= number < len(choices):
                raise ValueError(f"unknown {name.replace('_', ' ')}")
            setattr(settings, name, choices[number])
        elif letter in _REALS:
            setattr(settings, _REALS[letter], real(flag, *values))
        else:
            setattr(settings, _INTEGERS[letter], integer(flag, *values))
    if settings.folds is not None and settings.folds < 2:
        raise UsageError("n-fold cross validation: n must >= 2")
    _check(settings)
    return settings, files


def _check(settings: Settings) -> None:
    svm_type = settings.svm_type
    uses = KERNEL_PARAMETERS[settings.kernel_type]
    uses_C = svm_type == "c_svc" or settings.regresses
    faults = {
        "gamma < 0": "gamma" in uses and settings.gamma < 0,
        "degree of polynomial kernel < 0": "degree" in uses and settings.degree < 0,
        "cache_size <= 0": settings.cache_size <= 0,
        "eps <= 0": settings.tol <= 0,
        "C <= 0": uses_C and settings.C <= 0,
        "nu <= 0 or nu > 1": svm_type in ("nu_svc", "one_class", "nu_svr") and not 0 < settings.nu <= 1,
        "p < 0": svm_type == "epsilon_svr" and settings.epsilon < 0,
        "shrinking != 0 and shrinking != 1": settings.shrinking not in (0, 1),
        "probability != 0 and probability != 1": settings.probability not in (0, 1),
        "a class weight must be above 0, and finite when multiplied by C": svm_type == "c_svc"
        and not all(0 < weight * settings.C < math.inf for weight in settings.weights.values()),
    }
    for message, is_wrong in faults.items():
        if is_wrong:
            raise ValueError(message)
