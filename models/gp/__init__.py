"""The two-level multi-fidelity Gaussian process (GP).

Conventions of this package:

- A *path* is one output column. Paths share their inputs and are otherwise independent.
- A *state* is one distinct input; its observations (rows) are replicates.
- `d` is the number of input dimensions, and `n` and `m` are numbers of states or query points.
- Equation numbers refer to the paper cited in docs/explanation/gaussian-processes.md.
"""

from lambwatch.models.gp.hyperparameters import Hyperparameters
from lambwatch.models.gp.model import MultiFidelityGP
from lambwatch.models.gp.settings import Settings

__all__ = ["Hyperparameters", "MultiFidelityGP", "Settings"]
