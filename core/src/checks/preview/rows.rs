//! The rows of a preview.

use std::rc::Rc;

use itertools::Itertools;

use super::coverage::CoveredLeaf;
use super::outline::depth_first;
use super::reason::Reasons;
use super::warning;
use crate::checks::decoding;
use crate::model::{Action, Actions, Forest, Oid, Publication, Route, Table, resolve};
use crate::plan::{Finding, unsent_leaf};

/// One leaf or plain table.
#[derive(Debug)]
pub struct PreviewRow<'a> {
    pub table: &'a Table,
    /// `None` for a plain table.
    pub root: Option<Oid>,
    /// `None` if nothing of it is sent.
    pub published_as: Option<Oid>,
    /// All publications that cover it.
    pub publications: Vec<&'a str>,
    pub actions: Actions,
    /// The row filter for inserts.
    pub row_filter: Option<String>,
    /// Set only where it differs from `row_filter`. No filter is then shown as `true`.
    pub update_filter: Option<String>,
    pub delete_filter: Option<String>,
    /// `None` if nothing is sent, or the publications disagree.
    pub columns: Option<Vec<&'a str>>,
    pub reason: Rc<str>,
    pub warnings: Vec<Finding>,
}

pub struct Previewer<'a> {
    forest: &'a Forest,
    /// The publications with `publish_via_partition_root` overridden, if that changes any of them.
    flipped: Option<Vec<Publication>>,
    /// Why PostgreSQL would refuse that change. Every row repeats it.
    refusal: Option<Finding>,
}

impl<'a> Previewer<'a> {
    /// `via_root` overrides every publication's `publish_via_partition_root`.
    pub fn new(forest: &'a Forest, via_root: Option<bool>) -> Self {
        let differs = |&via_root: &bool| forest.publications.iter().any(|it| it.via_root != via_root);
        let flip = |via_root| forest.publications.iter().map(|it| Publication { via_root, ..it.clone() }).collect();
        let refusal = (via_root == Some(false)).then(|| warning::flip_refused(forest)).flatten();
        Self { forest, flipped: via_root.filter(differs).map(flip), refusal }
    }

    /// Tree by tree, and in each by name.
    pub fn rows(&self) -> impl Iterator<Item = PreviewRow<'_>> {
        let tables = depth_first(&self.forest.tables, |one, other| one.name.cmp(&other.name));
        let mut reasons = Reasons::default();
        tables.into_iter().filter(|table| !table.is_partitioned()).map(move |table| self.row(table, &mut reasons))
    }

    fn row(&self, table: &'a Table, reasons: &mut Reasons) -> PreviewRow<'_> {
        let leaf = CoveredLeaf::new(self.forest, self.flipped.as_deref().unwrap_or(&self.forest.publications), table);
        let route = resolve::route(&leaf.lineage, leaf.publications);
        let sent = route.as_ref().filter(|_| table.logs_rows());
        let mut row = PreviewRow {
            table,
            root: std::iter::successors(table.tree_parent(), |&oid| self.forest.table(oid)?.tree_parent()).last(),
            published_as: sent.map(|route| route.target),
            publications: leaf.covering.iter().map(|(publication, _)| publication.name.as_str()).collect(),
            actions: sent.map(|route| route.actions).unwrap_or_default(),
            row_filter: None,
            update_filter: None,
            delete_filter: None,
            columns: None,
            reason: reasons.of(&leaf, route.as_ref()),
            warnings: Vec::from_iter(leaf.pending_detach(route.as_ref())),
        };
        match sent {
            Some(route) => row.fill_in(&leaf, route),
            None if route.is_some() => row.warnings.push(unsent_leaf(table)),
            None => {}
        }
        if self.flipped.is_some() {
            row.warnings.extend(self.refusal.clone());
            row.warnings.extend(sent.and_then(|route| leaf.renamed_by_flip(route)));
        }
        row.warnings.sort_by_key(|warning| warning.severity);
        row
    }
}

impl<'a> PreviewRow<'a> {
    fn fill_in(&mut self, leaf: &CoveredLeaf<'a>, route: &Route<'a>) {
        let target = leaf.lineage[route.level];
        self.row_filter = filter_text(route, Action::Insert);
        let differing = |action| {
            let filter = filter_text(route, action);
            (route.actions.has(action) && filter != self.row_filter).then(|| filter.unwrap_or_else(|| "true".into()))
        };
        (self.update_filter, self.delete_filter) = (differing(Action::Update), differing(Action::Delete));
        match route.columns(target, leaf.forest.server_version) {
            Ok(columns) => self.columns = Some(columns.into_iter().map(|column| column.name.as_str()).collect()),
            Err(conflict) => self.warnings.push(decoding::conflict(target, conflict)),
        }
        leaf.check_identity(route, &mut self.warnings);
        leaf.check_ignored(route, &mut self.warnings);
        self.warnings.extend(leaf.copied_twice(route));
        self.warnings.extend(warning::truncate(route, target));
        self.warnings.extend(leaf.unpublished_inheritors());
    }
}

fn filter_text(route: &Route, action: Action) -> Option<String> {
    let mut texts = route.filters(action).into_iter().filter_map(|it| it.member.row_filter.as_deref()).peekable();
    texts.peek().is_some().then(|| texts.unique().join(" OR "))
}
