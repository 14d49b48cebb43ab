"""The solver in the primal, on a factor of the kernel. It holds w, and so keeps the digits that β cannot."""
