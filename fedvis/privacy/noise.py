"""Discrete Laplace noise, drawn exactly from the system's random source.

No floating-point number takes part, so the guarantee holds as proven. The method is that of Canonne, Kamath
and Steinke, "The Discrete Gaussian for Differential Privacy", 2020, algorithms 1 and 2.
"""

from fractions import Fraction
from secrets import randbelow


def discrete_laplace(epsilon: Fraction) -> int:
    """Draw a whole number k with a chance in proportion to exp(-epsilon |k|)."""
    while True:
        size, negative = _geometric(epsilon.denominator) // epsilon.numerator, randbelow(2)
        if size or not negative:  # Zero would else come up under both signs.
            return -size if negative else size


def _geometric(scale: int) -> int:
    """Draw k = 0, 1, 2... with a chance in proportion to exp(-k / scale)."""
    while not _bernoulli_exp(remainder := randbelow(scale), scale):
        pass
    quotient = 0
    while _bernoulli_exp(1, 1):
        quotient += 1
    return quotient * scale + remainder


def _bernoulli_exp(numerator: int, denominator: int) -> bool:
    """Be true with the chance exp(-numerator / denominator), for a ratio from 0 to 1."""
    trials = 1
    while randbelow(denominator * trials) < numerator:
        trials += 1
    return trials % 2 == 1
