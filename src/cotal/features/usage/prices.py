"""List prices and context windows, from the table that ships inside genai-prices. Nothing is downloaded.

The library takes a quarter of a second to load, so these are called on a thread, and only when a host gives no figure.
"""

import contextlib
from typing import TYPE_CHECKING

from cotal.features.usage.contract import Spend

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation


def list_price(spend: Spend) -> float | None:
    """Returns what a request costs in dollars, or None if its model is not listed."""
    found = _look_up(spend)
    return float(found.total_price) if found else None


def context_window(model: str) -> int | None:
    found = _look_up(Spend(model=model))
    return found.model.context_window if found else None


def _look_up(spend: Spend) -> "PriceCalculation | None":
    if not spend.model:
        return None
    from genai_prices import Usage, calc_price

    usage = Usage(
        input_tokens=spend.input + spend.cache_read + spend.cache_write,
        cache_read_tokens=spend.cache_read,
        cache_write_tokens=spend.cache_write,
        output_tokens=spend.output,
    )
    provider, _, model = spend.model.partition("/")
    # Hosts write "provider/model", and the provider may be a name of the person's own.
    for name, provider_id in [*([(model, provider)] if model else []), (spend.model.rpartition("/")[2], None)]:
        with contextlib.suppress(LookupError, ValueError):
            return calc_price(usage, name, provider_id=provider_id)
    return None
