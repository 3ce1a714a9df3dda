"""Products with the Jacobian or the Hessian of a function of one tensor."""

from .._core import hvp, jacobian, jvp, vjp

__all__ = ["hvp", "jacobian", "jvp", "vjp"]
