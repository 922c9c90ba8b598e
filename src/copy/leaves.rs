//! Before rows are copied into a growing tree, their keys are read and their leaves made.
//!
//! The copy itself could not do that: it keeps the root open, and so allows no new partition.

use partrep_core::apply::Field;
use partrep_core::copy::shadow::row;
use partrep_core::copy::{CopyPurpose, LeafCopy, LeafGroup};
use partrep_core::error::{Result, sqlstate};
use partrep_core::model::Forest;
use partrep_core::plan::Cutoff;
use partrep_core::sql::identifier;

use super::access::read_access;
use crate::catalog::{Reader, Subscription};
use crate::follow::growth::GrowingTree;
use crate::follow::retention;
use crate::follow::steps::DDL_LOCK_TIMEOUT;
use crate::pg::{process, xact};

/// Runs its argument in a transaction or a subtransaction.
pub type Step<'a> = &'a dyn Fn(&mut dyn FnMut() -> Result<()>) -> Result<()>;

pub struct KeyScan<'a> {
    subscription: &'a Subscription,
    reader: &'a Reader,
    tree: GrowingTree,
    /// The copies that have not begun.
    statements: Vec<String>,
    is_copying: bool,
    /// A first load takes whatever its query gives.
    cutoff: Option<Cutoff>,
}

impl<'a> KeyScan<'a> {
    /// `None` unless the group's rows go into a growing tree.
    pub fn of(
        subscription: &'a Subscription,
        reader: &'a Reader,
        forest: &Forest,
        group: &LeafGroup,
        purpose: CopyPurpose,
    ) -> Option<Self> {
        let is_root = group.local.is_partitioned() && group.local.parent.is_none();
        let tree =
            is_root.then(|| GrowingTree::of(group.local.oid))?.filter(|it| group.columns.contains(&it.column))?;
        let access = read_access(reader, forest, &group.sources);
        let copies = group.sources.iter().filter_map(|&leaf| LeafCopy::new(forest, &access, group, leaf, purpose));
        let statement =
            |copy: LeafCopy| format!("COPY (SELECT {} FROM {}) TO STDOUT", identifier(&tree.column), copy.from_clause);
        let statements = copies.filter(|copy| copy.bytes > 0).map(statement).collect();
        let cutoff = tree.cutoff.clone().filter(|_| purpose == CopyPurpose::Shadow);
        Some(Self { cutoff, subscription, reader, tree, statements, is_copying: false })
    }

    /// Makes each leaf in a step of its own. Returns whether there was any.
    pub fn make_leaves(mut self, step: Step) -> Result<bool> {
        let mut has_made = false;
        loop {
            let mut missing = None;
            step(&mut || {
                missing = self.next_missing();
                Ok(())
            })?;
            let Some(value) = missing else { return Ok(has_made) };
            let value = value.as_deref().map_or(Field::Null, Field::Text);
            while let Err(error) = step(&mut || self.tree.make_leaf(self.subscription, value)) {
                if !error.is(sqlstate::LOCK_NOT_AVAILABLE) {
                    return Err(error.context(format!("could not make a partition of {}", self.tree.name)));
                }
                process::pause(DDL_LOCK_TIMEOUT);
            }
            has_made = true;
        }
    }

    /// The next value that has no leaf, which may be NULL.
    fn next_missing(&mut self) -> Option<Option<Vec<u8>>> {
        loop {
            let Some(line) = self.is_copying.then(|| self.reader.next_row()).flatten() else {
                // A table that cannot be read any more is left to the copy, which knows what to do about that.
                let statement = self.statements.pop()?;
                self.is_copying = xact::subtransaction(|| self.reader.start_copy(&statement, true)).is_ok();
                if !self.is_copying {
                    self.reader.reset();
                }
                continue;
            };
            let value = row::values(line.strip_suffix(b"\n").unwrap_or(&line)).next().flatten();
            let field = value.as_deref().map_or(Field::Null, Field::Text);
            let is_left_out =
                self.cutoff.as_ref().is_some_and(|it| retention::has_expired(self.subscription, it, field));
            if !is_left_out
                && !self.tree.covered.has(field)
                && !xact::temp_context(|| self.tree.has_leaf(self.subscription, field))
            {
                return Some(value);
            }
        }
    }
}
