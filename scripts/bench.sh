#!/usr/bin/env bash
# Usage: bench.sh MAJOR [BENCHMARK...]
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

major=${1:?usage: bench.sh MAJOR [BENCHMARK...]}
shift

scripts/setup.sh "$major"
with_lock build cargo build --locked --release -p partrep_bench
scripts/stage.sh "$major" release --with-extension >/dev/null
PARTREP_PG=$major PARTREP_PROFILE=release PARTREP_INSTALLED=$major \
    "${CARGO_TARGET_DIR:-target}/release/partrep_bench" "$@"
