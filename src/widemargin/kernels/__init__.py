"""Kernels: the named ones, their algebra, and Mercer's condition."""

from widemargin.kernels.algebra import OnColumns, Product, Scaled, Sum, Weighted
from widemargin.kernels.base import Kernel
from widemargin.kernels.mercer import MercerCheck, check_mercer
from widemargin.kernels.named import RBF, Laplacian, Linear, Polynomial, Sigmoid, by_name

__all__ = [
    "RBF",
    "Kernel",
    "Laplacian",
    "Linear",
    "MercerCheck",
    "OnColumns",
    "Polynomial",
    "Product",
    "Scaled",
    "Sigmoid",
    "Sum",
    "Weighted",
    "by_name",
    "check_mercer",
]
