#!/usr/bin/env bash
# Usage: check.sh MAJOR
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

major=${1:?usage: check.sh MAJOR}
scripts/setup.sh "$major"
pg_config=$(staged_pg_config "$major")
with_lock build cargo_for_server "$pg_config" check
