"""Reads what cotal_inbox shows, as a model would."""

import re


def texts(inbox: str) -> list[str]:
    return re.findall(r"<channel [^>]*>(.*?)</channel>", inbox, re.DOTALL)


async def drained(reader) -> list[str]:
    found = []
    while page := texts(await reader.call("cotal_inbox")):
        found += page
    return found
