"""The ways in which a URL names a blob."""

import re
from typing import NamedTuple
from urllib.parse import unquote

from aioshard.errors import SpecError
from aioshard.urls import is_web, split_query

_HOST = r"(?P<host>[\w.-]+)"
_CONTAINER = r"(?P<container>\$?[\w-]+)"
_BLOB = r"(?:/(?P<blob>.*))?"
_WEB = re.compile(rf"\w+://{_HOST}/{_CONTAINER}{_BLOB}", re.ASCII | re.DOTALL)
_OTHER = re.compile(rf"\w+://{_CONTAINER}(?:@{_HOST})?{_BLOB}", re.ASCII | re.DOTALL)
_SAS = re.compile(r"[?&]sig=")
_ONE_VERSION = re.compile(r"[?&](?:snapshot|versionid)=", re.IGNORECASE)
# Only what would be misread is escaped, so names and their order are those of the other forms.
_ESCAPES = str.maketrans({"%": "%25", "?": "%3F", "#": "%23"})


class Place(NamedTuple):
    """`host` is empty where the settings name the account. `query` has its `?`, or is empty."""

    url: str
    host: str
    container: str
    blob: str
    query: str

    @property
    def has_sas(self) -> bool:
        return _SAS.search(self.query) is not None


def locate(url: str) -> Place:
    web = is_web(url)
    address, query = split_query(url)
    if query and not (web or _SAS.search(query)):
        address, query = url, ""
    if not (match := (_WEB if web else _OTHER).fullmatch(address)):
        raise SpecError(
            "an Azure URL names a container, as in az://container/blob, "
            "abfss://container@account.dfs.core.windows.net/blob or "
            "https://account.blob.core.windows.net/container/blob",
            url=url,
        )
    host, blob = (match["host"] or "").lower(), match["blob"] or ""
    return Place(url, host, match["container"], from_url(blob) if web else blob, query)


def opens_container(query: str) -> bool:
    """Whether a query is a SAS that may also grant access to other blobs."""
    return bool(_SAS.search(query)) and not _ONE_VERSION.search(query)


def from_url(text: str) -> str:
    return unquote(text, errors="surrogateescape")


def for_url(name: str) -> str:
    return name.translate(_ESCAPES)
