"""Numbers as text, with the digits that their uncertainty calls for."""

import math
from collections.abc import Sequence
from typing import Any


def format_value(value: Any, uncertainty: Any, digits: int = 2) -> str:
    """`value`, to the decimal place of the last of `digits` significant figures of `uncertainty`.

    With no usable uncertainty (zero, NaN or infinite), it keeps all its digits.

    Examples:
        >>> format_value(2459000.50123, 0.0003), format_value(3e-13, 4e-14), format_value(7, 0)
        ('2459000.50123', '3.00e-13', '7')
    """
    if value == 0 or not math.isfinite(value):
        return f"{float(value):z.0f}"
    (text,), exponent = format_together([value], uncertainty, digits)
    return f"{text}e{exponent:+03d}" if exponent else text


def format_together(
    values: Sequence[Any], uncertainty: Any, digits: int = 2
) -> tuple[list[str], int]:
    """Several values to the same decimal place, and the power of ten that they share.

    Examples:
        >>> format_together([1.234e22, 5.6e20], 5.6e20)
        (['1.234', '0.056'], 22)
    """
    largest = max((abs(float(value)) for value in values if math.isfinite(value)), default=0.0)
    exact = not 0 < uncertainty < math.inf
    if exact:
        # `str` gives the fewest digits that identify a number in its own precision.
        values = [float(str(value + 0)) for value in values]
        uncertainty, digits = largest or 1.0, 15
    lead = max(_exponent(largest or uncertainty, 17), _exponent(uncertainty, digits))
    place = max(_exponent(uncertainty, digits) - digits + 1, lead - 16)
    whole = lead < 5 or (place <= 0 and not (exact and lead > 9))
    exponent = 0 if lead >= -4 and whole else lead
    decimals = max(exponent - place, 0)
    texts = [f"{round(float(v), -place) / 10.0**exponent:z.{decimals}f}" for v in values]
    if exact and decimals:
        texts = [text.rstrip("0").rstrip(".") for text in texts]
    return texts, exponent


def _exponent(value: Any, digits: int) -> int:
    return int(f"{float(value):.{digits - 1}e}".partition("e")[2])
