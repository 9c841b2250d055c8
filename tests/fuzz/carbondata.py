"""CarbonData files, and the deltas that delete their rows."""

from aioshard import AioshardError
from tests.formats.carbon import decode
from tests.fuzz.inputs import choose, numbered
from tests.support import DATA

_FOLDER = DATA / "carbondata/sdk-2.3.2/deleted_rows"
[_FILE], [_DELTA] = _FOLDER.glob("*.carbondata"), _FOLDER.glob("*.deletedelta")
_STORED = _FILE.read_bytes()


def with_delta(data):
    return decode(_STORED, _FILE.name, {_DELTA.name: data})


def seeds():
    files = sorted((DATA / "carbondata").rglob("*.carbondata"))
    return numbered([[file.read_bytes() for file in files], [_DELTA.read_bytes()]])


def check(data):
    parse, data = choose([decode, with_delta], data)
    try:
        parse(data).to_pylist()
    except AioshardError:
        return False
    return True
