
-- Tree changes travel as inserts into this table, which never keeps a row. It is unlogged, and so
-- in no publication, until publish(). With no identity, its deletes are not sent to anyone.
CREATE UNLOGGED TABLE partrep.outbox (event bytea NOT NULL);
ALTER TABLE partrep.outbox REPLICA IDENTITY NOTHING;
REVOKE ALL ON partrep.outbox FROM PUBLIC;

CREATE FUNCTION partrep.on_event() RETURNS trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'partrep_on_event';

CREATE TRIGGER follow BEFORE INSERT ON partrep.outbox FOR EACH ROW EXECUTE FUNCTION partrep.on_event();
ALTER TABLE partrep.outbox ENABLE REPLICA TRIGGER follow;

CREATE FUNCTION partrep.on_truncate() RETURNS trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'partrep_on_truncate';

CREATE FUNCTION partrep.on_ddl_start() RETURNS event_trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'partrep_on_ddl_start';

CREATE FUNCTION partrep.on_ddl_end() RETURNS event_trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'partrep_on_ddl_end';

CREATE EVENT TRIGGER partrep_ddl_start ON ddl_command_start EXECUTE FUNCTION partrep.on_ddl_start();
CREATE EVENT TRIGGER partrep_ddl_end ON ddl_command_end EXECUTE FUNCTION partrep.on_ddl_end();
ALTER EVENT TRIGGER partrep_ddl_start DISABLE;
ALTER EVENT TRIGGER partrep_ddl_end DISABLE;

-- On a subscriber too: these can drop the outbox from under the apply worker.
CREATE EVENT TRIGGER partrep_drop_guard ON ddl_command_start
WHEN TAG IN ('DROP EXTENSION', 'DROP SCHEMA', 'DROP OWNED') EXECUTE FUNCTION partrep.on_ddl_start();
ALTER EVENT TRIGGER partrep_drop_guard ENABLE ALWAYS;

CREATE FUNCTION partrep.publish(all_tables boolean DEFAULT false) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'partrep_publish';

CREATE FUNCTION partrep.unpublish() RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'partrep_unpublish';

REVOKE ALL ON FUNCTION partrep.on_event(), partrep.on_truncate(), partrep.on_ddl_start(), partrep.on_ddl_end()
FROM PUBLIC;

COMMENT ON TABLE partrep.outbox IS 'Internal: carries tree changes to subscribers, and holds no rows';
COMMENT ON FUNCTION partrep.on_event() IS 'Internal: follows a tree change inside the apply transaction';
COMMENT ON FUNCTION partrep.on_truncate() IS 'Internal: sends the TRUNCATE of a leaf';
COMMENT ON FUNCTION partrep.on_ddl_start() IS 'Internal: starts noting the tables that a command touches';
COMMENT ON FUNCTION partrep.on_ddl_end() IS 'Internal: sends the tree changes of a command';
COMMENT ON FUNCTION partrep.publish(boolean) IS 'Starts sending changes of partition trees to subscribers';
COMMENT ON FUNCTION partrep.unpublish() IS 'Stops sending changes of partition trees; followers read the catalogs instead';
