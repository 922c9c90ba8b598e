//! One leaf, with the publications that cover it.

use crate::model::{Action, Forest, Publication, Table, resolve};

pub(super) struct CoveredLeaf<'a> {
    pub forest: &'a Forest,
    /// Those of the forest, unless the preview overrides `publish_via_partition_root`.
    pub publications: &'a [Publication],
    pub table: &'a Table,
    /// The table, then the ancestors that pgoutput sees.
    pub lineage: Vec<&'a Table>,
    /// The publications that cover it, each with the place in `lineage` of the highest table that it names.
    pub covering: Vec<(&'a Publication, usize)>,
}

impl<'a> CoveredLeaf<'a> {
    pub fn new(forest: &'a Forest, publications: &'a [Publication], table: &'a Table) -> Self {
        let lineage: Vec<_> = forest.lineage(table).collect();
        let covers = |publication| Some((publication, resolve::highest_named(&lineage, publication)?));
        let covering = publications.iter().filter_map(covers).collect();
        Self { forest, publications, table, lineage, covering }
    }

    /// The table on the way up whose detach is pending, and its parent.
    pub fn detaching(&self) -> Option<(&'a Table, &'a Table)> {
        let top = *self.lineage.last()?;
        Some((top, self.forest.table(top.tree_parent()?)?))
    }
}

/// `a`, `a and b`, `a, b and c`
pub(super) fn in_words(items: impl IntoIterator<Item = impl ToString>) -> String {
    let mut items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    let last = items.pop().unwrap_or_default();
    if items.is_empty() { last } else { format!("{} and {last}", items.join(", ")) }
}

/// `UPDATE and DELETE`
pub(super) fn commands(actions: impl IntoIterator<Item = Action>) -> String {
    in_words(actions.into_iter().map(|action| action.to_string().to_uppercase()))
}
