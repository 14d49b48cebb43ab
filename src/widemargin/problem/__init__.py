"""The optimisation problems: one dual, and each SVM stated as it."""
