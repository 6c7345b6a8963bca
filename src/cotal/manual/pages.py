"""The pages under docs/, which the wheel carries."""

import os
import re
from functools import cache
from pathlib import Path

from msgspec import Struct

from cotal import __version__
from cotal.wire.errors import CotalError
from cotal.wire.names import did_you_mean, quote
from cotal.workspace.files import read_stream, read_text

_OTHER_NAMES = {"channels-and-permissions": "messaging"}  # as personas written for the original know them


class DocPage(Struct, frozen=True):
    name: str
    text: str

    @property
    def title(self) -> str:
        return self.text.partition("\n")[0].lstrip("# ")

    @property
    def summary(self) -> str:
        """The first sentence under the title, with its links as plain words."""
        paragraph = self.text.partition("\n")[2].strip().partition("\n\n")[0]
        paragraph = re.sub(r"\[([^]]*)\]\([^)]*\)", r"\1", paragraph)
        sentence, stop, _ = " ".join(paragraph.split()).partition(". ")
        return sentence + stop.strip()


@cache
def pages() -> dict[str, DocPage]:
    here = Path(__file__).resolve().parent
    folder = here / "docs" if (here / "docs").is_dir() else here.parents[2] / "docs"  # a wheel, or a checkout
    files = sorted(folder.glob("*.md"))
    if not files:
        raise CotalError("This installation has no docs: install Cotal again.", "not-found")
    return {file.stem: DocPage(file.stem, read_text(file)) for file in files}


def index() -> str:
    return "\n".join([f"The docs of Cotal {__version__}:", *(f"- {p.name}: {p.summary}" for p in pages().values())])


def find_page(name: str) -> DocPage:
    wanted = name.strip().lower().removeprefix("docs/").removesuffix(".md")
    if page := pages().get(_OTHER_NAMES.get(wanted, wanted)):
        return page
    advice = did_you_mean(wanted, list(pages())) or f" The pages are {', '.join(pages())}."
    raise CotalError(f"There is no page {quote(name)}.{advice}", "not-found")


def refreshed(page: DocPage) -> tuple[DocPage, str]:
    """Returns this version's copy from COTAL_DOCS_URL, or else the bundled page, and a sentence saying which."""
    from http.client import HTTPException
    from urllib.request import urlopen

    base = os.environ.get("COTAL_DOCS_URL", "")
    if not base.startswith(("https://", "http://")):
        return page, "This is the bundled copy: COTAL_DOCS_URL is not set to an http(s) address."
    url = f"{base.rstrip('/')}/{__version__}/{page.name}.md"
    try:
        with urlopen(url, timeout=5) as response:
            text = read_stream(response, url)
    except (OSError, HTTPException, ValueError, CotalError) as error:
        if isinstance(error, OSError) and hasattr(error, "close"):  # an HTTP error holds its response open
            error.close()
        return page, f"This is the bundled copy: {url} could not be read ({error})."
    if not text.startswith("# "):  # many sites answer an unknown path with their home page
        return page, f"This is the bundled copy: {url} is not a page of these docs."
    return DocPage(page.name, text), f"This copy is from {url}."
