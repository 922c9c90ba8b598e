#!/usr/bin/env bash
# Usage: bench.sh MAJOR [BENCHMARK...]
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

major=${1:?usage: bench.sh MAJOR [BENCHMARK...]}
shift

scripts/setup.sh "$major"
with_lock build cargo build --locked --release -p partrep_bench
scripts/stage.sh "$major" release --with-extension >/dev/null
# The plugin benchmark compiles its floor against these.
headers=$("$(find_pg_config "$major")" --includedir-server)
PARTREP_PG=$major PARTREP_PROFILE=release PARTREP_INSTALLED=$major CPATH=$headers:$repo/scripts/include \
    "${CARGO_TARGET_DIR:-target}/release/partrep_bench" "$@"
