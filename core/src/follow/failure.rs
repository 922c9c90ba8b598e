//! An error of the apply worker or of a table sync, and the fix that fits its cause.

use serde::{Deserialize, Serialize};

use super::Problem;
use crate::error::{Error, sqlstate};
use crate::model::{Lsn, Name, Relation};
use crate::plan::alteration::TypeAlteration;
use crate::plan::{Alteration, Function, Statement};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    /// The process ID of the leading apply worker, or of the table sync worker.
    pub worker: i32,
    /// PostgreSQL's own, which can show values of rows.
    pub error: Error,
    pub table: Option<Name>,
    pub column: Option<String>,
    pub constraint: Option<String>,
    /// The domain whose check or NOT NULL a value breaks.
    pub domain: Option<Name>,
    /// The name of PostgreSQL's function that has raised it, which is the same in any language.
    pub routine: Option<String>,
    /// What `ALTER SUBSCRIPTION ... SKIP` takes. A parallel apply worker does not know it.
    pub lsn: Option<Lsn>,
    /// The tables that the transaction had announced.
    pub met: Vec<Relation>,
    /// Whether one of our steps has raised it, and not a row.
    pub in_step: bool,
}

/// What apply cannot get past.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stall {
    /// The tables that the transaction has announced.
    pub met: Vec<Relation>,
    /// The local table in which it fails on a duplicate key.
    pub duplicate_in: Option<Name>,
    pub in_step: bool,
    /// These three are as in `Evidence`.
    pub refusal: Option<String>,
    pub null_in: Option<(Name, String)>,
    #[serde(default)]
    pub may_break_constraint: bool,
}

impl Stall {
    /// From a look at the slot, which does not show the error.
    pub fn at(met: Vec<Relation>) -> Self {
        Self { refusal: (!met.is_empty()).then(String::new), may_break_constraint: true, met, ..Self::default() }
    }
}

impl Failure {
    pub fn stall(&self) -> Stall {
        let duplicate_in = self.table.clone().filter(|_| self.error.is(sqlstate::UNIQUE_VIOLATION));
        let is_refusal = self.error.sqlstate.starts_with("22") || self.error.is(sqlstate::DATATYPE_MISMATCH);
        let refusal = is_refusal.then(|| self.error.message.clone());
        let is_null = |_: &_| self.error.is(sqlstate::NOT_NULL_VIOLATION) && !self.in_step;
        let null_in = self.table.clone().zip(self.column.clone()).filter(is_null);
        let may_break_constraint = self.error.sqlstate.starts_with("23") && null_in.is_none() && self.domain.is_none();
        Stall { met: self.met.clone(), duplicate_in, in_step: self.in_step, refusal, null_in, may_break_constraint }
    }

    /// For a value that fits no type which either server has now. The transaction's other rows may need that type as it is.
    pub fn outdated_type(&self, subscription: &str) -> Option<Problem> {
        let readers = ["enum_in", "enum_recv", "record_in", "record_recv"];
        let lsn =
            self.lsn.filter(|_| !self.in_step && readers.contains(&self.routine.as_deref().unwrap_or_default()))?;
        let message = "The row was written while its type had labels or attributes that the publisher's no longer has.";
        let then =
            "This skips the transaction. Its tables are then compared, and status names the resync that each needs.";
        Some(Problem::new(
            message,
            &[Statement::Comment(then.to_owned()), Statement::Skip(subscription.to_owned(), lsn)],
        ))
    }

    /// `finding` is what a comparison of the two sides has found, which may have nothing to do with this error.
    /// `table` must be the one that declares the constraint.
    pub fn problem(&self, who: &str, subscription: &str, finding: Option<&Problem>) -> Problem {
        let place = self.table.as_ref().map(|table| format!(" on table {table}")).unwrap_or_default();
        let headline = format!("{who} fails{place} with SQLSTATE {}", self.error.sqlstate);
        let (own_fix, in_full) = (self.fix(subscription), format!("{headline}: {}", self.error.summary()));
        let (problem, cause) = match finding.filter(|_| own_fix.is_none()) {
            Some(finding) => (finding.clone(), format!(". {}", finding.message)),
            None => (Problem::new("", &[own_fix.unwrap_or_else(|| self.advice(subscription))]), String::new()),
        };
        let for_owner =
            Some(if cause.is_empty() { in_full } else { in_full.trim_end_matches('.').to_owned() + &cause });
        Problem { message: headline + &cause, for_owner, ..problem }
    }

