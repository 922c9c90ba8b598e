//! pg_partman on this server.

use partrep_core::copy::shadow::row;
use partrep_core::model::{Name, Oid};
use serde::Deserialize;

use super::{Local, rows};
use crate::pg::{Encoding, Snapshot, relation, xact};

/// pg_partman's table `part_config`, if it is a plain table that a superuser owns.
#[derive(Deserialize)]
struct Config {
    oid: Oid,
    name: String,
}

impl Config {
    fn find() -> Option<Self> {
        let sql = "SELECT c.oid::int8 AS oid, c.oid::regclass AS name
                   FROM pg_extension e JOIN pg_class c ON c.relnamespace = e.extnamespace AND c.relname = 'part_config'
                   WHERE e.extname = 'pg_partman' AND c.relkind = 'r' AND c.relowner IN (SELECT oid FROM pg_roles WHERE rolsuper)";
        rows(&Local, sql, &[]).pop()
    }

    /// Each tree's unquoted name, with its value in this column. The table is scanned by OID and without SQL, so that
    /// no cast runs, and the owner of its schema cannot put another relation in its place.
    fn read(&self, column: &str) -> Vec<(String, String)> {
        let (mut found, encoding) = (Vec::new(), Encoding::of_database());
        let keep = |line: &[u8], _| {
            let mut values = row::fields(line).filter(|&field| field != row::NULL).map(row::unescaped);
            let mut next = || values.next().map(|value| encoding.decode(&value).0.into_owned());
            found.extend(next().zip(next()));
        };
        let columns = ["parent_table", column].map(String::from);
        // A release of pg_partman that lacks the column counts as having no trees.
        let _ = xact::subtransaction(|| Snapshot::with(|snapshot| snapshot.scan(self.oid, &columns, keep)));
        found
    }
}

/// The name of `part_config`, and the unquoted names of the trees that pg_partman maintains automatically.
pub fn maintained() -> Option<(String, Vec<String>)> {
    let config = Config::find()?;
    let trees = config.read("automatic_maintenance").into_iter().filter(|(_, maintenance)| maintenance != "off");
    Some((config.name, trees.map(|(tree, _)| tree).collect()))
}

/// The template table that pg_partman has for this tree.
pub fn template(root: &Name) -> Option<Oid> {
    let tree = root.unquoted();
    let (_, template) = Config::find()?.read("template_table").into_iter().find(|(name, _)| *name == tree)?;
    // Names are stored unquoted, so any dot may be the one after the schema.
    template.match_indices('.').find_map(|(at, _)| relation::named(&Name::new(&template[..at], &template[at + 1..])))
}
