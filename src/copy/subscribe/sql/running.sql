-- progress::Running
SELECT pid, relid::int8 AS table, tuples_processed AS rows FROM pg_stat_progress_copy
WHERE datname = current_database() AND command = 'COPY FROM'
UNION ALL
SELECT pid, relid::int8, NULL FROM pg_stat_progress_create_index WHERE datname = current_database()
