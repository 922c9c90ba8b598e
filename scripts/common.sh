# shellcheck shell=bash
# Sourced by every script here.

set -euo pipefail
shopt -s inherit_errexit
# The postgres user must be able to read what root stages.
umask 022

repo=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
work_dir=${PARTREP_WORK_DIR:-/var/tmp/pg_partrep}
PATH=$PATH:${CARGO_HOME:-${HOME:-}/.cargo}/bin
cd "$repo"

say() { printf '%s\n' "$*" >&2; }

die() {
    say "error: $*"
    exit 1
}

have() { command -v "$1" >/dev/null; }

as_root() {
    if ((EUID == 0)); then
        "$@"
    elif have sudo; then
        sudo "$@"
    else
        die "this needs root or sudo: $*"
    fi
}

require_cargo() {
    have cargo || die "cargo was not found. Install Rust 1.100 or later, for example with rustup."
}

# with_lock NAME COMMAND...: one holder at a time on this machine, across checkouts.
with_lock() {
    local lock_file=$work_dir/$1.lock
    shift
    [[ -d $work_dir ]] || install -d -m 1777 "$work_dir"
    [[ -e $lock_file ]] || : >>"$lock_file"
    (
        if ! flock --nonblock 9; then
            say "waiting for $lock_file"
            flock 9
        fi
        "$@" 9<&-
    ) 9<"$lock_file"
}

# Prints the pg_config of a major version: Debian's, or else conda-forge's. Fails if neither is there.
find_pg_config() {
    local prefix
    for prefix in "/usr/lib/postgresql/$1" "$work_dir/conda-$1"; do
        if [[ -x $prefix/bin/postgres && -x $prefix/bin/pg_config ]]; then
            echo "$prefix/bin/pg_config"
            return
        fi
    done
    return 1
}

extension_version() {
    sed -nE "s/^default_version *= *'(.*)'.*/\1/p" pg_partrep.control | grep . ||
        die "pg_partrep.control has no default_version"
}

major_of() {
    "$1" --version | sed -E 's/^PostgreSQL ([0-9]+).*/\1/'
}

# Prints the pg_config of this checkout's private copy of a server. All debug builds use it, since pgrx takes minutes to
# generate its bindings again for another.
staged_pg_config() {
    local bin
    bin=$(scripts/stage.sh "$1" debug) && echo "$bin/pg_config"
}

# Has pgrx build for the server of this pg_config. It refuses two kinds of server, whose options a wrapper changes.
select_server() {
    local unknown=' -f(tree-vectorize|no-merge-constants)' edit wrapper
    export PGRX_PG_CONFIG_PATH=$1
    if grep -qs num128as32 "$("$1" --includedir-server)/port/pg_bswap.h"; then
        # Babelfish has a union that Rust aligns more strictly than C. No code of ours uses it.
        edit='s/-D_GNU_SOURCE/& -Dnum128as32=__attribute__((aligned(16)))num128as32/'
    elif [[ $("$1" --cflags) =~ $unknown ]]; then
        # conda-forge's servers record two options that pgrx does not know. They only tune the generated code.
        edit="s/$unknown//g"
    else
        return 0
    fi
    wrapper=$(realpath --canonicalize-missing "${CARGO_TARGET_DIR:-target}/pg_config/$(cksum <<<"$1" | cut -d' ' -f1)")
    if [[ ! -x $wrapper ]]; then
        mkdir -p "${wrapper%/*}"
        printf '#!/usr/bin/env bash\nset -o pipefail\n%q "$@" | sed -E %q\n' "$1" "$edit" >"$wrapper"
        chmod +x "$wrapper"
    fi
    PGRX_PG_CONFIG_PATH=$wrapper
    # These servers name no clang. If pgrx searched PATH for it, it would generate its bindings again whenever PATH
    # differs, as it does between Cargo's subcommands.
    CLANG_PATH=${CLANG_PATH:-$(command -v clang)} || die "clang was not found. On Debian, install clang."
    export CLANG_PATH
}

# cargo_for_server PG_CONFIG SUBCOMMAND [ARGUMENT...]: cargo on the extension, for that server.
cargo_for_server() {
    local pg_config=$1 subcommand=$2 major
    shift 2
    major=$(major_of "$pg_config")
    [[ $major =~ ^1[5-8]$ ]] ||
        die "pg_partrep needs PostgreSQL 15 to 18, but $pg_config is for $("$pg_config" --version)"
    (
        select_server "$pg_config"
        cargo "$subcommand" --locked -p pg_partrep --no-default-features --features "pg$major" "$@"
    )
}