    /// Where the error alone shows the cause.
    fn fix(&self, subscription: &str) -> Option<Statement> {
        if let Some(domain) = &self.domain {
            let drop = |name| TypeAlteration::AsForTable(Alteration::DropConstraint(name));
            return Some(Statement::AlterDomain(
                domain.clone(),
                self.constraint.clone().map_or(TypeAlteration::SetNotNull(false), drop),
            ));
        }
        let table = self.table.as_ref()?;
        match self.error.sqlstate.as_str() {
            sqlstate::CHECK_VIOLATION => Some(Alteration::DropConstraint(self.constraint.clone()?).on(table)),
            sqlstate::NOT_NULL_VIOLATION => Some(Alteration::DropNotNull(self.column.clone()?).on(table)),
            sqlstate::UNIQUE_VIOLATION => Some(Statement::Comment(format!(
                "If the publisher has no such unique index, drop it here. Otherwise a row here is in the way, \
                 and this deletes the rows that the publisher lacks: {}",
                Function::resync(table, true).on(subscription)
            ))),
            _ => None,
        }
    }

    fn advice(&self, subscription: &str) -> Statement {
        let advice = match self.error.sqlstate.get(..2) {
            _ if self.routine.as_deref() == Some("tuples_equal") => {
                "Apply compares whole rows where a table has no key, and this type has no equality. \
                 Give the table here a primary key, or the column a type such as jsonb."
            }
            Some("22") => "Give the column here a type that takes this value. An enum needs ALTER TYPE ... ADD VALUE.",
            Some("P0") => "A trigger or a function here refuses the row. Correct it, or disable the trigger.",
            Some("08") => "Check the publisher's log, and the network.",
            Some("40") => "Another transaction here was in the way.",
            Some("53") => "Give this server more of what it has run out of.",
            _ => &format!("Remove the cause. {} may name it.", Function::Diff.on(subscription)),
        };
        Statement::Comment(format!("{advice} The change is tried again by itself."))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn problem(sqlstate: &str, constraint: Option<&str>, finding: Option<&Problem>) -> Problem {
        let failure = Failure {
            worker: 1,
            error: Error::new(sqlstate, "refused").detail("Row (secret)."),
            table: Some(Name::new("s", "t")),
            column: Some("c".into()),
            constraint: constraint.map(String::from),
            domain: None,
            routine: None,
            lsn: None,
            met: Vec::new(),
            in_step: false,
        };
        failure.problem("apply", "sub", finding)
    }

    #[test]
    fn only_a_duplicate_key_has_a_fix_that_deletes_and_only_the_owner_sees_values() {
        for sqlstate in ["23505", "23514", "23502", "23503", "22P02", "P0001", "42501", "55000", "XX000"] {
            let Problem { message, for_owner, fix } = problem(sqlstate, Some("k"), None);
            assert_eq!(fix.as_ref().unwrap().contains("delete_extra"), sqlstate == "23505");
            assert!(message.contains(sqlstate) && !format!("{message}{fix:?}").contains("secret"));
            assert!(for_owner.unwrap().ends_with("refused: Row (secret)."));
        }
    }

    #[test]
    fn a_finding_gives_the_fix_unless_the_error_names_its_cause() {
        let finding = Problem::with_advice("No leaf.", "Make it.");
        assert_eq!(problem("23514", None, Some(&finding)).fix, finding.fix);
        assert_eq!(problem("23514", Some("k"), Some(&finding)).fix.unwrap(), "ALTER TABLE s.t DROP CONSTRAINT k");
    }
}
