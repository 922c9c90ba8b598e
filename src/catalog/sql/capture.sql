-- follow::Capture. The script's own functions are not called, since any role with CREATE could have supplied them.
SELECT CASE WHEN count(*) FILTER (WHERE e.evtenabled = 'A') = 4 AND NOT pg_is_in_recovery() THEN (
        SELECT string_agg(e.oid || ':' || e.xmin, ' ' ORDER BY e.evtname)
        WHERE pg_sequence_last_value(to_regclass('partrep_publisher.installed_as')) = to_regclass('partrep_publisher.receipts')::int8
    ) END AS script,
    count(*) > 0 AS has_parts,
    EXISTS (SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
            WHERE n.nspname = 'partrep' AND c.relname = 'outbox' AND c.relpersistence = 'p') AS has_outbox
FROM pg_event_trigger e
WHERE e.evtname IN ('partrep_send_changes', 'partrep_send_drops', 'partrep_note_rewrite', 'partrep_watch_new_leaves')
