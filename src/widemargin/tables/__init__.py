"""From a table as people keep it to the matrix that an SVM needs, and back to predictions."""
