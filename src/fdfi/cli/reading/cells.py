"""What the text of one cell says: nothing, a number or a date."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

MISSING = frozenset(
    ("", "?", "NA", "N/A", "n/a", "NaN", "nan", "NaT", "<NA>", "NULL", "null", "\\N")
)
#: Among words these can be real levels, but not among numbers.
_NO_NUMBER = re.compile(r"[-–—.]+|n\.?/?[ad]\.?|nan|none|null|#[a-z/0 ]+[!?]?", re.IGNORECASE)
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\u200b\ufeff]")
_SPACING = re.compile(r"[\s\x00-\x1f\x7f]+")
_CURRENCY = r"(?:[A-Z]{0,2}[$€£¥₹]|(?:CHF|EUR|USD|GBP) )"
_UNIT = r"(?:[^\W\d_]|[%°$€£¥₹])(?:[^\W\d_]|[./]|(?<=m)[23]){0,11}"
_DECORATED = re.compile(
    rf"(?P<sign>[-+(]?) ?(?P<prefix>{_CURRENCY}?) ?"
    r"(?P<digits>[-+]?[.,]?\d[\d.,' ]*(?:[eE][-+]?\d+)?)(?P<minus>-?) ?"
    rf"(?P<unit>{_UNIT})?(?P<close>\)?)"
)
_DIGITS = {
    mark: re.compile(
        rf"[-+]?(?:[1-9]\d{{0,2}}(?:[{other} ']\d{{3}})+|\d*)(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
_INFINITY = re.compile(r"[-+]?(?:inf|infinity|∞)", re.IGNORECASE)
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_TIME = r"(?:,?[ T]\d\d?:\d\d.*)?"
YEAR_LAST = re.compile(rf"(\d\d?)([-/.])(\d\d?)\2(?:\d{{4}}|\d\d){_TIME}")
_DATE = re.compile(
    rf"(?:\d{{4}}(?:[-/.]\d\d?){{2}}|[12]\d{{3}}-[01]\d|\d\d?[- ]{_MONTH}[-, ]+\d{{2,4}}"
    rf"|{_MONTH} (?:\d\d?,? )?\d{{4}}){_TIME}",
    re.IGNORECASE,
)


def tidy(cell: Any) -> Any:
    """Text without stray spacing or control characters, and with one spelling of each accent."""
    if not isinstance(cell, str):
        return cell
    if cell.isascii() and cell.isprintable() and "  " not in cell:
        return cell.strip()
    return unicodedata.normalize("NFC", _SPACING.sub(" ", _INVISIBLE.sub("", cell))).strip()


def is_placeholder(cell: Any) -> bool:
    """Whether this stands for a missing number, as a dash or a spreadsheet's error does."""
    return isinstance(cell, str) and (cell in MISSING or bool(_NO_NUMBER.fullmatch(cell)))


def is_currency(unit: str) -> bool:
    return bool(re.fullmatch(_CURRENCY, unit) or re.fullmatch(_CURRENCY, f"{unit} "))


def is_date(cell: Any) -> bool:
    return isinstance(cell, str) and bool(YEAR_LAST.fullmatch(cell) or _DATE.fullmatch(cell))


def is_quantity(cell: Any) -> bool:
    """Whether a tidy cell is a date, or a number without a word after it."""
    number, unit = read_number(cell, ".")
    if np.isnan(number):
        number, unit = read_number(cell, ",")
    return is_date(cell) or not (np.isnan(number) or unit.isalpha())


def read_number(cell: Any, decimal: str) -> tuple[float, str]:
    """A cell's number, or NaN, and the currency or unit that is written beside it."""
    if not isinstance(cell, str):
        return float(cell), ""
    text = unicodedata.normalize("NFKC", cell).replace("−", "-").replace("’", "'")
    match = _DECORATED.fullmatch(text)
    if match is None or (match["sign"] == "(") != (match["close"] == ")"):
        return (np.inf if _INFINITY.fullmatch(text) else np.nan), ""
    digits = match["digits"].rstrip()
    if not _DIGITS[decimal].fullmatch(digits):
        return np.nan, ""
    number = float(re.sub(rf"[^-+\deE{decimal}]", "", digits).replace(",", "."))
    is_negative = match["sign"] in ("-", "(") or match["minus"]
    return (-number if is_negative else number), match["prefix"].strip() + (match["unit"] or "")


def mostly_quantities(cells: Sequence[Any]) -> bool:
    present = [cell for cell in cells if not is_placeholder(cell)]
    return 2 * sum(map(is_quantity, present)) > len(present)


def respellings(counts: Counter[str]) -> dict[str, str]:
    """The usual spelling of levels that differ from it by letter case or a full stop alone."""
    spellings: dict[str, list[str]] = {}
    for level, _ in counts.most_common():
        key = unicodedata.normalize("NFKC", level).casefold().removesuffix(".")
        spellings.setdefault(key, []).append(level)
    return {
        level: usual
        for key, (usual, *others) in spellings.items()
        # In short codes and in mixed case, as in the genotypes Aa and AaBb, case has a meaning.
        if (len(key) > 2 or key == "no")
        and all(
            level in (level.lower(), level.upper(), level.title(), level.capitalize())
            for level in others
        )
        for level in others
    }
