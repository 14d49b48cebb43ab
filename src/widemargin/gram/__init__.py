"""The kernel matrix, computed tile by tile and never formed."""
