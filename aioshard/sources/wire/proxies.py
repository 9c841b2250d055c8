"""The proxy that the environment names for a server."""

import os


def proxy_for(scheme: str, netloc: str) -> str | None:
    """Follows `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY`, in either case."""
    if not (os.environ.get(f"{scheme}_proxy") or os.environ.get(f"{scheme.upper()}_PROXY")):
        return None
    import urllib.request  # Slow to import, and seldom needed.

    proxy = urllib.request.getproxies().get(scheme)
    return None if not proxy or urllib.request.proxy_bypass(netloc) else proxy
