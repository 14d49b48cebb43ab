"""Pictures of models, of Platt's algorithm and of searches. Each takes `ax`, or makes its own figure."""

from importlib.util import find_spec

if find_spec("matplotlib") is None:
    raise ModuleNotFoundError("widemargin.plot needs matplotlib: pip install matplotlib", name="matplotlib")

from widemargin.plot.boundaries import boundary, gallery
from widemargin.plot.curves import convergence, losses
from widemargin.plot.heat_map import search
from widemargin.plot.steps import animation, smo_step

__all__ = ["animation", "boundary", "convergence", "gallery", "losses", "search", "smo_step"]
