#!/usr/bin/env bash
# Usage: test.sh 'MAJOR...' [ARGUMENT...]
# Runs the core's unit tests, then on each version the tests of src/pg and the cluster tests.
# Arguments go to the test binaries. If there are any, src/pg is tested only for a filter that starts with "pg::".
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
    if [[ ${1-pg::} == pg::* ]]; then
        say "tests of src/pg on PostgreSQL $major"
        scripts/pg_test.sh "$major" "${1-pg::}" || failed+=("$major")
    fi
    say "cluster tests on PostgreSQL $major"
    # The tests mostly wait, so more of them run at once than a small machine has cores.
    PARTREP_PG=$major PARTREP_INSTALLED="${majors[*]}" RUST_TEST_THREADS=${RUST_TEST_THREADS:-4} \
        cargo test --locked -p partrep_tests -- "$@" || failed+=("$major")
done
((${#failed[@]} == 0)) || die "tests failed on PostgreSQL ${failed[*]}"
