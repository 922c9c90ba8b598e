-- Stand-ins for what PostgreSQL 15 added to the catalogs.
pg_publication_namespace AS (SELECT 0::oid AS oid, 0::oid AS pnpubid, 0::oid AS pnnspid, '0'::xid AS xmin WHERE false),
pg_publication_rel AS NOT MATERIALIZED (
    SELECT xmin, *, NULL::pg_node_tree AS prqual, NULL::int2vector AS prattrs FROM pg_catalog.pg_publication_rel)
