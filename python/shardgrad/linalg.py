"""Factorisations of the matrices in a tensor's last two dimensions."""

from ._core import cross as cross
from ._core.linalg import *
