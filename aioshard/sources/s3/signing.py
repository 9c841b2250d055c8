"""AWS Signature Version 4, for requests without a body."""

import hashlib
import hmac
import time

_EMPTY = hashlib.sha256().hexdigest()


class Keys:
    """One set of credentials. It caches the parts of a signature that change once a second."""

    __slots__ = ("_prepared", "access", "secret", "token")

    def __init__(self, access: str, secret: str, token: str | None) -> None:
        self.access = access
        self.secret = secret
        self.token = token
        self._prepared: dict[tuple[str, bool], _Prepared] = {}

    def same_as(self, other: "Keys") -> bool:
        return (self.access, self.secret, self.token) == (other.access, other.secret, other.token)

    def sign(
        self, method: str, host: str, path: str, query: str, region: str, requester_pays: bool
    ) -> str:
        """The header lines that sign a request. `path` and `query` are in canonical form."""
        now = int(time.time())
        ready = self._prepared.get((region, requester_pays))
        if ready is None or ready.second != now:
            ready = _Prepared(self, region, requester_pays, now)
            self._prepared[region, requester_pays] = ready
        request = f"{method}\n{path}\n{query}\nhost:{host}\n{ready.request_end}"
        signature = ready.signer.copy()
        signature.update(hashlib.sha256(request.encode()).hexdigest().encode())
        return f"{ready.lines}{signature.hexdigest()}\r\n"


class _Prepared:
    __slots__ = ("lines", "request_end", "second", "signer")

    def __init__(self, keys: Keys, region: str, requester_pays: bool, second: int) -> None:
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(second))
        scope = f"{stamp[:8]}/{region}/s3/aws4_request"
        key = f"AWS4{keys.secret}".encode()
        for part in scope.split("/"):
            key = hmac.digest(key, part.encode(), "sha256")
        # In the order of their names, as the signature demands.
        headers = {"x-amz-content-sha256": _EMPTY, "x-amz-date": stamp}
        if requester_pays:
            headers["x-amz-request-payer"] = "requester"
        if keys.token:
            headers["x-amz-security-token"] = keys.token
        names = ";".join(["host", *headers])
        self.second = second
        self.signer = hmac.new(key, f"AWS4-HMAC-SHA256\n{stamp}\n{scope}\n".encode(), "sha256")
        self.request_end = "".join(f"{n}:{v}\n" for n, v in headers.items()) + (
            f"\n{names}\n{_EMPTY}"
        )
        self.lines = "".join(f"{n}: {v}\r\n" for n, v in headers.items()) + (
            f"authorization: AWS4-HMAC-SHA256 Credential={keys.access}/{scope}, "
            f"SignedHeaders={names}, Signature="
        )
