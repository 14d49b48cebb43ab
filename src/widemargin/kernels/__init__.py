"""Kernels: the named ones and their algebra."""

from widemargin.kernels.base import Kernel
from widemargin.kernels.named import RBF, Laplacian, Linear, Polynomial, Sigmoid, by_name

__all__ = ["RBF", "Kernel", "Laplacian", "Linear", "Polynomial", "Sigmoid", "by_name"]
