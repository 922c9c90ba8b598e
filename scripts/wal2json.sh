#!/usr/bin/env bash
# Usage: [DESTDIR=dir] wal2json.sh PG_CONFIG
# Makes the installed library loadable as wal2json.

# Resolved first, because common.sh changes to the checkout.
pg_config=$(command -v "${1:-}") && pg_config=$(realpath --no-symlinks "$pg_config")
destdir=${DESTDIR:+$(realpath --canonicalize-missing "$DESTDIR")}
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

[[ -x $pg_config ]] || die "\"${1:-}\" was not found. Name the server with PG_CONFIG=/path/to/pg_config."
directory=$destdir$("$pg_config" --pkglibdir)
link=$directory/wal2json.so
[[ ! -e $link && ! -L $link || $(readlink "$link") == pg_partrep.so ]] ||
    die "$link is the real wal2json. Remove that first, for example with its package."

elevate=()
mkdir -p "$directory" 2>/dev/null && [[ -w $directory ]] || elevate=(as_root)
# The server knows a link for the same library, and so does not load it twice.
"${elevate[@]}" ln -sfn pg_partrep.so "$link"
say "linked $link to pg_partrep.so"
