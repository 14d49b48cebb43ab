"""Pickles of 0.1 look for this class here."""

from widemargin.training.assembly import Convergence as Convergence
