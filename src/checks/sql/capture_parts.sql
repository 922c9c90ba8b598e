-- A row if any part of what publish() sets up is in place.
SELECT 1 FROM pg_class WHERE oid = 'partrep.outbox'::regclass AND relpersistence = 'p'
UNION ALL SELECT 1 FROM pg_event_trigger WHERE evtname IN ('partrep_ddl_start', 'partrep_ddl_end') AND evtenabled <> 'D'
