"""What the `hadoop` command's exit status and error output mean."""

import re
from typing import IO

from aioshard.errors import AioshardError, NotFoundError, SpecError, UnavailableError
from aioshard.sources.hdfs.failures import failure

_COMPLAINT = re.compile(r"^-?(?:stat|cat|put|appendToFile|mv|rm|mkdir): (.*)", re.MULTILINE)
# The command prints an exception's message without its class. The first to match counts.
_MEANINGS = {
    r"': (No such file or directory|Is a directory)|^File does not exist": "FileNotFoundException",
    r"is not a directory|': Is not a directory": "ParentNotDirectoryException",
    r"': File exists$": "FileAlreadyExistsException",
    r"^Permission denied": "AccessControlException",
    r"[Tt]oken.* (is expired|has expired|found in cache)|InvalidToken|DIGEST-MD5": "InvalidToken",
    r"cannot authenticate|authentication is not enabled|GSS initiate": "AuthenticationException",
    r"quota .*is exceeded": "QuotaExceededException",
    r"is not a valid DFS filename|URISyntaxException|Invalid path name": "InvalidPathException",
    r"^Could not obtain block": "BlockMissingException",
    r"Connection refused": "ConnectException",
    r"UnknownHostException": "UnknownHostException",
}


def command_failure(status: int, errors: IO[bytes], url: str) -> AioshardError:
    """`NotFoundError` only if nothing else is wrong. The text itself may quote a secret."""
    errors.seek(0)
    complaints = _COMPLAINT.findall(errors.read().decode(errors="replace"))
    unknown = UnavailableError(f"the hadoop command ends with status {status}", url=url)
    if 0 < status < 128 and not complaints:
        return SpecError(
            f"the hadoop command ends with status {status} before it reaches HDFS; "
            "run `hadoop fs -ls` to see why",
            url=url,
        )
    error: AioshardError = unknown
    for complaint in complaints if status in (1, 255) else ():
        name = next((n for text, n in _MEANINGS.items() if re.search(text, complaint)), None)
        error = failure(name, url) if name else unknown
        if not isinstance(error, NotFoundError):
            break
    return error
