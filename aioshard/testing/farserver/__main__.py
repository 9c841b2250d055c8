"""Takes settings, then commands, as JSON lines on standard input, and answers each with one."""

import json
import resource
import sys
from contextlib import suppress

from .faults import Fault, Faults
from .folder import Folder
from .link import Link
from .s3 import Bucket
from .server import Server


def main() -> None:
    # Each request in flight holds a socket and a file.
    with suppress(ValueError, OSError):
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    settings = json.loads(input())
    faults = Faults(settings["seed"])
    bucket = Bucket(Folder(settings["folder"]), settings["page_size"])
    server = Server(bucket, faults, Link(**settings["link"]), control=sys.stdin.fileno())
    answer: object = server.port
    while True:
        print(json.dumps(answer), flush=True)
        server.serve_until_called()
        message, answer = json.loads(input()), None
        match message["command"]:
            case "inject":
                faults.add(Fault(**message["fault"]))
            case "heal":
                faults.clear()
            case "stats":
                answer = server.stats()
            case "reset_stats":
                server.reset_stats()


if __name__ == "__main__":
    with suppress(EOFError, BrokenPipeError):  # The parent is gone.
        main()
