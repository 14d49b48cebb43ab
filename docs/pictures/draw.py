"""Draws the manual's pictures: python docs/pictures/draw.py [FOLDER]."""

import io
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image, ImageSequence
from sklearn.datasets import load_breast_cancer, make_blobs, make_circles, make_moons
from sklearn.preprocessing import scale

from widemargin import SVC, SVCCV, SVR, NuSVC, OneClassSVM, explain, plot, trace
from widemargin.kernels import RBF, Laplacian, Linear, Polynomial
from widemargin.plot.plane import ONE_CLASS, TUBE, legend_handles
from widemargin.plot.style import INK, class_look, legend_below, tidied

MOONS = make_moons(140, noise=0.27, random_state=3)
FEW_MOONS = make_moons(36, noise=0.16, random_state=2)


def panels(count, height, width=9.0):
    figure, axes = plt.subplots(1, count, figsize=(width, height), layout="constrained")
    return figure, [tidied(ax) for ax in axes]


def bare_boundary(ax, title, model, X, y=None):
    plot.boundary(model.fit(X, y), X, y, ax=ax, legend=False).set(xticks=[], yticks=[])
    ax.set_title(title, loc="left", fontsize="medium")
    return model


def margins():
    rng = np.random.default_rng(11)
    y = np.repeat([-1, 1], 22)
    X = rng.normal(size=(44, 2)) * [0.85, 1.0] + np.outer(y, [2.3, 0.9])
    figure, (left, right) = panels(2, 3.9)
    hard = bare_boundary(left, "Hard margin: C = ∞", SVC(kernel="linear", C=np.inf), X, y)
    w, b = hard.coef_[0], hard.intercept_[0]
    middle = np.array([-(b + 2.1 * w[1]) / w[0], 2.1])
    across = {"arrowstyle": "<|-|>", "color": INK, "shrinkA": 0, "shrinkB": 0}
    left.annotate("", middle + w / (w @ w), middle - w / (w @ w), arrowprops=across)
    left.annotate("2/‖w‖", middle - 0.55 * w / (w @ w), (-10, 9), textcoords="offset points", ha="center")

    X = X.copy()
    X[[0, 1, 22, 23]] = [[1.5, -1.3], [-1.7, 1.6], [-0.3, -0.9], [-0.4, 2.3]]
    soft = bare_boundary(right, "Soft margin: each line is a slack ξ/‖w‖", SVC(kernel="linear", C=0.3), X, y)
    w = soft.coef_[0]
    for x, label, slack in zip(X, y, explain(soft, X, y).slack, strict=True):
        ends = np.column_stack([x, x + label * slack * w / (w @ w)])
        right.plot(*ends, color=class_look(int(label > 0))[0], linewidth=1.3, zorder=1)
    legend_below(figure, legend_handles(["y = −1", "y = +1"]), 8)


def kernel_trick():
    X, y = make_circles(90, noise=0.11, factor=0.45, random_state=1)
    _, (left, right) = panels(2, 3.9, 7.6)
    bare_boundary(left, "Flat among the squares…", SVC(kernel="linear", C=30), X**2, y)
    bare_boundary(right, "…is curved among the rows", SVC(kernel=lambda A, B: A**2 @ (B**2).T, C=30), X, y)
    left.set(xlabel="x₁²", ylabel="x₂²", aspect="auto", box_aspect=1)
    right.set(xlabel="x₁", ylabel="x₂", aspect="auto", box_aspect=1)


def kernels():
    _, axes = plt.subplots(2, 3, figsize=(9, 4.1), layout="constrained")
    named = {
        "Polynomial(3, coef0=1)": Polynomial(3, coef0=1),
        "RBF()": RBF(),
        "Laplacian(0.5)": Laplacian(0.5),
        "Linear() + 0.1 * RBF(20)": Linear() + 0.1 * RBF(20),
        "RBF(2).on(0) + Linear().on(1)": RBF(2).on(0) + Linear().on(1),
        "RBF(2).on(0) * RBF(0.1).on(1)": RBF(2).on(0) * RBF(0.1).on(1),
    }
    for ax, (name, kernel) in zip(axes.flat, named.items(), strict=True):
        bare_boundary(tidied(ax), name, SVC(kernel=kernel, C=5), *make_moons(60, noise=0.2, random_state=3))


