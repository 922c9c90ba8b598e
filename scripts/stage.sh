#!/usr/bin/env bash
# Usage: stage.sh MAJOR debug|release [--with-extension]
#        stage.sh MAJOR NAME
# Makes this checkout's private copy of a server, and prints its bin directory.
#
# PostgreSQL finds its libraries and shared files relative to its real executable. So the programs
# are copied, the rest is linked, and the extension goes in without touching the original.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

(($# >= 2)) || die "usage: stage.sh MAJOR debug|release [--with-extension]"
major=$1
profile=$2

find_pg_config "$major" >/dev/null || scripts/setup.sh "$major"
pg_config=$(find_pg_config "$major")
bin_dir=$("$pg_config" --bindir)
library_dir=$("$pg_config" --pkglibdir)
share_dir=$("$pg_config" --sharedir)
checkout_key=$(cksum <<<"$EUID $repo" | cut -d' ' -f1)
stage=$work_dir/stage-$checkout_key/$profile-$major

link_entries() {
    mkdir -p "$stage$1"
    find "$1" -mindepth 1 -maxdepth 1 ! -name 'pg_partrep*' ! -name extension \
        -exec ln -s -t "$stage$1" {} +
}

# conda-forge's programs ignore where they are. Their directories are strings that conda wrote over
# a long placeholder, so the padding behind each has room for the stage's path.
relocate_conda_programs() {
    STAGE=$stage LIBRARY_DIR=$library_dir SHARE_DIR=$share_dir perl -0777 -pi -e '
        my $room = length $ENV{STAGE};
        s/(\Q$ENV{LIBRARY_DIR}\E|\Q$ENV{SHARE_DIR}\E)\0{$room}(?=\0)/$ENV{STAGE}$1/g
    ' "$stage$bin_dir"/{postgres,pg_config}
}

copy_server_if_changed() {
    local fingerprint
    fingerprint=$(stat -c '%n %Y' "$bin_dir/postgres" "$library_dir" "$share_dir/extension")
    [[ -f $stage/fingerprint && $(<"$stage/fingerprint") == "$fingerprint" ]] && return

    rm -rf "$stage"
    mkdir -p "$stage$bin_dir"
    find "$bin_dir" -maxdepth 1 -type f -exec cp -t "$stage$bin_dir" {} +
    [[ $bin_dir != "$work_dir"/conda-* ]] || relocate_conda_programs
    [[ $("$stage$bin_dir/pg_config" --pkglibdir) -ef $library_dir ]] &&
        die "the copy of PostgreSQL $major in $stage would use the original's libraries"
    link_entries "$library_dir"
    link_entries "$share_dir"
    link_entries "$share_dir/extension"
    # So that pgrx can build with the copy's pg_config.
    link_entries "$("$pg_config" --includedir)"
    # The harness keeps its initdb templates here, so that they go when the server changes.
    mkdir "$stage/templates"
    ln -s "$stage$bin_dir" "$stage/bin"
    echo "$fingerprint" >"$stage/fingerprint"
}

with_lock stage copy_server_if_changed
if [[ ${3:-} == --with-extension ]]; then
    DESTDIR='' scripts/install.sh "$stage/bin/pg_config" "$profile" >&2
fi
echo "$stage/bin"
