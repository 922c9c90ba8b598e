-- The tables that this transaction has locked for writing, and that message $1 names: in quotes, or with their schemas.
SELECT c.oid::int8 FROM pg_locks l JOIN pg_class c ON c.oid = l.relation JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE l.pid = pg_backend_pid() AND l.mode = 'RowExclusiveLock' AND c.relkind = 'r'
  AND (strpos($1, concat('"', c.relname, '"')) > 0 OR strpos($1, concat(n.nspname, '.', c.relname)) > 0)
