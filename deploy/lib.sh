# shellcheck shell=bash
# Shared by the scripts that build Berth. Source it; it sets ROOT and BUILD.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
BUILD=$ROOT/build
PATH=$PATH:/usr/sbin:/sbin
NEWEST_DEBIAN=trixie
DEBIAN_KEYS=/usr/share/keyrings/debian-archive-keyring.gpg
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

# debian_sources: the apt lines of the guest's Debian. That is $BERTH_MIRROR, or else what this host's apt uses.
debian_sources() {
    local suite
    # shellcheck disable=SC1091
    suite=$(source /etc/os-release && [[ $ID == debian ]] && echo "$VERSION_CODENAME") || suite=$NEWEST_DEBIAN
    if [[ -n ${BERTH_MIRROR:-} ]]; then
        printf 'deb %s %s main\n' "$BERTH_MIRROR" "$suite"
        return
    fi
    # shellcheck disable=SC2016
    apt-get indextargets --format 'deb $(REPO_URI) $(CODENAME) main' 'Created-By: Packages' 'Origin: Debian' \
        'Component: main' | grep -E " $suite(-updates|-security)? main$" | sort -u -k3,3 -k2,2 ||
        die "this host's apt has no Debian $suite, which guests are made from; name a mirror with --mirror URL or BERTH_MIRROR"
}

# use_apt_sources DIR < LINES: from here on, this shell's apt sees only those, and keeps their lists in DIR.
use_apt_sources() {
    mkdir -p "$1/lists/partial"
    sed "s|^deb |deb [arch=amd64 signed-by=$DEBIAN_KEYS] |" >"$1/sources.list"
    : >"$1/status"
    export APT_CONFIG=$1/apt.conf
    cat >"$APT_CONFIG" <<END
Dir::Etc::SourceList "$1/sources.list"; Dir::Etc::SourceParts "-";
Dir::State::Lists "$1/lists"; Dir::State::Status "$1/status"; Dir::Cache "$1";
END
    apt-get -o APT::Sandbox::User=root -o Acquire::Languages=none update --error-on=any
}

# debian_root DIR TARGET OPTION...: runs mmdebstrap on debian_sources, which it leaves in DIR/sources.list.
# $BERTH_ROOT_RELEASE names another release from the same mirrors.
debian_root() {
    local suite SUITE=${BERTH_ROOT_RELEASE:-} private=(unshare --mount)
    debian_sources >"$1/sources.list"
    read -r _ _ suite _ <"$1/sources.list"
    sed -i "s/ $suite/ ${SUITE:=$suite}/" "$1/sources.list"
    apt-config dump | grep -iE '^Acquire::(.*proxy|Check-)' >"$1/apt.conf" || true
    # In a mount namespace of its own, an interrupted run leaves nothing mounted. A container's build can mount nothing.
    "${private[@]}" true 2>/dev/null || private=()
    "${private[@]}" mmdebstrap --mode=root --aptopt="$1/apt.conf" --keyring="$DEBIAN_KEYS" "${@:3}" "$SUITE" "$2" "$1/sources.list"
}

# make_image NAME VARIANT PACKAGES: a Debian root file system as build/images/NAME.tar, since the tests have no network.
make_image() {
    local file=$BUILD/images/$1.tar
    [[ ! -f $file ]] || return 0
    say "Making the image $1"
    mkdir -p "$BUILD/images"
    refresh_package_lists
    logged "image-$1" debian_root "$BUILD/images" "$file.new" --format=tar --variant="$2" --include="$3"
    mv "$file.new" "$file"
}

install_docker() {
    "$ROOT/deploy/install-packages" docker.io iptables
    # Debian 13 has the client in a package of its own.
    command -v docker >/dev/null || "$ROOT/deploy/install-packages" docker-cli
}

# refuse_option WORD NAME...: ends the script, naming the option that has the most pairs of letters in common.
refuse_option() {
    local name nearest best=-1 shared at
    for name in "${@:2}"; do
        for ((shared = at = 0; at < ${#name} - 1; at++)); do
            [[ $1 != *"${name:at:2}"* ]] || shared=$((shared + 1))
        done
        ((shared <= best)) || best=$shared nearest=$name
    done
    die "there is no option $1; the nearest is $nearest"
}

# in_test_network COMMAND...: in a network namespace that has loopback and no way out.
in_test_network() {
    unshare --net sh -c 'ip link set lo up && exec "$@"' sh "$@"
}
