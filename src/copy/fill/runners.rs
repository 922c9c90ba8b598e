//! As which role a query on a user's table may run on the publisher.
//!
//! Planning a query calls the functions in a table's indexes and statistics, which the table's owner chooses. So it must
//! run with no more rights than that owner has. `SET ROLE` would not do, since the function could undo it.

use std::collections::HashMap;

use itertools::Itertools;
use partrep_core::model::{Forest, Oid};
use partrep_core::sql::{identifier, literal};

use crate::catalog::{Reader, Server, to_json, values};
use crate::pg::xact;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Runner {
    /// The owner can become our role in any case.
    Ourselves,
    /// Inside a temporary SECURITY DEFINER function, of the role with this OID.
    Owner(Oid),
}

/// By the name of the owner. One that we may not act as has none.
pub struct Runners {
    by_owner: HashMap<String, Runner>,
    /// Whether every table's is `Ourselves`.
    pub trusts_all: bool,
}

fn function(owner: Oid) -> String {
    format!("pg_temp.partrep_as_{owner}")
}

impl Runner {
    /// `query` gives one JSON value. Since the owner could alter the function, each call must be rolled back.
    pub fn wrap(self, query: String) -> String {
        match self {
            Self::Ourselves => query,
            Self::Owner(owner) => format!("SELECT {}({})", function(owner), literal(&query)),
        }
    }
}

impl Runners {
    /// Also returns whether the reader has had to take a new snapshot.
    pub fn prepare(reader: &Reader, forest: &Forest) -> (Self, bool) {
        let names = forest.tables.iter().map(|table| &table.owner).unique().collect_vec();
        let may_become = if reader.version() >= 160000 { "SET" } else { "MEMBER" };
        let sql = "SELECT json_build_array(name, quote_ident(name)::regrole::oid::int8, is_trusted)
                   FROM json_array_elements_text($1::json) name, pg_has_role(name::name, current_user, $2) is_trusted
                   WHERE is_trusted OR pg_has_role(name::name, $2) AND NOT pg_is_in_recovery()";
        let owners: Vec<(String, Oid, bool)> = values(reader, sql, &[&to_json(&names), &may_become]);
        let (trusted, others): (Vec<_>, Vec<_>) = owners.into_iter().partition(|&(.., is_trusted)| is_trusted);
        let trusts_all = trusted.len() == names.len();
        let mut by_owner: HashMap<_, _> = trusted.into_iter().map(|(name, ..)| (name, Runner::Ourselves)).collect();
        if !others.is_empty() {
            reader.between_snapshots(|run| {
                for (name, oid, _) in &others {
                    let (function, owner) = (function(*oid), identifier(name));
                    let create = format!(
                        "CREATE FUNCTION {function}(query text) RETURNS json LANGUAGE plpgsql SECURITY DEFINER
                         AS 'DECLARE result json; BEGIN EXECUTE query INTO result; RETURN result; END';
                         ALTER FUNCTION {function}(text) OWNER TO {owner}"
                    );
                    by_owner
                        .extend(xact::subtransaction(|| run(&create)).map(|()| (name.clone(), Runner::Owner(*oid))));
                }
            });
        }
        (Self { by_owner, trusts_all }, !others.is_empty())
    }

    pub fn of(&self, owner: &str) -> Option<Runner> {
        self.by_owner.get(owner).copied()
    }
}
