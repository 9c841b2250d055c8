"""Any scheme that fsspec knows and we do not."""

import importlib.util


def knows(scheme: str) -> bool:
    if importlib.util.find_spec("fsspec") is None:
        return False
    import fsspec

    return scheme in fsspec.registry or scheme in fsspec.available_protocols()
