#!/usr/bin/env bash
# gcp-storage-emulator, a community emulator of the Google Cloud Storage JSON API, on 127.0.0.1.
#
#   gcs.sh install DIR       needs Python 3.10 or newer
#   gcs.sh start DIR PORT    starts with no buckets; keeps objects in memory
#   gcs.sh stop DIR
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

PACKAGE=gcp-storage-emulator==2026.7.19

do_install() {
    [[ ! -e $dir/installed ]] || return 0
    python3 -m venv "$dir/env"
    "$dir/env/bin/python" -m pip install --quiet --disable-pip-version-check "$PACKAGE"
    touch "$dir/installed"
}

do_start() {
    local port=$1
    if running gcs; then die "already running"; fi
    require_free "$port"
    launch gcs "$dir/env/bin/python" -m gcp_storage_emulator --data-dir "$dir/data" \
        start --host 127.0.0.1 --port "$port" --in-memory
    await gcs http --fail "http://127.0.0.1:$port/storage/v1/b"

    printf 'export %s=%q\n' STORAGE_EMULATOR_HOST "http://127.0.0.1:$port"
}

do_stop() { halt gcs; }

main "$@"
