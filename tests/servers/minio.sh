#!/usr/bin/env bash
# MinIO (S3 API) on 127.0.0.1.
#
#   minio.sh install DIR       needs micromamba
#   minio.sh start DIR PORT    starts with no buckets
#   minio.sh stop DIR
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

PACKAGE=minio-server=2025.01.20.14.49.07
ACCESS_KEY=testaccesskey
SECRET_KEY=testsecretkey

do_install() {
    [[ ! -e $dir/installed ]] || return 0
    micromamba create --yes --quiet --root-prefix "$dir/mamba" --prefix "$dir/env" \
        --override-channels --channel conda-forge "$PACKAGE"
    rm -rf "$dir/mamba"
    touch "$dir/installed"
}

do_start() {
    local port=$1
    if running minio; then die "already running"; fi
    require_free "$port"
    rm -rf "$dir/data"
    mkdir "$dir/data"
    export MINIO_ROOT_USER=$ACCESS_KEY MINIO_ROOT_PASSWORD=$SECRET_KEY
    export MINIO_UPDATE=off MINIO_BROWSER=off MINIO_CALLHOME_ENABLE=off
    launch minio "$dir/env/bin/minio" server --quiet --address "127.0.0.1:$port" \
        --certs-dir "$dir/certs" "$dir/data"
    await minio http --fail "http://127.0.0.1:$port/minio/health/cluster"

    printf 'export %s=%q\n' AWS_ENDPOINT_URL "http://127.0.0.1:$port" \
        AWS_ACCESS_KEY_ID "$ACCESS_KEY" AWS_SECRET_ACCESS_KEY "$SECRET_KEY" \
        AWS_REGION us-east-1 AWS_DEFAULT_REGION us-east-1 AWS_EC2_METADATA_DISABLED true
}

do_stop() { halt minio; }

main "$@"
