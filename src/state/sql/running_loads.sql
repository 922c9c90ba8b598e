-- A Progress for each COPY FROM and each index build in this database.
SELECT relid::int8 AS table, pid, 'copying' AS phase, tuples_processed AS rows_copied FROM pg_stat_progress_copy
WHERE datname = current_database() AND command = 'COPY FROM'
UNION ALL
SELECT relid::int8, pid, 'indexing', NULL FROM pg_stat_progress_create_index WHERE datname = current_database()
