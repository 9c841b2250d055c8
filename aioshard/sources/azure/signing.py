"""Shared Key signatures. The SDK makes them only inside its pipeline, at many times the cost."""

import base64
import hmac
from collections.abc import Mapping

from aioshard.errors import AccessError

_SIGNED = (
    "content-encoding", "content-language", "content-length", "content-md5", "content-type", "date",
    "if-modified-since", "if-match", "if-none-match", "if-unmodified-since", "range",
)  # fmt: skip


class SharedKey:
    def __init__(self, account: str, key: str) -> None:
        self._account = account
        try:
            self._key = base64.b64decode(key.strip(), validate=True)
        except ValueError:
            raise AccessError("the Azure account key is not base64; copy it again") from None

    def authorization(
        self, method: str, path: str, query: Mapping[str, str], headers: Mapping[str, str]
    ) -> str:
        """`path` is escaped and `query` is not. Names are in lower case."""
        lines = [method, *(headers.get(name, "") for name in _SIGNED)]
        # Azure's collation differs from this one, but not for the names that we send.
        lines += (f"{name}:{headers[name]}" for name in sorted(headers) if name.startswith("x-ms-"))
        lines.append(f"/{self._account}{path}")
        lines += (f"{name}:{query[name]}" for name in sorted(query))
        text = "\n".join(lines).encode(errors="surrogateescape")
        signature = base64.b64encode(hmac.digest(self._key, text, "sha256")).decode()
        return f"SharedKey {self._account}:{signature}"
