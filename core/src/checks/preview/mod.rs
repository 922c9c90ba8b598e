//! What a set of publications sends of each table, in words for a person.

mod identity;
mod node;
pub mod outline;
mod reason;
mod warning;

use std::rc::Rc;

pub use node::Node;
pub use warning::{Warning, distinct};

use crate::model::resolve::{self, Link, Route};
use crate::model::{Action, Actions, Kind, Oid, Publication};
use reason::Reasons;

/// Publications, and every tree that they touch.
#[derive(Debug, Clone, Default)]
pub struct Survey {
    pub server_version: u32,
    pub publications: Vec<Publication>,
    /// Parents first.
    pub nodes: Vec<Node>,
}

/// One leaf or plain table.
#[derive(Debug)]
pub struct Row<'a> {
    pub table: &'a Node,
    /// `None` for a plain table.
    pub root: Option<Oid>,
    /// `None` if nothing of it is sent.
    pub published_as: Option<Oid>,
    /// All that cover it.
    pub publications: Vec<&'a str>,
    pub actions: Actions,
    /// For inserts.
    pub row_filter: Option<String>,
    /// Only where it differs from `row_filter`, and then `true` for none.
    pub update_filter: Option<String>,
    pub delete_filter: Option<String>,
    /// `None` if nothing is sent, or the publications disagree.
    pub columns: Option<Vec<&'a str>>,
    pub reason: Rc<str>,
    pub warnings: Vec<Warning>,
}

pub struct Previewer<'a> {
    survey: &'a Survey,
    /// The publications as they would be, if that is not how they are.
    flipped: Option<Vec<Publication>>,
    /// Why they cannot be so, which bears on every row.
    refusal: Option<Warning>,
}

/// A table under the publications.
struct Case<'a> {
    survey: &'a Survey,
    publications: &'a [Publication],
    table: &'a Node,
    /// The table, then the ancestors that pgoutput sees.
    lineage: Vec<&'a Node>,
    links: Vec<Link<'a>>,
    /// The publications that cover it, each with the place in `lineage` of the highest table it names.
    covering: Vec<(&'a Publication, usize)>,
}

impl<'a> Previewer<'a> {
    /// `via_root` stands in for every publication's `publish_via_partition_root`.
    pub fn new(survey: &'a Survey, via_root: Option<bool>) -> Self {
        let differs = |&via_root: &bool| survey.publications.iter().any(|publication| publication.via_root != via_root);
        let flip = |via_root| survey.publications.iter().map(|it| Publication { via_root, ..it.clone() }).collect();
        let refusal = (via_root == Some(false)).then(|| warning::flip_refused(survey)).flatten();
        Self { survey, flipped: via_root.filter(differs).map(flip), refusal }
    }

    /// Tree by tree, and in each by name.
    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        let nodes = &self.survey.nodes;
        let order = node::depth_first(nodes, |one, other| nodes[one].name.cmp(&nodes[other].name));
        let mut reasons = Reasons::default();
        let leaves = order.into_iter().map(|at| &nodes[at]).filter(|node| !node.is_partitioned());
        leaves.map(move |table| self.row(table, &mut reasons))
    }

    fn row(&self, table: &'a Node, reasons: &mut Reasons) -> Row<'_> {
        let case = Case::new(self.survey, self.flipped.as_ref().unwrap_or(&self.survey.publications), table);
        let route = resolve::route(&case.links, case.publications);
        let sent = route.as_ref().filter(|_| table.kind == Kind::Plain && !table.unlogged);
        let mut row = Row {
            table,
            root: case.ancestry().skip(1).last().map(|root| root.oid),
            published_as: sent.map(|route| route.target),
            publications: case.covering.iter().map(|(publication, _)| publication.name.as_str()).collect(),
            actions: sent.map(|route| route.actions).unwrap_or_default(),
            row_filter: None,
            update_filter: None,
            delete_filter: None,
            columns: None,
            reason: reasons.of(&case, route.as_ref()),
            warnings: Vec::from_iter(case.pending_detach(route.as_ref())),
        };
        match sent {
            Some(route) => case.fill_in(route, &mut row),
            None if route.is_some() => row.warnings.push(case.never_logged()),
            None => {}
        }
        if self.flipped.is_some() {
            row.warnings.extend(self.refusal.clone());
            row.warnings.extend(sent.and_then(|route| case.renamed_by_flip(route)));
        }
        row.warnings.sort_by_key(|warning| warning.severity);
        row
    }
}

impl<'a> Case<'a> {
    fn new(survey: &'a Survey, publications: &'a [Publication], table: &'a Node) -> Self {
        let attached = |node: &&Node| node.parent.filter(|_| !node.detach_pending).map(|at| &survey.nodes[at]);
        let lineage: Vec<_> = std::iter::successors(Some(table), attached).collect();
        let links: Vec<_> = lineage.iter().map(|node| node.link()).collect();
        let covers = |publication| Some((publication, resolve::highest_named(&links, publication)?));
        let covering = publications.iter().filter_map(covers).collect();
        Self { survey, publications, table, lineage, links, covering }
    }

    fn parent(&self, node: &Node) -> Option<&'a Node> {
        node.parent.map(|at| &self.survey.nodes[at])
    }

    /// The table and its ancestors, past a pending detach too.
    fn ancestry(&self) -> impl Iterator<Item = &'a Node> {
        std::iter::successors(Some(self.table), |node| self.parent(node))
    }

    /// The table on the way up whose detach is pending, and its parent.
    fn detaching(&self) -> Option<(&'a Node, &'a Node)> {
        let top = *self.lineage.last()?;
        Some((top, self.parent(top)?))
    }

    fn fill_in(&self, route: &Route<'a>, row: &mut Row<'a>) {
        let target = self.lineage[route.level];
        row.row_filter = filter_text(route, Action::Insert);
        let differing = |action| {
            let filter = filter_text(route, action);
            (route.actions.has(action) && filter != row.row_filter).then(|| filter.unwrap_or_else(|| "true".into()))
        };
        (row.update_filter, row.delete_filter) = (differing(Action::Update), differing(Action::Delete));
        match route.columns(&target.attributes, self.survey.server_version) {
            Ok(columns) => row.columns = Some(columns.iter().map(|column| column.name.as_str()).collect()),
            Err(conflict) => row.warnings.push(warning::conflict(target, conflict)),
        }
        self.check_identity(route, &mut row.warnings);
        self.check_ignored(route, &mut row.warnings);
        row.warnings.extend(self.copied_twice(route));
        row.warnings.extend(warning::truncate(route, target));
        row.warnings.extend(self.unpublished_heirs());
    }
}

fn filter_text(route: &Route, action: Action) -> Option<String> {
    let mut texts = Vec::new();
    for text in route.filters(action).iter().filter_map(|filter| filter.member.row_filter.as_deref()) {
        if !texts.contains(&text) {
            texts.push(text);
        }
    }
    (!texts.is_empty()).then(|| texts.join(" OR "))
}

/// `a`, `a and b`, `a, b and c`
fn in_words(items: impl IntoIterator<Item = impl ToString>) -> String {
    let mut items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    let last = items.pop().unwrap_or_default();
    if items.is_empty() { last } else { format!("{} and {last}", items.join(", ")) }
}

/// `UPDATE and DELETE`
fn commands(actions: impl IntoIterator<Item = Action>) -> String {
    in_words(actions.into_iter().map(|action| action.to_string().to_uppercase()))
}
