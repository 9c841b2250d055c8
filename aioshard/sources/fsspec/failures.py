"""Our error for a file system's exception, whose own text may hold a password or a signed URL."""

import os
import re
import ssl

from aioshard.errors import AccessError, AioshardError, NotFoundError, SpecError, UnavailableError
from aioshard.sources.transport.replies import refusal

# By name, since each class belongs to a package that may be absent.
_REFUSALS = {
    "PermissionError",
    "error_perm",  # ftplib
    "AuthenticationException",  # paramiko
    "BadHostKeyException",
    "PermissionDenied",  # asyncssh
    "HostKeyNotVerifiable",
    "SMBAuthenticationError",
}
# paramiko raises the same class for these as for a broken connection.
_SSH_REFUSAL = re.compile(r"not found in known_hosts|No authentication methods")
_ARGUMENT = re.compile(
    r"(unexpected keyword|required positional) arguments?: ?'\w+'|argument '\w+'"
)


def failure(error: Exception, url: str) -> AioshardError:
    name = type(error).__name__
    # Before the classes: some file systems raise FileNotFoundError from any HTTP failure.
    for each in (error, error.__cause__):
        if status := _status(each):
            return refusal(status, {}, url)
    if isinstance(error, FileNotFoundError | NotADirectoryError | IsADirectoryError):
        return NotFoundError("there is no such file; check the name", url=url)
    if isinstance(error, ssl.SSLCertVerificationError):
        return AccessError("the server's TLS certificate cannot be verified", url=url)
    if said := _SSH_REFUSAL.search(str(error)):
        return AccessError(f"{said[0]}; check the credentials and the host's key", url=url)
    if _REFUSALS & {kind.__name__ for kind in type(error).__mro__}:
        advice = "check the credentials and their permissions"
        return AccessError(f"the store refuses ({name}); {advice}", url=url)
    if isinstance(error, NotImplementedError):
        return SpecError("this file system cannot describe, list or read this", url=url)
    if isinstance(error, OSError) and (error.errno or 0) > 0:
        name = os.strerror(error.errno or 0)
    return UnavailableError(f"the file system failed: {name}", url=url)


def misconfigured(error: Exception, url: str) -> SpecError:
    said = _ARGUMENT.search(str(error))
    what = type(error).__name__ + (f", {said[0]}" if said else "")
    return SpecError(f"the file system does not take this URL or these options ({what})", url=url)


def _status(error: BaseException | None) -> int | None:
    """As aiohttp, requests and httpx give it."""
    response = getattr(error, "response", None)
    status = getattr(error, "status", None) or getattr(response, "status_code", None)
    return status if isinstance(status, int) and 400 <= status < 600 else None
