"""What the option `token` stands for, and access tokens from google-auth."""

import json
import math
import os
from collections.abc import Mapping
from datetime import UTC
from functools import partial
from typing import Any

from aioshard.errors import AccessError, AioshardError, UnavailableError, missing_extra
from aioshard.runtime.tasks import Tasks
from aioshard.runtime.threads import Threads
from aioshard.sources.shared import Token
from aioshard.sources.tokens import ExpiringToken

DEFAULT = "google_default"
_SCOPES = ["https://www.googleapis.com/auth/devstorage.read_write"]


def token_for(given: Any, tasks: Tasks, threads: Threads) -> Token | None:
    if given == "anon":
        return None
    if callable(given) or (isinstance(given, str) and not _names_credentials(given)):
        return Token(given, tasks, threads)
    return ExpiringToken(partial(threads.run, _Identity(given).obtain), tasks, threads)


def _names_credentials(text: str) -> bool:
    # A misspelled path must not be sent as a token.
    is_path = text.endswith(".json") or text.startswith(("/", "~", ".")) or os.path.isfile(text)
    return is_path or text in (DEFAULT, "cloud")


class _Identity:
    """It blocks, so it runs on a thread."""

    def __init__(self, given: Any) -> None:
        self._given = given
        self._credentials: Any = None

    def obtain(self) -> tuple[str, float]:
        try:
            import requests
            from google.auth.transport.requests import Request
        except ImportError:
            raise missing_extra("gcs") from None
        try:
            with requests.Session() as session:
                renewing = self._credentials is not None
                if not renewing:
                    self._credentials = self._load()
                if renewing or not self._credentials.valid:
                    self._credentials.refresh(Request(session))
        except AioshardError:
            raise
        except Exception as error:
            failure = _failure(error)
        else:
            expiry = self._credentials.expiry  # In UTC, without a zone.
            expires = expiry.replace(tzinfo=UTC).timestamp() if expiry else math.inf
            return self._credentials.token, expires
        raise failure  # Outside `except`: these errors quote the file or the server's answer.

    def _load(self) -> Any:
        import google.auth
        from google.oauth2 import credentials, service_account

        info = self._given
        if info in (DEFAULT, "cloud"):
            return google.auth.default(scopes=_SCOPES)[0]
        if isinstance(info, str | os.PathLike):
            with open(os.path.expanduser(info), "rb") as file:
                info = json.load(file)
        if not isinstance(info, Mapping):
            return google.auth.credentials.with_scopes_if_required(info, _SCOPES)
        if info.get("type") == "service_account":
            return service_account.Credentials.from_service_account_info(info, scopes=_SCOPES)
        if info.get("type") == "authorized_user":
            return credentials.Credentials.from_authorized_user_info(info)
        raise AccessError(
            "the option token takes the key of a service account or of a user; "
            "name any other kind of file in GOOGLE_APPLICATION_CREDENTIALS"
        )


def _failure(error: Exception) -> AioshardError:
    from google.auth.exceptions import TransportError

    name = type(error).__name__
    lost = any(isinstance(each, TransportError) for each in (error, error.__cause__))
    if lost or getattr(error, "retryable", False):
        return UnavailableError(f"the service that gives Google tokens fails ({name})")
    return AccessError(
        f"cannot get a Google token ({name}); run `gcloud auth application-default login`, "
        "or give a valid key file as the storage option token, or anon=True for a public bucket"
    )
