"""Learning a kernel: its weights climb the marginal likelihood of a Gaussian process, a batch at a time."""
