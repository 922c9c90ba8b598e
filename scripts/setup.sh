#!/usr/bin/env bash
# Usage: setup.sh [MAJOR...]
# Installs the build tools and those PostgreSQL versions. Does nothing if they are all there.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

build_packages=(build-essential clang libclang-dev libpq-dev libssl-dev pkg-config shellcheck)
# For the consumer in the manual.
build_packages+=(python3-psycopg2 python3-typeshed flake8 mypy)
# `cargo pgrx test --runas` starts the server through sudo.
((EUID != 0)) || build_packages+=(sudo)
package_lists_are_fresh=false

refresh_package_lists() {
    $package_lists_are_fresh || as_root apt-get update -qq >&2
    package_lists_are_fresh=true
}

install_packages() {
    local package missing=()
    for package in "$@"; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    say "installing ${missing[*]}"
    refresh_package_lists
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

debian_has() {
    [[ -x /usr/lib/postgresql/$1/bin/postgres ]] && return
    [[ -x $work_dir/conda-$1/bin/postgres ]] && return 1
    refresh_package_lists
    [[ $(LC_ALL=C apt-cache policy "postgresql-server-dev-$1") =~ Candidate:\ [0-9] ]]
}

install_server() {
    local major=$1
    [[ $major =~ ^1[3-8]$ ]] || die "\"$major\" is not a PostgreSQL version from 13 to 18"
    if debian_has "$major"; then
        # The last four are what the tests and benchmarks compare with.
        install_packages "postgresql-$major" "postgresql-server-dev-$major" \
            "postgresql-$major"-{partman,pgl-ddl-deploy,wal2json} pgcopydb
    elif ! find_pg_config "$major" >/dev/null; then
        have micromamba || die "Debian has no PostgreSQL $major here, and micromamba was not found." \
            "Install micromamba to get it from conda-forge, or choose a version with PG=."
        say "installing PostgreSQL $major from conda-forge"
        micromamba create -q -y -p "$work_dir/conda-$major" -c conda-forge "postgresql=$major" >&2
    fi
}

install_everything() {
    local major
    install_packages "${build_packages[@]}"
    for major in "$@"; do
        install_server "$major"
    done
    # The server refuses to run as root, and conda-forge's package makes no user for it.
    if ((EUID == 0)) && ! id postgres &>/dev/null; then
        useradd --system --user-group postgres
    fi
}

require_cargo
have apt-get || die "automatic set-up needs Debian's apt-get. \"make install\" works without it."
with_lock setup install_everything "$@"
