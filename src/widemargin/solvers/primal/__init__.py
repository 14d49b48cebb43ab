"""The primal objective, and Newton's method on it."""
