"""Fourier transforms. A complex tensor is a real one with a last dimension of 2."""

from ._core.fft import *
