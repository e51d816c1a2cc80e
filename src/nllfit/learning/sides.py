"""What a formula means to a learner that finds curves and interactions for itself."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nllfit.fits.problem import Problem
from nllfit.formula.design import atom_variables
from nllfit.formula.frame import Frame, Variable
from nllfit.formula.parser import Side
from nllfit.plumbing.arrays import Floats


class LearnerSides:
    """A parameter with no formula takes the first one's inputs. `s(a)`, `a:b` and `(1 + a | g)` only name inputs."""

    def __init__(self, problem: Problem) -> None:
        parameters = problem.family.parameters
        first = problem.sides[parameters[0].name]
        sides = [problem.sides.get(p.name, replace(first, offsets=())) for p in parameters]
        self.inputs = [_inputs(side, problem) for side in sides]
        """For each parameter. They keep their gaps."""
        self.offsets = [list(map(Variable, side.offsets)) for side in sides]
        self.fixed = [p.name for p, side in zip(parameters, sides, strict=True) if not (side.intercept or side.terms)]
        """The parameters that are their offsets and nothing else."""
        self.every_input = list(dict.fromkeys(variable for group in self.inputs for variable in group))
        self.variables = [*self.every_input, *(variable for group in self.offsets for variable in group)]


def _inputs(side: Side, problem: Problem) -> tuple[Variable, ...]:
    variables = (variable for atom in side.atoms for variable in atom_variables(atom, problem.header))
    # A group is an input like any other here, so new rows must have its column.
    read = {replace(variable, optional=True, dispensable=False) for variable in variables}
    return tuple(sorted(read, key=lambda variable: (variable.code, variable.kind)))


def sum_offsets(offsets: Sequence[Sequence[Variable]], frame: Frame) -> Floats:
    """(rows, k)."""
    if not any(offsets):
        return np.broadcast_to(0.0, (frame.n_rows, len(offsets)))
    return np.column_stack([sum((frame.vector(v) for v in group), np.zeros(frame.n_rows)) for group in offsets])


def warn_if_constant(problem: Problem, learner: str) -> None:
    response = problem.formula.response
    found = problem.ranges.get(problem.outcome.roles["y"]) if response.parts.keys() == {"y"} else None
    if found is not None and found.low[0] == found.high[0]:
        problem.warnings.append(
            f"{response.name} is {found.low[0]:.10g} in every row, so {learner} has nothing to learn, and the spread "
            "that it predicts means nothing. Check that this is the column you meant."
        )
