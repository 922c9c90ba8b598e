-- What a stock server can have of Babelfish 4.3: its catalogs, three of its types, and what T-SQL's DDL leaves behind.
CREATE SCHEMA sys;
GRANT USAGE ON SCHEMA sys TO PUBLIC;
CREATE COLLATION sys.any_case (provider = icu, locale = 'en-u-ks-level2', deterministic = false);
CREATE DOMAIN sys.nvarchar AS varchar(128) COLLATE sys.any_case;
CREATE DOMAIN sys.bit AS int;

CREATE TYPE sys.sql_variant;
CREATE FUNCTION sys.sqlvariantin(cstring) RETURNS sys.sql_variant STRICT IMMUTABLE LANGUAGE c AS ':library', 'variant_in';
CREATE FUNCTION sys.sqlvariantout(sys.sql_variant) RETURNS cstring STRICT IMMUTABLE LANGUAGE c AS ':library', 'variant_out';
CREATE FUNCTION sys.sqlvariantsend(sys.sql_variant) RETURNS bytea STRICT IMMUTABLE LANGUAGE internal AS 'byteasend';
CREATE TYPE sys.sql_variant (input = sys.sqlvariantin, output = sys.sqlvariantout, send = sys.sqlvariantsend, like = bytea);
CREATE CAST (text AS sys.sql_variant) WITHOUT FUNCTION;
CREATE FUNCTION sys.int2variant(int) RETURNS sys.sql_variant IMMUTABLE RETURN ('i' || $1::text)::sys.sql_variant;
CREATE CAST (int AS sys.sql_variant) WITH FUNCTION sys.int2variant AS IMPLICIT;

CREATE TYPE sys.varbinary;
CREATE FUNCTION sys.varbinaryin(cstring) RETURNS sys.varbinary STRICT IMMUTABLE LANGUAGE c AS ':library', 'binary_in';
CREATE FUNCTION sys.varbinaryout(sys.varbinary) RETURNS cstring STRICT IMMUTABLE LANGUAGE c AS ':library', 'binary_out';
CREATE TYPE sys.varbinary (input = sys.varbinaryin, output = sys.varbinaryout, like = bytea);

-- A stock pgoutput sends a column of this type all the same.
CREATE DOMAIN sys.rowversion AS bigint;
CREATE FUNCTION sys.get_current_full_xact_id() RETURNS bigint STABLE RETURN txid_current();

CREATE TABLE sys.babelfish_sysdatabases (dbid int2, name text);
CREATE TABLE sys.babelfish_namespace_ext (nspname name PRIMARY KEY, dbid int2, orig_name sys.nvarchar, properties text COLLATE "C");
GRANT SELECT ON sys.babelfish_sysdatabases, sys.babelfish_namespace_ext TO PUBLIC;
CREATE SEQUENCE sys.babelfish_partition_function_seq;
CREATE SEQUENCE sys.babelfish_partition_scheme_seq;
CREATE TABLE sys.babelfish_partition_function (
    dbid int2, function_id int UNIQUE, partition_function_name sys.nvarchar, input_parameter_type sys.nvarchar,
    partition_option sys.bit, range_values sys.sql_variant[], create_date timestamp NOT NULL, modify_date timestamp NOT NULL,
    PRIMARY KEY (dbid, partition_function_name));
CREATE TABLE sys.babelfish_partition_scheme (
    dbid int2, scheme_id int UNIQUE, partition_scheme_name sys.nvarchar, partition_function_name sys.nvarchar, next_used sys.bit,
    PRIMARY KEY (dbid, partition_scheme_name));
CREATE TABLE sys.babelfish_partition_depend (
    dbid int2, partition_scheme_name sys.nvarchar, schema_name sys.nvarchar, table_name sys.nvarchar,
    PRIMARY KEY (dbid, schema_name, table_name));

ALTER FUNCTION pg_catalog.set_config RENAME TO stock_set_config;
CREATE FUNCTION pg_catalog.set_config(text, text, bool) RETURNS text LANGUAGE plpgsql AS $$ BEGIN
    IF $1 = 'default_transaction_isolation' THEN RAISE 'Babelfish does not allow this'; END IF;
    RETURN pg_catalog.stock_set_config($1, $2, $3);
END $$;

-- Stricter than Babelfish, which allows a few changes to the root and does not look into background workers.
CREATE FUNCTION sys.has_scheme(t oid) RETURNS bool SECURITY DEFINER RETURN EXISTS (
    SELECT FROM sys.babelfish_partition_depend d JOIN sys.babelfish_namespace_ext e ON (e.dbid, e.orig_name) = (d.dbid, d.schema_name)
    JOIN pg_class c ON c.relname::text = d.table_name::text COLLATE "C" AND c.relnamespace::regnamespace::name = e.nspname
    WHERE c.oid = pg_partition_root(t));
