#!/usr/bin/env bash
# Usage: lint.sh MAJOR...
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

scripts/setup.sh "$@"
cargo fmt --all --check
shellcheck --external-sources scripts/*.sh .ci/run
/usr/bin/python3 -m flake8 --max-line-length 120 docs
/usr/bin/python3 -m mypy --strict --allow-untyped-calls --cache-dir /dev/null docs/consumer.py
with_lock build cargo clippy --locked --workspace --exclude pg_partrep --all-targets -- -D warnings
for major in "$@"; do
    pg_config=$(staged_pg_config "$major")
    with_lock build cargo_for_server "$pg_config" clippy --all-targets -- -D warnings
done
