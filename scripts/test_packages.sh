#!/usr/bin/env bash
# Usage: test_packages.sh MAJOR
# Installs the last commit from a clone, its tarball and its .deb, and runs the main job on each.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

major=${1:?usage: test_packages.sh MAJOR}
scripts/setup.sh "$major"
pg_config=$(find_pg_config "$major")
stage=$(dirname "$(scripts/stage.sh "$major" packaged)")

clone=$(mktemp -d)
trap 'rm -rf "$clone"' EXIT
git clone --quiet "file://$repo" "$clone"

make_in_clone() { CARGO_TARGET_DIR=$clone/target make --no-print-directory -C "$clone" PG_CONFIG="$pg_config" "$@"; }

# try_install COMMAND...: the command installs into the stage.
try_install() {
    say "trying: $*"
    find "$stage" -name 'pg_partrep[.-]*' -delete
    "$@"
    PARTREP_PG=$major PARTREP_PROFILE=packaged PARTREP_INSTALLED=$major \
        cargo test --locked --quiet -p partrep_tests --test clusters -- catalog_source::frees_a_stuck
}

with_lock build cargo test --locked -p partrep_tests --no-run
try_install make_in_clone install DESTDIR="$stage"
make_in_clone package
try_install tar -xzf "$clone"/target/package/*.tar.gz -C "$stage"
try_install dpkg-deb --extract "$clone"/target/package/*partrep_*.deb "$stage"
