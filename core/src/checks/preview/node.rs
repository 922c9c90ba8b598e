//! A table in a tree, with only what a preview needs.

use std::cmp::Ordering;

use crate::model::resolve::{Attribute, AttributeKind, Link};
use crate::model::{Identity, Kind, Name, Oid};
use crate::sql::identifiers;

#[derive(Debug, Clone, Default)]
pub struct Node {
    pub oid: Oid,
    pub name: Name,
    pub kind: Kind,
    pub unlogged: bool,
    /// The place of its parent, which comes earlier in the same list.
    pub parent: Option<usize>,
    pub detach_pending: bool,
    pub identity: Identity,
    /// The numbers of the columns of the index that serves as its identity. Empty if none does.
    pub key: Vec<i16>,
    pub has_primary_key: bool,
    pub attributes: Vec<Attribute>,
    pub estimated_rows: Option<i64>,
    /// Its children by plain inheritance.
    pub heirs: Vec<(Oid, Name)>,
}

impl Node {
    pub fn is_partitioned(&self) -> bool {
        self.kind == Kind::Partitioned
    }

    pub(super) fn link(&self) -> Link<'_> {
        Link { oid: self.oid, schema: &self.name.schema }
    }

    pub(super) fn has_identity(&self) -> bool {
        self.identity == Identity::Full || !self.key.is_empty()
    }

    /// The columns whose old values are logged.
    pub(super) fn identity_attributes(&self) -> impl Iterator<Item = &Attribute> {
        self.attributes.iter().filter(|attribute| match self.identity {
            Identity::Full => attribute.kind != AttributeKind::Dropped,
            _ => self.key.contains(&attribute.number),
        })
    }

    pub fn identity_columns(&self) -> impl Iterator<Item = &str> {
        self.identity_attributes().map(|attribute| attribute.name.as_str())
    }

    pub(super) fn identifies_by(&self, column: &str) -> bool {
        self.identity_columns().any(|own| own == column)
    }

    /// Such as `default (id)`, `index (no key)` or `full`.
    pub(super) fn identity_text(&self) -> String {
        match self.identity {
            Identity::Full | Identity::Nothing => self.identity.to_string(),
            _ if self.key.is_empty() => format!("{} (no key)", self.identity),
            _ => format!("{} ({})", self.identity, identifiers(self.identity_columns())),
        }
    }
}

/// The places of the nodes, each followed by those below it, and siblings in this order.
pub(super) fn depth_first(nodes: &[Node], order: impl Fn(usize, usize) -> Ordering) -> Vec<usize> {
    let (mut waiting, mut children) = (Vec::new(), vec![Vec::new(); nodes.len()]);
    for (at, node) in nodes.iter().enumerate().rev() {
        node.parent.map_or(&mut waiting, |parent| &mut children[parent]).push(at);
    }
    let mut visited = Vec::with_capacity(nodes.len());
    while let Some(at) = waiting.pop() {
        visited.push(at);
        children[at].sort_by(|&one, &other| order(other, one));
        waiting.append(&mut children[at]);
    }
    visited
}
