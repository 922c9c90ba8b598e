
CREATE FUNCTION partrep.preview(publications text, via_root boolean DEFAULT NULL) RETURNS TABLE (
    relation regclass, root regclass, published_as regclass, publications text[], actions text[], row_filter text,
    columns text[], replica_identity text, reason text, warnings text[],
    update_filter text, delete_filter text, identity_columns text[]
)
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'partrep_preview';

CREATE FUNCTION partrep.tree(relation regclass) RETURNS TABLE (
    tree text, partitioned_by text, bound text, estimated_rows bigint, size text, bytes bigint, replica_identity text
)
LANGUAGE c AS 'MODULE_PATHNAME', 'partrep_tree';

CREATE FUNCTION partrep.describe(publications text) RETURNS jsonb
LANGUAGE c AS 'MODULE_PATHNAME', 'partrep_describe';

COMMENT ON FUNCTION partrep.preview(text, boolean) IS 'What these publications send of each leaf, under which name, and why';
COMMENT ON FUNCTION partrep.tree(regclass) IS 'A table and its partitions, with bounds, rows, sizes and replica identities';
COMMENT ON FUNCTION partrep.describe(text) IS 'The published trees, for partrep.diff on a subscriber with no connection';
