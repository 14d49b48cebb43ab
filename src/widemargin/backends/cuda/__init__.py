"""Kernel values on an NVIDIA GPU, under the host's solver."""
