"""Seeing what a model does, and why."""
