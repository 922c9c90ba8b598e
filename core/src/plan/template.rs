//! What a new leaf takes from its tree's template on the subscriber.

use serde::Deserialize;

use super::statement::StorageOption;
use super::{Alteration, Grant, Statement};
use crate::model::Name;

/// All its text is from this server's own catalogs.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct Template {
    pub tablespace: Option<String>,
    pub(super) storage: Vec<StorageOption>,
    indexes: Vec<TemplateIndex>,
    grants: Vec<Grant>,
}

#[derive(Debug, Clone, Deserialize)]
struct TemplateIndex {
    primary: bool,
    unique: bool,
    /// The constraint that it stands behind, if any.
    constraint: Option<String>,
    /// What follows the table's name in `CREATE INDEX`.
    definition: String,
}

impl Template {
    pub(super) fn statements(&self, leaf: &Name, has_primary_key: bool) -> Vec<Statement> {
        let create = |TemplateIndex { unique, constraint, definition, .. }| match constraint {
            Some(constraint) => Alteration::AddConstraint(constraint).on(leaf),
            None => Statement::CreateIndex { table: leaf.clone(), unique, definition },
        };
        let indexes = self.indexes.iter().filter(|index| !(index.primary && has_primary_key)).cloned().map(create);
        indexes.chain(self.grants.iter().map(|grant| Statement::Grant(leaf.clone(), grant.clone()))).collect()
    }
}
