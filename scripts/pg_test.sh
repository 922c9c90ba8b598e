#!/usr/bin/env bash
# Usage: pg_test.sh MAJOR [FILTER]
# Runs the #[pg_test] tests with `cargo pgrx test`, on a private copy of the server.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

major=${1:?usage: pg_test.sh MAJOR [FILTER]}
shift

scripts/setup.sh "$major"
# pgrx installs into the server that it builds for. Sharing a directory with builds for the original
# server would generate its bindings again at every switch.
CARGO_TARGET_DIR=$(realpath --canonicalize-missing "${CARGO_TARGET_DIR:-target}/pg_test")
PGRX_PG_CONFIG_PATH=$(pg_config_for_pgrx "$(scripts/stage.sh "$major" pg_test)/pg_config")
USER=$(id -un)
# cargo-pgrx would otherwise add a linker flag to one of its two builds, and so compile everything twice.
export CARGO_TARGET_DIR PGRX_PG_CONFIG_PATH USER CARGO_PGRX_DISABLE_GC_SECTIONS_WORKAROUND=1

# cargo-pgrx must be of the same series as pgrx. The user's own is left alone if it is of another.
version=$(sed -nE 's/^pgrx = \{ version = "([0-9]+\.[0-9]+).*/\1/p' Cargo.toml)
PATH=$CARGO_TARGET_DIR/bin:$PATH
if [[ $(cargo-pgrx pgrx --version 2>/dev/null) != *" $version."* ]]; then
    say "installing cargo-pgrx $version"
    with_lock build cargo install --quiet --debug --force --root "$CARGO_TARGET_DIR" "cargo-pgrx@~$version"
    hash -r
fi

data=$(mktemp -d)
trap 'rm -rf "$data"' EXIT
options=(--pgdata "$data")
if ((EUID == 0)); then
    chown postgres "$data"
    options+=(--runas postgres)
fi
with_lock build cargo-pgrx pgrx test "${options[@]}" "pg$major" "$@"
