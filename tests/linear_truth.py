"""An independent solver for linear SVMs, in so many decimal digits that no scale or offset troubles it."""

from decimal import Decimal, localcontext

import numpy as np

DIGITS = 80
exact = np.vectorize(lambda value: Decimal(float(value)), otypes=[object])
root = np.vectorize(Decimal.sqrt, otypes=[object])


class Hinges:
    """P(W) = ½ Σ ridge·W² + Σ cost · max(0, AW + c)^power, where W is w and then the bias."""

    def __init__(self, model, X, y):
        X = np.column_stack([X, np.ones(len(X))])
        if hasattr(model, "epsilon"):
            A, c = np.vstack([X, -X]), np.append(-y, y) - model.epsilon
        else:
            A, c = -np.where(y == y.max(), 1, -1)[:, None] * X, np.ones(len(y))
        cost = np.full(len(c), float(model.C))
        power = np.full(len(c), 1 + getattr(model, "loss", "").startswith("squared"))
        price = np.append(np.ones(X.shape[1] - 1), 1 / getattr(model, "intercept_scaling", np.inf))
        ridge = price**2
        if getattr(model, "penalty", "l2") == "l1":  # |w| = max(0, w) + max(0, −w)
            A = np.vstack([A, np.diag(price), -np.diag(price)])
            c, cost, power = (np.append(a, [b] * 2 * len(price)) for a, b in ((c, 0), (cost, 1), (power, 1)))
            ridge = 0 * price
        self.A, self.c, self.cost, self.ridge = map(exact, (A, c, cost, ridge))
        self.power = power.astype(object)

    def value(self, W, mu=0):
        """With max(0, r) smoothed to (r + √(r² + μ²))/2."""
        r = self.A @ W + self.c
        return self.ridge @ W**2 / 2 + self.cost @ ((r + root(r * r + mu * mu)) / 2) ** self.power

    def of(self, model):
        with localcontext(prec=DIGITS):
            w = model.coef_.toarray() if hasattr(model.coef_, "toarray") else model.coef_
            return float(self.value(exact(np.append(w, model.intercept_))))

    def _newton_step(self, W, mu):
        r = self.A @ W + self.c
        length = root(r * r + mu * mu)
        value, slope, curvature = (r + length) / 2, (1 + r / length) / 2, mu * mu / length**3 / 2
        first = self.cost * np.where(self.power == 2, 2 * value * slope, slope)
        second = self.cost * np.where(self.power == 2, 2 * (slope**2 + value * curvature), curvature)
        gradient = self.ridge * W + first @ self.A
        system = np.column_stack([(self.A.T * second) @ self.A + np.diag(self.ridge), -gradient])
        for k in range(len(W)):  # Gauss and Jordan.
            pivot_row = system[k] / system[k, k]
            system -= np.outer(system[:, k], pivot_row)
            system[k] = pivot_row
        return system[:, -1], -gradient @ system[:, -1]

    def minimum(self):
        """To about nine digits, by Newton's method as μ falls."""
        with localcontext(prec=DIGITS):
            W, mu = 0 * self.ridge, Decimal(10)
            while (smoothing := mu * self.cost.sum()) > self.value(W) / 10**9:
                step, decrement = self._newton_step(W, mu)
                if decrement < min(smoothing, self.value(W)) / 10**4:
                    mu /= 10
                    continue
                before = self.value(W, mu)
                while self.value(W + step, mu) > before - decrement / 10:
                    step, decrement = step / 2, decrement / 2
                W = W + step
            return float(self.value(W))
