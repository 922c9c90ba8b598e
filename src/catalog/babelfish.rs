//! Babelfish's tables about partitioning, and its own types and functions.

use partrep_core::model::babelfish::Babelfish;
use partrep_core::model::{Name, Oid};

use super::server::{Local, Server, row, values};
use crate::pg::relation;

pub struct Catalogs {
    is_readable: bool,
    pub has_collations: bool,
}

impl Catalogs {
    pub fn of(server: &dyn Server) -> Option<Self> {
        let (is_readable, has_collations) = values(server, include_str!("sql/has_babelfish.sql"), &[]).pop()?;
        Some(Self { is_readable, has_collations })
    }

    /// On any other server this costs one look into a cache.
    pub fn local() -> Option<Self> {
        relation::named(&Name::new("sys", "babelfish_partition_depend")).and_then(|_| Self::of(&Local))
    }

    pub fn read(&self, server: &dyn Server) -> Babelfish {
        let collation = if self.has_collations { "input_parameter_collation" } else { "NULL" };
        match self.is_readable {
            true => row(server, &include_str!("sql/babelfish.sql").replace(":collation", collation), &[]),
            false => Babelfish { is_denied: true, ..Babelfish::default() },
        }
    }
}

/// The types that an expression may name. Under apply's role, a constant of `sql_variant` would be read as raw bytes.
pub fn types() -> Vec<Name> {
    let sql = "SELECT to_json(typname) FROM pg_type JOIN pg_namespace n ON n.oid = typnamespace
               WHERE nspname = 'sys' AND typtype IN ('b', 'd') AND typelem = 0 AND typname <> 'sql_variant'
                 AND pg_has_role(typowner, 10::oid, 'USAGE')";
    values::<String>(&Local, sql, &[]).into_iter().map(|name| Name::new("sys", &name)).collect()
}

/// Whether this function or operator is one of Babelfish's own.
pub fn has_routine(oid: Oid) -> bool {
    let sql = "SELECT 1 FROM (SELECT pronamespace, proowner FROM pg_proc WHERE oid = $1::oid UNION ALL
                              SELECT oprnamespace, oprowner FROM pg_operator WHERE oid = $1::oid) r(schema, owner)
               HAVING bool_and(schema = 'sys'::text::regnamespace AND pg_has_role(owner, 10::oid, 'USAGE'))";
    !Local.query(sql, &[&oid]).is_empty()
}
