//! Spreads the planner's tasks over transactions, since a transaction keeps a lock on every table that it makes.

use std::collections::{HashSet, VecDeque};

use crate::error::Result;
use crate::model::{Description, Forest, Table};
use crate::plan::{Action, Step, Task};

/// The default has nothing planned yet.
#[derive(Debug, Default)]
pub struct PendingTasks {
    pub tasks: VecDeque<Task>,
    /// Whether nothing is left to plan after these.
    pub is_complete: bool,
}

impl PendingTasks {
    pub fn new(mut tasks: Vec<Task>, is_complete: bool) -> Self {
        tasks.retain(|task| !task.waiting);
        // Every leaf that has rows is queued already.
        tasks.iter_mut().for_each(|task| task.steps.retain(|step| !matches!(step, Step::Queue(_))));
        let is_complete = is_complete || tasks.is_empty();
        Self { tasks: tasks.into(), is_complete }
    }

    pub fn is_done(&self) -> bool {
        self.is_complete && self.tasks.is_empty()
    }

    /// The next tasks, of which at most `tables` lock a table.
    pub fn take(&mut self, tables: usize) -> Vec<Task> {
        let locking = self.tasks.iter().enumerate().filter(|(_, task)| task.changes_tables());
        let end = locking.map(|(at, _)| at).nth(tables).unwrap_or(self.tasks.len());
        self.tasks.drain(..end).collect()
    }
}

/// One task makes a partitioned table with all its partitions, which may be too many for a transaction. This returns
/// the forest without those partitions, which the next plan then makes one by one. `None` if there are none.
pub fn without_new_subtrees(forest: &Forest, tasks: &[Task]) -> Result<Option<Forest>> {
    let made = tasks.iter().filter(|task| task.action == Action::Create).map(|task| task.table);
    let tops: HashSet<_> = made.filter(|&table| forest.children(table).next().is_some()).collect();
    if tops.is_empty() {
        return Ok(None);
    }
    let is_kept = |table: &&Table| !forest.lineage(table).skip(1).any(|above| tops.contains(&above.oid));
    let tables = forest.tables.iter().filter(is_kept).cloned().collect();
    Forest::new(Description { tables, ..Description::clone(forest) }).map(Some)
}
