"""Numbers to and from text, and the arithmetic in which JavaScript and Python differ."""

import decimal
import math
import re

import rfc8785

from cotal.lang.errors import Fault

WHITESPACE = "\t\n\v\f\r \xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff" + "".join(map(chr, range(0x2000, 0x200B)))

_DECIMAL = re.compile(r"[+-]?(?:Infinity|(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?)")
_PREFIXED = re.compile(r"0[xX][0-9a-fA-F]++|0[oO][0-7]++|0[bB][01]++")
_DIGITS = "0123456789abcdefghijklmnopqrstuvwxyz"


def parse_number(text: str) -> float:
    text = text.strip(WHITESPACE)
    if _DECIMAL.fullmatch(text):
        return float(text)
    if _PREFIXED.fullmatch(text):
        whole = int(text, 0)
        return float(whole) if whole < 2**1024 - 2**970 else math.inf
    return math.nan if text else 0.0


def format_number(number: float) -> str:
    if number.is_integer() and abs(number) < 2**53:
        return str(int(number))
    if math.isfinite(number):
        return rfc8785.dumps(number).decode()
    return "NaN" if number != number else "Infinity" if number > 0 else "-Infinity"


def to_fixed(number: float, digits: int) -> str:
    _within("toFixed", digits, 0, 100)
    if not abs(number) < 1e21:
        return format_number(number)
    context = decimal.Context(prec=130, rounding=decimal.ROUND_HALF_UP)
    return f"{context.quantize(decimal.Decimal(number + 0.0), decimal.Decimal(f'1e-{digits}')):f}"


def to_precision(number: float, digits: int) -> str:
    if not math.isfinite(number):
        return format_number(number)
    _within("toPrecision", digits, 1, 100)
    rounded = decimal.Context(prec=digits, rounding=decimal.ROUND_HALF_UP).create_decimal(number + 0.0)
    exponent = rounded.adjusted()
    return f"{rounded:.{digits - 1 - exponent}f}" if -7 < exponent < digits else f"{rounded:.{digits - 1}e}"


def to_radix(number: float, radix: int) -> str:
    _within("toString", radix, 2, 36)
    if radix == 10 or not math.isfinite(number):
        return format_number(number)
    fraction, whole = math.modf(abs(number))
    # Digits stop once they single out this double among its neighbours.
    slack = max(math.ulp(number) / 2, 5e-324)
    after: list[int] = []
    while fraction >= slack:
        fraction, digit = math.modf(fraction * radix)
        slack *= radix
        after.append(int(digit))
        if (fraction > 0.5 or (fraction == 0.5 and after[-1] % 2)) and fraction + slack > 1:
            while after and after[-1] == radix - 1:
                after.pop()
            if after:
                after[-1] += 1
            else:
                whole += 1
            break
    before, rest = "", int(whole)
    while rest or not before:
        rest, last = divmod(rest, radix)
        before = _DIGITS[last] + before
    return "-" * (number < 0) + before + "." * bool(after) + "".join(_DIGITS[digit] for digit in after)


def divide(left: float, right: float) -> float:
    return left / right if right else left * math.copysign(math.inf, right)


def remainder(left: float, right: float) -> float:
    return math.fmod(left, right) if right and not math.isinf(left) else math.nan


def power(base: float, exponent: float) -> float:
    if exponent != exponent or (abs(base) == 1 and math.isinf(exponent)):
        return math.nan
    try:
        return math.pow(base, exponent)
    except (OverflowError, ValueError):
        if base < 0 and not exponent.is_integer():
            return math.nan
        return math.copysign(math.inf, base) if exponent % 2 == 1 else math.inf


def floor(number: float) -> float:
    return math.copysign(math.floor(number), number) if math.isfinite(number) else number


def round_half_up(number: float) -> float:
    below = floor(number)
    return math.copysign(below + 1, number) if number - below >= 0.5 else below


def to_int32(number: float) -> int:
    return (int(number) + 2**31) % 2**32 - 2**31 if math.isfinite(number) else 0


def _within(method: str, argument: int, lowest: int, highest: int) -> None:
    if not lowest <= argument <= highest:
        raise Fault("L4016", f"{method} takes a number from {lowest} to {highest}.")
