"""Serves the endpoint com.example.orders. With a mesh up, run this file, and in another terminal:

cotal describe com.example.orders
cotal invoke com.example.orders place --args '{"item": "tea", "count": 2}'
"""

import asyncio
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

import cotal

orders = cotal.Endpoint("com.example.orders")


@dataclass
class Order:
    number: int
    item: str
    count: int
    buyer: str


placed: list[Order] = []


@orders.command()
async def place(caller: cotal.Sender, item: str, count: Annotated[int, Meta(ge=1)] = 1) -> Order:
    """Order an item."""
    placed.append(Order(len(placed) + 1, item, count, caller.name))
    return placed[-1]


@orders.command(effect="read")
async def lookup(number: int) -> Order:
    """Find an order by its number."""
    if not 1 <= number <= len(placed):
        raise cotal.CotalError(f"There is no order {number}.", "not-found")
    return placed[number - 1]


if __name__ == "__main__":
    asyncio.run(orders.serve())
