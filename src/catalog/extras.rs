//! What a diff needs of a server, beside its trees.

use partrep_core::model::{Extras, Table};

use crate::catalog::{Server, oid_array, oids, row, rows};

/// The sequences of these tables, and Babelfish's partitioning objects.
pub fn extras(server: &dyn Server, tables: &[Table]) -> Extras {
    let roots = oid_array(tables.iter().filter(|table| table.parent.is_none()).map(|table| table.oid));
    let has_babelfish = !oids(server, include_str!("sql/has_babelfish.sql"), &[]).is_empty();
    Extras {
        sequences: rows(server, include_str!("sql/sequences.sql"), &[&roots]),
        babelfish: has_babelfish.then(|| row(server, include_str!("sql/babelfish.sql"), &[])),
    }
}
