#!/usr/bin/env bash
# Usage: [DESTDIR=dir] install.sh [--build-only] PG_CONFIG debug|release
# Builds the extension for that server and installs it there.

# Resolved first, because common.sh changes to the checkout.
build_only=false
if [[ ${1:-} == --build-only ]]; then
    build_only=true
    shift
fi
pg_config=$(command -v "${1:-}") && pg_config=$(realpath --no-symlinks "$pg_config")
destdir=${DESTDIR:+$(realpath --canonicalize-missing "$DESTDIR")}
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

[[ -x $pg_config ]] || die "\"${1:-}\" was not found. Name the server with PG_CONFIG=/path/to/pg_config."
profile=${2:-}
case $profile in
debug) cargo_profile=dev ;;
release) cargo_profile=release ;;
*) die "the profile must be debug or release" ;;
esac

# place MODE TARGET: writes stdin to TARGET by rename, since a running server may have it mapped.
place() {
    local mode=$1 target=$2 directory elevate=()
    directory=$(dirname "$target")
    mkdir -p "$directory" 2>/dev/null && [[ -w $directory ]] || elevate=(as_root)
    "${elevate[@]}" mkdir -p "$directory"
    "${elevate[@]}" tee "$target.new" >/dev/null
    "${elevate[@]}" chmod "$mode" "$target.new"
    "${elevate[@]}" mv -f "$target.new" "$target"
}

build_and_install() {
    cargo_for_server "$pg_config" build --profile "$cargo_profile"
    $build_only && return

    local library_dir extension_dir version update
    library_dir=$destdir$("$pg_config" --pkglibdir)
    extension_dir=$destdir$("$pg_config" --sharedir)/extension
    version=$(extension_version)

    place 755 "$library_dir/pg_partrep.so" <"${CARGO_TARGET_DIR:-target}/$profile/libpg_partrep.so"
    place 644 "$extension_dir/pg_partrep--$version.sql" <sql/pg_partrep.sql
    for update in sql/pg_partrep--*--*.sql; do
        place 644 "$extension_dir/${update##*/}" <"$update"
    done
    place 644 "$extension_dir/pg_partrep.control" <pg_partrep.control
    say "installed pg_partrep $version into $library_dir"
}

require_cargo
[[ -f $("$pg_config" --includedir-server)/postgres.h ]] ||
    die "$pg_config has no server headers. On Debian, install postgresql-server-dev-$(major_of "$pg_config")."
# Every version builds to the same file, so the copy needs the lock too.
with_lock build build_and_install
