# shellcheck shell=bash
# Shared by the scripts that build Berth. Source it; it sets ROOT and BUILD.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
BUILD=$ROOT/build
PATH=$PATH:/usr/sbin:/sbin
# apt translates the output that these scripts read.
export LC_ALL=C.UTF-8 LANGUAGE=

say() { printf '==> %s\n' "$*" >&2; }

die() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
    exit 1
}

# logged NAME COMMAND...: keeps the command's output in a log, and shows its end on failure.
logged() {
    local log=$BUILD/log/$1.log
    shift
    mkdir -p "${log%/*}"
    "$@" >"$log" 2>&1 && return
    tail -n 25 "$log" >&2
    die "a step failed; its whole output is in $log"
}

# fingerprint FILE...: changes whenever the content of one of the files does.
fingerprint() { cat "$@" | sha256sum | cut -c1-32; }

# is_current STAMP VALUE
is_current() { [[ -f $1 && $(<"$1") == "$2" ]]; }

is_installed() { [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed ]]; }

# A third party's broken source must not stop the build: a package that cannot be had fails later, by name.
refresh_package_lists() {
    [[ -z ${BERTH_LISTS_FRESH:-} ]] || return 0
    mkdir -p "$BUILD/log"
    apt-get update >"$BUILD/log/apt-update.log" 2>&1 || say "apt-get update failed; see $BUILD/log/apt-update.log"
    export BERTH_LISTS_FRESH=1
}

# unpack_package NAME DIR: the package's files, without installing it or what it depends on.
unpack_package() {
    mkdir -p "$2"
    (cd "$2" && apt-get -o APT::Sandbox::User=root download "$1" && dpkg-deb -x ./*.deb . && rm ./*.deb)
}

# debian_root DIR TARGET OPTION...: runs mmdebstrap on this host's Debian sources, which it leaves in DIR/sources.list.
debian_root() {
    local suite
    # shellcheck disable=SC1091
    suite=$(source /etc/os-release && echo "$VERSION_CODENAME")
    # shellcheck disable=SC2016
    apt-get indextargets --format 'deb $(REPO_URI) $(CODENAME) main' 'Created-By: Packages' 'Origin: Debian' \
        'Component: main' | grep -E " $suite(-updates|-security)? main$" | sort -u >"$1/sources.list" ||
        die "the apt sources of this host have no Debian $suite main component"
    apt-config dump | grep -i '^Acquire::.*proxy' >"$1/apt.conf" || true
    # In a mount namespace of its own, an interrupted run leaves nothing mounted.
    unshare --mount mmdebstrap --mode=root --aptopt="$1/apt.conf" "${@:3}" "$suite" "$2" "$1/sources.list"
}

# in_test_network COMMAND...: in a network namespace that has loopback and no way out.
in_test_network() {
    unshare --net sh -c 'ip link set lo up && exec "$@"' sh "$@"
}
