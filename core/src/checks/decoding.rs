//! What stops the publisher's decoding, as `preview` and `diff` both report it.

use crate::model::{Conflict, Publication, Table};
use crate::plan::{Finding, FindingKind, Severity};

pub fn conflict(Table { name, .. }: &Table, Conflict(what, one, other): Conflict) -> Finding {
    let pair = format!("Publications \"{}\" and \"{}\"", one.name, other.name);
    let sentence =
        format!("{pair} have different {what} for {name}, a conflict that stops decoding at its first change.");
    FindingKind::ColumnConflict.error(name, sentence)
}

/// `is_sent` says whether a publication still covers the rows in question.
pub fn pending_detach(table: &Table, publications: &[Publication], is_sent: bool) -> Finding {
    let crashes = !table.is_partitioned() && publications.iter().any(|it| it.all_tables && it.via_root);
    let (severity, effect) = match is_sent {
        _ if crashes => (Severity::Error, "decoding a write made to it before then crashes the publisher"),
        true => (Severity::Warning, "it already goes out as if it were detached"),
        false => (Severity::Warning, "its changes are already not sent"),
    };
    let sentence = format!("The detach of {} is pending until finalized, and {effect}.", table.name);
    FindingKind::DetachPending.finding(severity, &table.name, sentence)
}
