-- Whether this database sends its tree changes, and what tells it from any other database.
SELECT (SELECT count(*) = 2 FROM pg_event_trigger WHERE evtname IN ('partrep_ddl_start', 'partrep_ddl_end') AND evtenabled = 'A')
    AND EXISTS (SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
                JOIN pg_publication_namespace s ON s.pnnspid = n.oid JOIN pg_publication p ON p.oid = s.pnpubid
                WHERE n.nspname = 'partrep' AND c.relname = 'outbox' AND c.relpersistence = 'p'
                  AND p.pubname = 'partrep' AND p.pubinsert) AS publishing,
    (SELECT system_identifier FROM pg_control_system()) || '/' || (SELECT oid FROM pg_database WHERE datname = current_database()) AS identity
