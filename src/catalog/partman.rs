//! pg_partman on this server.

use partrep_core::model::{Name, Oid};
use serde::Deserialize;

use super::{Local, rows};
use crate::pg::{role, spi, xact};

/// Its table `part_config`.
#[derive(Deserialize)]
struct Config {
    name: String,
    owner: Oid,
}

fn config() -> Option<Config> {
    let sql = "SELECT c.oid::regclass AS name, c.relowner::int8 AS owner
               FROM pg_extension e JOIN pg_class c ON c.relnamespace = e.extnamespace AND c.relname = 'part_config'
               WHERE e.extname = 'pg_partman'";
    rows(&Local, sql, &[]).pop()
}

/// The name of its table of trees, and the unquoted names of those that it maintains unasked.
pub fn maintained() -> Option<(String, Vec<String>)> {
    let config = config()?;
    let sql = format!("SELECT parent_table FROM {} WHERE automatic_maintenance <> 'off'", config.name);
    let trees = xact::subtransaction(|| role::run_as(config.owner, || spi::query_once(&sql, &[]))).ok()?;
    Some((config.name, trees))
}

/// The template table that pg_partman has for this tree.
pub fn template(root: &Name) -> Option<Oid> {
    let config = config()?;
    // It stores names unquoted.
    let sql = format!(
        "SELECT c.oid FROM {} p, pg_namespace n, pg_class c
         WHERE p.parent_table = $1 AND starts_with(p.template_table, n.nspname || '.')
           AND c.relnamespace = n.oid AND c.relname = substr(p.template_table, length(n.nspname) + 2)::name",
        config.name
    );
    let parent = format!("{}.{}", root.schema, root.name);
    let found = xact::subtransaction(|| role::run_as(config.owner, || spi::query_once(&sql, &[&parent])));
    found.ok()?.pop()?.parse().ok()
}
