"""Tables of estimates and their errors, for a terminal or a notebook."""

import html
import math
from collections.abc import Iterable


class Report:
    """A result whose ``repr`` is a table, which a notebook must show aligned and as plain text."""

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def report_table(
    header: tuple[str, str, str], rows: Iterable[tuple[str, float, float]]
) -> list[str]:
    """Aligned lines, each with a name, an estimate and its error."""
    cells = [header, *((name, *_rounded(value, error)) for name, value, error in rows)]
    first, second, third = (max(map(len, column)) for column in zip(*cells, strict=True))
    return [f"{a:<{first}}  {b:>{second}}  {c:>{third}}" for a, b, c in cells]


def _rounded(value: float, error: float) -> tuple[str, str]:
    """Three digits of the error, and the estimate to about the same decimal place."""
    if not (value and 0 < error < math.inf):
        return f"{value:.6g}", f"{error:.3g}"
    digits = 3 + math.floor(math.log10(abs(value))) - math.floor(math.log10(error))
    return _to_digits(value, min(max(digits, 3), 15)), _to_digits(error, 3)


def _to_digits(number: float, digits: int) -> str:
    text = f"{number:#.{digits}g}".rstrip(".")
    return f"{float(text):.0f}" if "e+" in text and abs(number) < 1e6 else text
