# What the server scripts share. Each defines do_install, do_start PORT and do_stop, which
# find their folder in $dir, and ends with: main "$@"

die() { echo "${0##*/}: $*" >&2; exit 1; }

# A pid file can outlive its process, so check that the pid still belongs to DIR.
running() {
    local pid
    pid=$(cat "$dir/$1.pid" 2>/dev/null) || return 1
    grep -qaF -- "$dir/" "/proc/$pid/cmdline" 2>/dev/null
}

launch() {
    local name=$1
    shift
    nohup "$@" </dev/null >"$dir/$name.log" 2>&1 &
    echo $! >"$dir/$name.pid"
}

halt() {
    local signal
    for signal in TERM KILL; do
        running "$1" || break
        kill -s "$signal" "$(cat "$dir/$1.pid")" 2>/dev/null || true
        for _ in {1..100}; do
            running "$1" || break
            sleep 0.1
        done
    done
    rm -f "$dir/$1.pid"
}

require_free() {
    local port
    for port in "$@"; do
        if (: <"/dev/tcp/127.0.0.1/$port") 2>/dev/null; then
            die "port $port is in use"
        fi
    done
}

http() { curl --silent --noproxy '*' --max-time 5 "$@"; }

# await NAME COMMAND...: poll until COMMAND succeeds; give up if NAME exits.
await() {
    local name=$1 deadline=$((SECONDS + 90))
    shift
    while sleep 0.2 && running "$name" && ((SECONDS < deadline)); do
        if "$@" >/dev/null; then return 0; fi
    done
    tail -n 30 "$dir/$name.log" >&2
    do_stop
    die "$name did not become ready"
}

main() {
    local usage="usage: install DIR | start DIR PORT | stop DIR"
    (($# >= 2)) || die "$usage"
    dir=$(realpath -m -- "$2")
    case "$1:$#" in
        install:2)
            mkdir -p "$dir"
            do_install >&2
            ;;
        start:3)
            [[ $3 =~ ^[1-9][0-9]*$ ]] || die "$usage"
            [[ -e $dir/installed ]] || die "run 'install $2' first"
            do_start "$3"
            ;;
        stop:2) do_stop ;;
        *) die "$usage" ;;
    esac
}
