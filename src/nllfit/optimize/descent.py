"""Optimisers that need no curvature, from SciPy and Optax. Each starts at 0, where a step of 1 is a large change."""

from collections import deque
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from nllfit.plumbing.arrays import Floats

Loss = Callable[[Floats], tuple[float, Floats]]
"""The value, which is infinite at an illegal point, and the gradient."""


class Path(NamedTuple):
    end: Floats
    history: list[float]
    exhausted: bool
    """Whether it stopped only because its steps ran out."""


def lbfgs(loss: Loss, size: int, steps: int) -> Path:
    from scipy import optimize

    history = [loss(np.zeros(size))[0]]

    def finite_loss(x: Floats) -> tuple[float, Floats]:
        value, gradient = loss(x)  # SciPy's line search gives up at an infinity, but backs away from a high value.
        return (value, gradient) if np.isfinite(value) else (history[0] + 1, np.zeros(size))

    def record(intermediate_result: Any) -> None:
        history.append(intermediate_result.fun)

    options = {"maxiter": steps, "maxfun": 50 * steps, "maxcor": 30, "ftol": 1e-14, "gtol": 1e-9}
    result = optimize.minimize(
        finite_loss, np.zeros(size), jac=True, method="L-BFGS-B", callback=record, options=options
    )
    return Path(result.x, history, result.nit >= steps)


def coordinate(loss: Loss, size: int, steps: int) -> Path:
    """Move each variable in turn to its best value. A step is one round of them all; the history has every move."""
    from scipy import optimize

    x, history = np.zeros(size), [loss(np.zeros(size))[0]]
    for _ in range(steps):
        for unit in np.eye(size):
            best = optimize.minimize_scalar(
                lambda move, x=x, unit=unit: min(loss(x + move * unit)[0], history[0] + 1e6), (0, 0.1), tol=1e-3
            )
            if best.fun < history[-1]:
                x = x + best.x * unit
            history.append(min(history[-1], best.fun))
        if history[-1 - size] - history[-1] < 1e-11:
            return Path(x, history, False)
    return Path(x, history, True)


def stochastic(name: str, loss: Loss, size: int, steps: int, rate: float) -> Path:
    """Adam or SGD, for a loss that draws a new minibatch at each call. The rate falls to 0 along a cosine."""
    import jax

    x = legal = np.zeros(size)
    history: list[float] = []
    latest = deque([x], maxlen=1 + steps // 5)  # Their average is steadier than the last of them.
    with jax.enable_x64(True):
        initial, update = _optax(name)
        state = initial(x)
        for share in (1 + np.cos(np.pi * np.arange(steps) / steps)) / 2:
            value, gradient = loss(x)
            if not np.isfinite(value):
                x = (x + legal) / 2
                continue
            direction, state = update(gradient, state)
            x, legal = x + rate * share * np.asarray(direction), x
            history.append(value)
            latest.append(legal)
    return Path(np.mean(latest, axis=0), history, True)


@cache
def _optax(name: str) -> tuple[Any, Any]:
    import jax
    import optax

    # Clipping keeps a step sane while the noise is far smaller than the misfit.
    optimiser = optax.chain(optax.clip_by_global_norm(1.0), getattr(optax, name)(1.0))
    return optimiser.init, jax.jit(optimiser.update)
