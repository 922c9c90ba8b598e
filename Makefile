# make install [PG_CONFIG=path] [DESTDIR=dir]   release build, into that server
# make install-wal2json [PG_CONFIG=path]        the same, and loadable as wal2json unless the real one is there
# make package [PG_CONFIG=path]                 a tarball and a .deb for that server, and a .deb with the name wal2json
# make demo [PG=18]                             the stall and the cure, on two throwaway clusters
# make test [PG=15] [ARGS='filter']             unit tests, then #[pg_test] and cluster tests on 15 and 18
# make test-all                                 the same on 15, 16, 17 and 18, and each scenario also without preloading
# make test-packages [PG=18]                    the main job, installed from a clone, a tarball and a .deb
# make bench [PG=18] [ONLY=name]                benchmarks, on a release build
# make check [PG=18]                            a quick `cargo check` of the extension
# make lint [PG=15]                             rustfmt, clippy, shellcheck, flake8 and mypy
# make test ARGS=pg::                           only the #[pg_test] tests of src/pg
#
# Only the two install targets touch an installed server. The rest work on private copies under
# PARTREP_WORK_DIR (default /var/tmp/pg_partrep).

PG_CONFIG ?= pg_config
MAJORS = $(or $(PG),15 18)
MAJOR = $(firstword $(MAJORS))

.PHONY: build install install-wal2json package demo test test-all test-packages bench check lint
.NOTPARALLEL:

build:
	@scripts/install.sh --build-only '$(PG_CONFIG)' release

install:
	@DESTDIR='$(DESTDIR)' scripts/install.sh '$(PG_CONFIG)' release

install-wal2json: install
	@DESTDIR='$(DESTDIR)' scripts/wal2json.sh '$(PG_CONFIG)'

package:
	@scripts/package.sh '$(PG_CONFIG)'

demo:
	@scripts/demo.sh $(MAJOR)

test:
	@scripts/test.sh '$(MAJORS)' $(ARGS)

test-all:
	@PARTREP_THOROUGH=1 scripts/test.sh '15 16 17 18' $(ARGS)

test-packages:
	@scripts/test_packages.sh $(MAJOR)

bench:
	@scripts/bench.sh $(MAJOR) $(ONLY)

check:
	@scripts/check.sh $(MAJOR)

lint:
	@scripts/lint.sh $(MAJORS)
