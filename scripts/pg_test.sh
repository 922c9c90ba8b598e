#!/usr/bin/env bash
# Usage: pg_test.sh MAJOR [FILTER]
# Runs the #[pg_test] tests with `cargo pgrx test`, which installs its build into the private copy of the server.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

major=${1:?usage: pg_test.sh MAJOR [FILTER]}
shift

scripts/setup.sh "$major"
target=$(realpath --canonicalize-missing "${CARGO_TARGET_DIR:-target}")
pg_config=$(staged_pg_config "$major")
select_server "$pg_config"
USER=$(id -un)
# cargo-pgrx would otherwise add a linker flag to one of its two builds, and so compile everything twice.
export USER CARGO_PGRX_DISABLE_GC_SECTIONS_WORKAROUND=1

# `cargo install` insists on the lock file that a crate was published with, and fails if the registry lacks a version
# in it. As a dependency of an empty package, cargo-pgrx is built with the versions that the registry has.
build_cargo_pgrx() {
    mkdir -p "$target/cargo-pgrx"
    cat >"$target/cargo-pgrx/Cargo.toml" <<EOF
[workspace]
[package]
name = "empty"
edition = "2024"
[lib]
path = "/dev/null"
[dependencies]
cargo-pgrx = "~$version"
[profile.dev]
debug = false
EOF
    cargo build --quiet --manifest-path "$target/cargo-pgrx/Cargo.toml" --target-dir "$target" -p cargo-pgrx
}

# cargo-pgrx must be of the same series as pgrx. The user's own is left alone if it is of another.
version=$(sed -nE 's/^pgrx = \{ version = "([0-9]+\.[0-9]+).*/\1/p' Cargo.toml)
is_suitable() { [[ $("$1" pgrx --version 2>/dev/null) == *" $version."* ]]; }
cargo_pgrx=cargo-pgrx
is_suitable "$cargo_pgrx" || cargo_pgrx=$target/debug/cargo-pgrx
if ! is_suitable "$cargo_pgrx"; then
    say "building cargo-pgrx $version"
    with_lock build build_cargo_pgrx
fi

data=$(mktemp -d)
trap 'rm -rf "$data"' EXIT
options=(--pgdata "$data")
if ((EUID == 0)); then
    chown postgres "$data"
    options+=(--runas postgres)
fi
with_lock build "$cargo_pgrx" pgrx test "${options[@]}" "pg$major" "$@"
