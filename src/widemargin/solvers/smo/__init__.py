"""SMO on working sets, with Newton steps on their free variables."""
