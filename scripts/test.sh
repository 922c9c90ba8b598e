#!/usr/bin/env bash
# Usage: test.sh 'MAJOR...' [ARGUMENT...]
# Runs the unit tests, then the cluster tests on each version. Arguments go to the test binaries.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

read -ra majors <<<"${1:?usage: test.sh \'MAJOR...\' [ARGUMENT...]}"
shift

# 15 is always needed: it is the publisher that has pg_partman.
scripts/setup.sh 15 "${majors[@]}"

with_lock build cargo test --locked -p partrep_core --no-run
cargo test --locked -p partrep_core --quiet -- "$@"

with_lock build cargo test --locked -p partrep_tests --no-run
for major in "${majors[@]}"; do
    scripts/stage.sh "$major" debug --with-extension >/dev/null
done

failed=()
for major in "${majors[@]}"; do
    say "cluster tests on PostgreSQL $major"
    # The tests mostly wait, so more of them run at once than a small machine has cores.
    PARTREP_PG=$major PARTREP_INSTALLED="${majors[*]}" RUST_TEST_THREADS=${RUST_TEST_THREADS:-4} \
        cargo test --locked -p partrep_tests -- "$@" || failed+=("$major")
done
((${#failed[@]} == 0)) || die "cluster tests failed on PostgreSQL ${failed[*]}"
