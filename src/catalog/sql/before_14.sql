-- A stand-in for what PostgreSQL 14 added to the catalogs.
pg_inherits AS NOT MATERIALIZED (SELECT xmin, *, false AS inhdetachpending FROM pg_catalog.pg_inherits)
