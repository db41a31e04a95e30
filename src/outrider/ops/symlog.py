"""A logarithm for numbers of either sign (Hafner et al. 2023, arXiv 2301.04104, eq. 2)."""

from torch import Tensor


def symlog(x: Tensor) -> Tensor:
    return x.sign() * x.abs().log1p()


def symexp(x: Tensor) -> Tensor:
    return x.sign() * x.abs().expm1()
