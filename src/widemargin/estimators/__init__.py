"""The estimators: scikit-learn's conventions, and nothing else."""
