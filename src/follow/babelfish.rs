//! Writes Babelfish's tables about partitioning, which only a superuser may. No event tells of a change, so they are polled.

use std::collections::BTreeSet;

use partrep_core::follow::{FollowedPartitioning, Memberships, PartitioningChange};
use partrep_core::model::babelfish::{Babelfish, Schema, SchemeUse, is_same_name};
use partrep_core::model::{Name, Oid};
use partrep_core::plan::{Action, Mapping, Statement};
use partrep_core::sql::{Parameters, identifier};

use crate::catalog::babelfish::Catalogs;
use crate::catalog::{Local, Publisher, Subscription, oids, to_json, trees, values};
use crate::pg::{Purpose, lock, relation, role, settings, spi};
use crate::state::{NONE, history, store, table_map};

/// The id of the database that `$1` names.
const DATABASE: &str =
    "(SELECT dbid FROM ONLY sys.babelfish_sysdatabases WHERE lower(concat(name) COLLATE \"default\") = lower($1))";

fn write(sql: &str, parameters: Parameters) -> Vec<String> {
    // Under this role a value of `sql_variant` is read in its raw form.
    let run = || spi::change(&sql.replace(":database", DATABASE), parameters);
    role::as_superuser(|| settings::with(&[("session_replication_role", "replica")], run))
}

pub fn follow(subscription: &Subscription, publisher: &Publisher) -> Option<()> {
    let (own, catalogs) = (subscription.oid, role::as_superuser(Catalogs::local)?);
    let published = Some(Catalogs::of(publisher)?.read(publisher)).filter(|it| !it.is_denied)?;
    let is_current = table_map::is_of_publisher(own, &publisher.identity());
    (is_current && lock::try_exclusive(Purpose::Trees, own)).then_some(())?;
    let mut local = role::as_superuser(|| catalogs.read(&Local));
    let earlier: FollowedPartitioning = store::get(own, NONE).unwrap_or_default();
    let members: Memberships = store::get(own, NONE).unwrap_or_default();
    let schemas = BTreeSet::from_iter(members.tables().map(|(_, name)| name.schema.as_str()));
    let schemas = Vec::from_iter(schemas.into_iter().filter_map(|physical| published.schema(physical)));
    let mut databases: BTreeSet<_> = schemas.iter().map(|it| it.database.to_lowercase()).collect();
    databases.extend(earlier.databases().cloned());
    databases.retain(|database| owner_of(subscription, &local, database).is_some());
    schemas.into_iter().for_each(|schema| _ = adopt_schema(subscription, &mut local, schema));

    let wanted = Vec::from_iter(published.uses.iter().filter_map(|used| local_use(own, &local, used)));
    let mut followed = earlier.clone();
    for change in followed.plan(&published, local, &wanted, &databases) {
        carry_out(&change, &catalogs);
        let (database, name, text) = change.described();
        let comment = Statement::Comment(format!("In T-SQL: {text}")).to_string();
        history::add_for(subscription, &Action::Define.to_string(), &Name::new(database, name), Some(comment));
    }
    (followed != earlier).then(|| store::put(own, NONE, &followed))
}

/// The role of a local T-SQL database, which has the name of its schema `dbo`, if the subscription's owner may act as it.
fn owner_of(subscription: &Subscription, local: &Babelfish, database: &str) -> Option<String> {
    let dbo = local.schemas.iter().find(|it| it.name == "dbo" && is_same_name(&it.database, database))?;
    let sql = "SELECT oid::int8 FROM pg_roles WHERE rolname = $1";
    let owner = role::as_superuser(|| oids(&Local, sql, &[&dbo.physical])).pop()?;
    role::can_become(subscription.owner, owner).then(|| dbo.physical.clone())
}

/// Makes a schema known to T-SQL that we have made for a published table.
fn adopt_schema(subscription: &Subscription, local: &mut Babelfish, schema: &Schema) -> Option<()> {
    let is_taken = |it: &Schema| {
        it.physical == schema.physical || it.database == schema.database && is_same_name(&it.name, &schema.name)
    };
    let dbo = owner_of(subscription, local, &schema.database).filter(|_| !local.schemas.iter().any(is_taken))?;
    let is_in_database = schema.physical.starts_with(dbo.strip_suffix("dbo")?) && schema.physical != "public";
    let sql = "SELECT 1 FROM pg_namespace n WHERE nspname = $1 AND nspowner = $2::oid AND NOT EXISTS (
                   SELECT FROM pg_class WHERE relnamespace = n.oid AND pg_get_userbyid(relowner) <> $3)
               AND EXISTS (SELECT FROM pg_class WHERE relnamespace = n.oid)";
    values::<u8>(&Local, sql, &[&schema.physical, &subscription.owner, &dbo]).pop().filter(|_| is_in_database)?;
    let insert = "INSERT INTO sys.babelfish_namespace_ext VALUES ($2::name, :database, $3, '{}')";
    write(insert, &[&schema.database, &schema.physical, &schema.name]);
    write(&format!("ALTER SCHEMA {} OWNER TO {}", identifier(&schema.physical), identifier(&dbo)), &[]);
    write(&format!("GRANT USAGE ON SCHEMA {} TO PUBLIC", identifier(&schema.physical)), &[]);
    local.schemas.push(schema.clone());
    Some(())
}

