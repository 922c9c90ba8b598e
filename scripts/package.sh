#!/usr/bin/env bash
# Usage: package.sh PG_CONFIG
# Builds a tarball and a .deb for that server, in target/package.

# Resolved first, because common.sh changes to the checkout.
pg_config=$(command -v "${1:-}") && pg_config=$(realpath --no-symlinks "$pg_config")
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

[[ -x $pg_config ]] || die "\"${1:-}\" was not found. Name the server with PG_CONFIG=/path/to/pg_config."
have dpkg-deb || die "dpkg-deb was not found. On Debian, install dpkg."

major=$(major_of "$pg_config")
version=$(extension_version)
architecture=$(dpkg --print-architecture)
package=postgresql-$major-partrep
out=${CARGO_TARGET_DIR:-target}/package
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
chmod 755 "$root"
mkdir -p "$out"

DESTDIR=$root scripts/install.sh "$pg_config" release

# Files only, so that unpacking in / leaves the modes of existing directories alone.
tarball=$out/pg_partrep-$version-pg$major-$architecture.tar.gz
(cd "$root" && find . -type f -print0 | LC_ALL=C sort -z | tar --null --files-from=- --owner=0 --group=0 -cz) >"$tarball"

install -D -m 644 LICENSE "$root/usr/share/doc/$package/copyright"
install -m 644 README.md docs/*.md "$root/usr/share/doc/$package"
# A server from elsewhere is no package that dpkg knows.
depends="libc6 (>= $(getconf GNU_LIBC_VERSION | cut -d' ' -f2)), libgcc-s1"
[[ $("$pg_config" --bindir) != "/usr/lib/postgresql/$major/bin" ]] || depends+=", libpq5, postgresql-$major"
mkdir "$root/DEBIAN"
cat >"$root/DEBIAN/control" <<CONTROL
Package: $package
Version: $version
Architecture: $architecture
Maintainer: The pg_partrep authors
Depends: $depends
Section: database
Priority: optional
Description: partition trees that follow logical replication
 Keeps a subscriber's partitions in step with its publisher's, explains
 what a publication sends, and decodes changes as JSON.
CONTROL
deb=$out/${package}_${version}_$architecture.deb
dpkg-deb --root-owner-group --build "$root" "$deb" >/dev/null
printf '%s\n' "$tarball" "$deb"

# A second package adds the name wal2json.
rm -rf "${root:?}"/*
DESTDIR=$root scripts/wal2json.sh "$pg_config"
mkdir "$root/DEBIAN"
cat >"$root/DEBIAN/control" <<CONTROL
Package: $package-wal2json
Version: $version
Architecture: all
Maintainer: The pg_partrep authors
Depends: $package (= $version)
Provides: postgresql-$major-wal2json
Conflicts: postgresql-$major-wal2json
Section: database
Priority: optional
Description: the output plugin of pg_partrep under the name wal2json
 Lets consumers and replication slots that name wal2json use pg_partrep.
CONTROL
# dpkg would overwrite a wal2json that no package has installed.
link=$("$pg_config" --pkglibdir)/wal2json.so
install -m 755 /dev/stdin "$root/DEBIAN/preinst" <<PREINST
#!/bin/sh
if [ -e '$link' ] && [ "\$(readlink '$link')" != pg_partrep.so ]; then
    echo "$link is the real wal2json. Remove that first." >&2
    exit 1
fi
PREINST
deb=$out/$package-wal2json_${version}_all.deb
dpkg-deb --root-owner-group --build "$root" "$deb" >/dev/null
printf '%s\n' "$deb"
