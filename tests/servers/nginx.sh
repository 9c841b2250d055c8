#!/usr/bin/env bash
# nginx on 127.0.0.1, as a TLS front for a plain HTTP server.
#
#   nginx.sh install DIR       needs Debian or Ubuntu (after apt-get update)
#   nginx.sh start DIR PORT    needs UPSTREAM (host:port) and CERTIFICATE (PEM: key and chain)
#   nginx.sh stop DIR
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

do_install() {
    [[ ! -e $dir/installed ]] || return 0
    (cd "$dir" && apt-get download -qq nginx)
    dpkg -x "$dir"/nginx_*.deb "$dir/env"
    rm "$dir"/nginx_*.deb
    touch "$dir/installed"
}

do_start() {
    local port=$1
    if running nginx; then die "already running"; fi
    require_free "$port"
    cat >"$dir/nginx.conf" <<END
daemon off;
master_process off;
pid own.pid;
error_log stderr;
events { worker_connections 8192; multi_accept on; }
http {
    access_log off;
    $(printf '%s_temp_path temp; ' client_body proxy fastcgi uwsgi scgi)
    upstream store { server $UPSTREAM; keepalive 2048; keepalive_requests 1000000; }
    server {
        listen 127.0.0.1:$port ssl backlog=4096;
        keepalive_requests 1000000;
        ssl_certificate "$CERTIFICATE";
        ssl_certificate_key "$CERTIFICATE";
        # One cipher for all clients, whatever each prefers.
        ssl_protocols TLSv1.3;
        ssl_conf_command Ciphersuites TLS_AES_128_GCM_SHA256;
        location / {
            proxy_pass http://store;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
            proxy_buffering off;
            proxy_buffer_size 256k;
            proxy_buffers 4 256k;
        }
    }
}
END
    ulimit -Sn hard
    launch nginx "$dir/env/usr/sbin/nginx" -e stderr -p "$dir/" -c nginx.conf
    await nginx http "http://127.0.0.1:$port/"

    printf 'export %s=%q\n' TLS_URL "https://127.0.0.1:$port"
}

do_stop() { halt nginx; }

main "$@"
