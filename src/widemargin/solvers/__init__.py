"""Solvers of the dual problem."""
