"""Cross-validated search for C, γ and ε, with no scikit-learn."""