/// The publisher's use of a scheme, for the table here that has the same partitions.
fn local_use(subscription: Oid, local: &Babelfish, used: &SchemeUse) -> Option<SchemeUse> {
    let mapping = store::get::<Mapping>(subscription, used.oid?).filter(|it| !it.dropped && !it.own_layout)?;
    let table = trees::tables(&Local, &[mapping.local?]).pop().filter(|it| it.is_partitioned())?;
    let schema = local.schema(&table.name.schema).filter(|it| is_same_name(&it.database, &used.database))?;
    Some(SchemeUse { table: Name::new(&schema.name, &table.name.name), oid: Some(table.oid), ..used.clone() })
}

fn carry_out(change: &PartitioningChange, catalogs: &Catalogs) {
    let drop = |kind: &str, database: &String, name: &String| {
        let condition = format!("dbid = :database AND concat(partition_{kind}_name) = $2");
        write(&format!("DELETE FROM ONLY sys.babelfish_partition_{kind} WHERE {condition}"), &[database, name])
    };
    match change {
        PartitioningChange::EndUse(it) => write(
            "DELETE FROM ONLY sys.babelfish_partition_depend
             WHERE dbid = :database AND concat(schema_name) = $2 AND concat(table_name) = $3",
            &[&it.database, &it.table.schema, &it.table.name],
        ),
        PartitioningChange::DropScheme(it) => drop("scheme", &it.database, &it.name),
        PartitioningChange::DropFunction(it) => drop("function", &it.database, &it.name),
        PartitioningChange::CreateFunction(it) => {
            let collation = if catalogs.has_collations { ", $6::name" } else { "" };
            let sql = format!(
                "INSERT INTO sys.babelfish_partition_function VALUES (
                     :database, nextval('sys.babelfish_partition_function_seq'), $2, $3, $4::int::sys.bit,
                     concat(ARRAY(SELECT json_array_elements_text($5::json)))::sys.sql_variant[],
                     localtimestamp, localtimestamp{collation})"
            );
            let (side, values) = (u32::from(it.range_right), to_json(&it.raw_values));
            write(&sql, &[&it.database, &it.name, &it.parameter_type, &side, &values, &it.collation])
        }
        PartitioningChange::CreateScheme(it) => write(
            "INSERT INTO sys.babelfish_partition_scheme
             VALUES (:database, nextval('sys.babelfish_partition_scheme_seq'), $2, $3, 1::sys.bit)",
            &[&it.database, &it.name, &it.function],
        ),
        PartitioningChange::Use(it) => write(
            "INSERT INTO sys.babelfish_partition_depend VALUES (:database, $2, $3, $4)",
            &[&it.database, &it.scheme, &it.table.schema, &it.table.name],
        ),
    };
}

/// While a table uses a scheme, Babelfish refuses most changes to its tree, and in some processes makes changes of its own.
/// So the use is taken away for one statement. No other transaction sees that.
pub fn without_use(statement: &Statement, run: impl FnOnce()) {
    let (Statement::Alter(name, _) | Statement::DropTable(name)) = statement else { return run() };
    let table = role::as_superuser(Catalogs::local).and_then(|_| relation::named(name));
    let Some(root) = table.and_then(|it| oids(&Local, "SELECT pg_partition_root($1::oid)::oid::int8", &[&it]).pop())
    else {
        return run();
    };
    let named = "pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace AND c.oid = $1::oid
                 JOIN ONLY sys.babelfish_namespace_ext e ON concat(e.nspname) = n.nspname::text";
    let take = format!(
        "DELETE FROM ONLY sys.babelfish_partition_depend d USING {named}
         WHERE d.dbid = e.dbid AND lower(concat(d.schema_name)) = lower(concat(e.orig_name))
           AND lower(concat(d.table_name) COLLATE \"default\") = lower(c.relname::text COLLATE \"default\")
         RETURNING json_build_array(d.dbid, concat(d.partition_scheme_name))"
    );
    let taken = write(&take, &[&root]);
    run();
    let restore = format!(
        "INSERT INTO sys.babelfish_partition_depend SELECT e.dbid, $2::json ->> 1, e.orig_name, c.relname::text
         FROM {named} WHERE e.dbid = ($2::json ->> 0)::int2"
    );
    taken.iter().for_each(|used| _ = write(&restore, &[&root, used]));
}
