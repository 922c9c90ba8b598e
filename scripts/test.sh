#!/usr/bin/env bash
# Usage: test.sh 'MAJOR...' [ARGUMENT...]
# Runs the core's unit tests, then on each version the #[pg_test] tests and the cluster tests.
# Arguments go to the test binaries. If there are any, #[pg_test] runs only for a filter
# that starts with "pg::" or "state::tests". With PARTREP_THOROUGH=1, each scenario also runs without preloading.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

read -ra majors <<<"${1:?usage: test.sh \'MAJOR...\' [ARGUMENT...]}"
shift

# 15 is always needed: it is the publisher that has pg_partman.
scripts/setup.sh 15 "${majors[@]}"

with_lock build cargo test --locked -p partrep_core --no-run
cargo test --locked -p partrep_core --quiet -- "$@"

failed=()
for major in "${majors[@]}"; do
    if (($# == 0)) || [[ $1 == pg::* || $1 == state::tests* ]]; then
        say "tests inside a server on PostgreSQL $major"
        scripts/pg_test.sh "$major" "${@:1:1}" || failed+=("$major")
    fi
    # This replaces the build that those tests installed.
    scripts/stage.sh "$major" debug --with-extension >/dev/null
done

with_lock build cargo test --locked -p partrep_tests --no-run
output=$(mktemp)
# Copying and removing clusters on a disk takes a sixth of the time, so they go into memory if 4 GB are free there.
if (($(df --output=avail /dev/shm | tail -1) > 4000000)); then
    PARTREP_CLUSTER_DIR=$(mktemp -d -p /dev/shm)
    chmod 755 "$PARTREP_CLUSTER_DIR"
    export PARTREP_CLUSTER_DIR
    trap 'rm -rf "$output" "$PARTREP_CLUSTER_DIR"' EXIT
else
    trap 'rm -f "$output"' EXIT
fi
for major in "${majors[@]}"; do
    say "cluster tests on PostgreSQL $major"
    # The tests mostly wait, so more of them run at once than a small machine has cores.
    # Every other version runs with fast apply.
    PARTREP_FAST_APPLY=${PARTREP_FAST_APPLY:-$((major % 2))} PARTREP_PG=$major PARTREP_INSTALLED="${majors[*]}" \
        RUST_TEST_THREADS=${RUST_TEST_THREADS:-6} cargo test --locked -p partrep_tests -- ${PARTREP_THOROUGH:+--include-ignored} "$@" |
        tee -a "$output" || failed+=("$major")
done
# The servers' logs bury the causes.
sed -n '/ panicked at /,+2p; /^---- Status/p' "$output" | cut -c 1-500
((${#failed[@]} == 0)) || die "tests failed on PostgreSQL ${failed[*]}"