def tube():
    rng = np.random.default_rng(4)
    X = rng.uniform(0, 7, (60, 1))
    y = np.sin(X[:, 0]) + rng.normal(0, 0.2, 60)
    figure, axes = panels(2, 3.4)
    for ax, epsilon in zip(axes, (0.1, 0.35), strict=True):
        bare_boundary(ax, f"ε = {epsilon}", SVR(C=3, epsilon=epsilon, gamma=0.4), X, y)
    axes[1].sharey(axes[0])
    legend_below(figure, legend_handles(captions=TUBE), 5)


def nu():
    figure, axes = panels(3, 2.6)
    for ax, share in zip(axes, (0.2, 0.4, 0.7), strict=True):
        model = bare_boundary(ax, f"ν = {share}", NuSVC(nu=share, gamma=1), *MOONS)
        ax.set_title(f"{len(model.support_) / len(MOONS[1]):.0%} support", loc="right", fontsize="small")
    legend_below(figure, legend_handles(["y = −1", "y = +1"]), 8)


def one_class():
    X, _ = make_blobs(120, centers=[[-2, -0.6], [2, 0.6]], cluster_std=0.85, random_state=5)
    figure, axes = panels(2, 2.9)
    for ax, share in zip(axes, (0.1, 0.4), strict=True):
        bare_boundary(ax, f"ν = {share}", OneClassSVM(nu=share, gamma=0.2), X)
    legend_below(figure, legend_handles(captions=ONE_CLASS), 4)


def multiclass():
    X, y = make_blobs(75, centers=[[-2.2, -1], [2.2, -1], [0, 1.3]], cluster_std=0.95, random_state=1)
    plot.boundary(SVC(kernel="linear").fit(X, y), X, y).set(xticks=[], yticks=[])


def smo_steps():
    steps = list(trace(*MOONS, C=2, gamma=1))

    def length(step):
        return abs(step.alpha2 - step.old_alpha2)

    inside = (s for s in steps if s.y1 != s.y2 and 0.3 < s.H - s.L < 1.7 and s.L < s.unclipped < s.H)
    clipped = (
        s for s in steps if s.y1 == s.y2 and s.H - s.L < 1.8 and 0.1 < abs(s.unclipped - s.alpha2) < 0.33
    )
    for ax, some in zip(panels(2, 4.3)[1], (inside, clipped), strict=True):
        plot.smo_step(max(some, key=length), ax=ax)


def search():
    X, y = load_breast_cancer(return_X_y=True)
    plot.search(SVCCV(Cs=2.0 ** np.arange(-3, 12, 2), gammas=2.0 ** np.arange(-11, 0, 2)).fit(scale(X), y))


PICTURES = {
    "margins": margins,
    "kernel-trick": kernel_trick,
    "kernels": kernels,
    "boundary": lambda: plot.boundary(SVC(C=5, gamma=1).fit(*MOONS), *MOONS),
    "gallery": lambda: plot.gallery(*MOONS, Cs=[0.1, 3, 100], gammas=[0.1, 1, 10]),
    "losses": plot.losses,
    "tube": tube,
    "nu": nu,
    "one-class": one_class,
    "multiclass": multiclass,
    "smo-steps": smo_steps,
    "convergence": lambda: plot.convergence(trace(*MOONS, C=5, gamma=1)),
    "search": search,
}


def with_colours(image, count):
    """A palette makes the file a third of the size."""
    return image.convert("RGB").quantize(count, Image.Quantize.MAXCOVERAGE, kmeans=2)


def main(folder):
    plt.switch_backend("agg")
    for name, draw in PICTURES.items():
        draw()
        plt.savefig(full := io.BytesIO(), dpi=120, bbox_inches="tight")
        with_colours(Image.open(full), 256).save(folder / f"{name}.png", optimize=True)
        plt.close()
    film = plot.animation(trace(*FEW_MOONS, C=5, gamma=1, tol=0.1), max_frames=28, interval=500)
    film.save(path := folder / "smo.gif", writer="pillow", dpi=72)
    plt.close()
    with Image.open(path) as gif:
        frames = [frame.convert("RGB") for frame in ImageSequence.Iterator(gif)]
    palette = with_colours(frames[len(frames) // 2], 128)
    first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    first.save(path, save_all=True, append_images=rest, duration=[500] * len(rest) + [2500], loop=0)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
