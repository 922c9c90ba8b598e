
CREATE FUNCTION partrep.verify(subscription text, relation regclass DEFAULT NULL)
RETURNS TABLE (relation regclass, equal boolean, missing bigint, different bigint, extra bigint, detail text)
LANGUAGE c AS 'MODULE_PATHNAME', 'partrep_verify';

CREATE FUNCTION partrep.resync(
    subscription text, relation regclass, delete_extra boolean DEFAULT false, dry_run boolean DEFAULT false
) RETURNS TABLE (
    relation regclass, missing bigint, different bigint, extra bigint, inserted bigint, deleted bigint, detail text
)
LANGUAGE c AS 'MODULE_PATHNAME', 'partrep_resync';

COMMENT ON FUNCTION partrep.verify(text, regclass) IS 'Compares each leaf''s rows with the publisher''s, while replication goes on';
COMMENT ON FUNCTION partrep.resync(text, regclass, boolean, boolean) IS 'Gives a table the publisher''s rows, while replication goes on';
