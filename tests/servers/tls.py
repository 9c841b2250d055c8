"""A TLS front for a plain HTTP server, with a certificate from a CA made for the occasion."""

import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import trustme

from tests.servers import INSTALLED, SCRIPTS, running


@dataclass(frozen=True)
class Front:
    endpoint: str
    ca_file: str


@contextmanager
def tls_front(endpoint):
    """Serve `endpoint` over https. The first use installs nginx in `.servers/`."""
    subprocess.run(["bash", SCRIPTS / "nginx.sh", "install", INSTALLED / "nginx"], check=True)
    with tempfile.TemporaryDirectory(prefix="nginx-") as folder:
        ca_file, chain = f"{folder}/ca.pem", f"{folder}/server.pem"
        authority = trustme.CA()
        authority.cert_pem.write_to_path(ca_file)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(chain)
        upstream = urlsplit(endpoint).netloc
        with running("nginx", Path(folder), UPSTREAM=upstream, CERTIFICATE=chain) as exported:
            yield Front(exported["TLS_URL"], ca_file)
