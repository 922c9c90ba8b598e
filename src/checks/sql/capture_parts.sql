-- diagnose::setup::CaptureParts
SELECT EXISTS (SELECT FROM pg_event_trigger WHERE evtname IN ('partrep_ddl_start', 'partrep_ddl_end') AND evtenabled <> 'D')
    OR (SELECT relpersistence = 'p' FROM pg_class WHERE oid = 'partrep.outbox'::regclass) AS "any"
