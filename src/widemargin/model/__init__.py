"""A fitted model, and prediction with it."""

from widemargin.model.expansion import Model as Model  # Pickles of 0.1 look for it here.
