-- This database's subscriptions: by OID $1, by name $2, or all.
SELECT s.oid::int8 AS oid,
    s.subname AS name,
    s.subowner::int8 AS owner,
    s.subenabled AS enabled,
    s.subbinary AS binary,
    s.subtwophasestate = 'e' AS two_phase,
    s.subconninfo AS conninfo,
    s.subslotname AS slot,
    s.subpublications AS publications,
    coalesce((later ->> 'subpasswordrequired')::bool, false)
        AND NOT (SELECT rolsuper FROM pg_roles WHERE oid = s.subowner) AS needs_password,
    coalesce((later ->> 'subrunasowner')::bool, true) AS runs_as_owner,
    coalesce(later ->> 'suborigin' = 'none', false) AND EXISTS (SELECT FROM pg_publication) AS two_way
FROM pg_subscription s, to_json(s) later
WHERE s.subdbid = (SELECT oid FROM pg_database WHERE datname = current_database())
  AND ($1 IS NULL OR s.oid = $1::oid) AND ($2 IS NULL OR s.subname = $2::name)
ORDER BY s.subname
