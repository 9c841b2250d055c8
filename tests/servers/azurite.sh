#!/usr/bin/env bash
# Azurite, Microsoft's Azure Blob Storage emulator, on 127.0.0.1.
#
#   azurite.sh install DIR       needs Node.js and npm
#   azurite.sh start DIR PORT    starts with no containers
#   azurite.sh stop DIR
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

# The last release whose "engines" field admits Node.js 20.
PACKAGE=azurite@3.35.0
ACCOUNT=testaccount
KEY=$(printf 'not a secret' | base64)

do_install() {
    [[ ! -e $dir/installed ]] || return 0
    npm install --prefix "$dir/env" --cache "$dir/npm-cache" --ignore-scripts --no-audit --no-fund \
        --loglevel error --save-exact "$PACKAGE"
    rm -rf "$dir/npm-cache"
    touch "$dir/installed"
}

do_start() {
    local port=$1 url=http://127.0.0.1:$1/$ACCOUNT
    if running azurite; then die "already running"; fi
    require_free "$port"
    rm -rf "$dir/data"
    mkdir "$dir/data"
    export AZURITE_ACCOUNTS=$ACCOUNT:$KEY APPLICATION_INSIGHTS_NO_STATSBEAT=true
    # Current client libraries send a newer x-ms-version than this release knows.
    launch azurite node "$dir/env/node_modules/azurite/dist/src/blob/main.js" \
        --blobHost 127.0.0.1 --blobPort "$port" --location "$dir/data" \
        --disableTelemetry --skipApiVersionCheck
    await azurite http "$url?comp=list"

    # Not AZURE_STORAGE_ACCOUNT and AZURE_STORAGE_KEY: alone, those lead a client to the real service.
    printf 'export %s=%q\n' AZURE_STORAGE_ACCOUNT_URL "$url" \
        AZURITE_ACCOUNT "$ACCOUNT" AZURITE_KEY "$KEY" \
        AZURE_STORAGE_CONNECTION_STRING \
        "DefaultEndpointsProtocol=http;AccountName=$ACCOUNT;AccountKey=$KEY;BlobEndpoint=$url;"
}

do_stop() { halt azurite; }

main "$@"