CREATE FUNCTION sys.refuse() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
    IF current_user = 'shop_dbo' AND EXISTS (SELECT FROM pg_event_trigger_ddl_commands() WHERE sys.has_scheme(objid)) THEN
        RAISE 'Cannot modify a babelfish partitioned table';
    END IF;
END $$;
CREATE EVENT TRIGGER refuse ON ddl_command_end WHEN TAG IN ('ALTER TABLE') EXECUTE FUNCTION sys.refuse();
ALTER EVENT TRIGGER refuse ENABLE ALWAYS;

CREATE FUNCTION sys.db(name text) RETURNS int2 RETURN (SELECT dbid FROM sys.babelfish_sysdatabases d WHERE d.name = $1);

CREATE PROCEDURE sys.create_schema(db text, name text) LANGUAGE plpgsql AS $$ BEGIN
    EXECUTE format('CREATE SCHEMA %I AUTHORIZATION %I', lower(db || '_' || name), db || '_dbo');
    INSERT INTO sys.babelfish_namespace_ext VALUES (lower(db || '_' || name), sys.db(db), name, '{}');
END $$;

CREATE PROCEDURE sys.create_database(db text) LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO sys.babelfish_sysdatabases SELECT 5 + count(*), db FROM sys.babelfish_sysdatabases;
    EXECUTE format('CREATE ROLE %I', db || '_dbo');
    CALL sys.create_schema(db, 'dbo');
END $$;

-- The function PF_name and the scheme PS_name.
CREATE PROCEDURE sys.create_scheme(db text, name text, boundaries int[]) BEGIN ATOMIC
    INSERT INTO sys.babelfish_partition_function VALUES (sys.db(db), nextval('sys.babelfish_partition_function_seq'),
        'PF_' || name, 'int', 1, boundaries::sys.sql_variant[], now(), now());
    INSERT INTO sys.babelfish_partition_scheme VALUES (sys.db(db), nextval('sys.babelfish_partition_scheme_seq'),
        'PS_' || name, 'PF_' || name, 1);
END;

CREATE PROCEDURE sys.drop_scheme(name text) BEGIN ATOMIC
    DELETE FROM sys.babelfish_partition_scheme WHERE partition_scheme_name = 'PS_' || name;
    DELETE FROM sys.babelfish_partition_function WHERE partition_function_name = 'PF_' || name;
END;

-- These three are about the schema Sales of the database shop. The key is the column id.
CREATE PROCEDURE sys.create_table(name text, columns text, scheme text) LANGUAGE plpgsql AS $$
DECLARE ends text[] := (SELECT concat(range_values) FROM sys.babelfish_partition_function WHERE partition_function_name = 'PF_' || scheme);
BEGIN
    SET LOCAL ROLE shop_dbo;
    EXECUTE format('CREATE TABLE shop_sales.%I (id int PRIMARY KEY%s) PARTITION BY RANGE (id)', name, columns);
    FOR n IN 0..cardinality(ends) LOOP
        EXECUTE format('CREATE TABLE shop_sales.%I PARTITION OF shop_sales.%I %s', md5(name) || '_partition_' || n, name,
            CASE n WHEN 0 THEN 'DEFAULT' ELSE format('FOR VALUES FROM (%s) TO (%s)', ends[n], coalesce(ends[n + 1], 'MAXVALUE')) END);
    END LOOP;
    RESET ROLE;
    INSERT INTO sys.babelfish_partition_depend VALUES (sys.db('shop'), 'PS_' || scheme, 'Sales', name);
END $$;

CREATE PROCEDURE sys.rename_table(old text, new text) LANGUAGE plpgsql AS $$
DECLARE leaf text;
BEGIN
    EXECUTE format('ALTER TABLE shop_sales.%I RENAME TO %I', old, new);
    FOR leaf IN SELECT relname FROM pg_class WHERE relkind = 'r' AND starts_with(relname, md5(old)) LOOP
        EXECUTE format('ALTER TABLE shop_sales.%I RENAME TO %I', leaf, replace(leaf, md5(old), md5(new)));
    END LOOP;
    UPDATE sys.babelfish_partition_depend SET table_name = new WHERE table_name = old;
END $$;

CREATE PROCEDURE sys.drop_table(name text) LANGUAGE plpgsql AS $$ BEGIN
    EXECUTE format('DROP TABLE shop_sales.%I', name);
    DELETE FROM sys.babelfish_partition_depend WHERE table_name = name;
END $$;
