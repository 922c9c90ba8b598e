//! Why a table goes out as it does, in one sentence.

use std::rc::Rc;

use super::coverage::CoveredLeaf;
use crate::model::{Oid, Route};
use crate::sql::identifier;

const OPTION: &str = "publish_via_partition_root";

/// Caches the last sentence by parent, since siblings that are covered only through their ancestors share it.
#[derive(Default)]
pub(super) struct Reasons(Option<(Oid, Rc<str>)>);

impl Reasons {
    pub fn of(&mut self, leaf: &CoveredLeaf, route: Option<&Route>) -> Rc<str> {
        let from_above = leaf.covering.iter().all(|&(_, highest)| highest > 0);
        let Some(parent) = leaf.lineage.get(1).filter(|_| leaf.table.logs_rows() && from_above) else {
            return leaf.reason(route).into();
        };
        self.0.take_if(|(of, _)| *of != parent.oid);
        self.0.get_or_insert_with(|| (parent.oid, leaf.reason(route).into())).1.clone()
    }
}

impl CoveredLeaf<'_> {
    fn reason(&self, route: Option<&Route>) -> String {
        let Some(route) = route else {
            return match self.detaching() {
                Some((table, parent)) => format!(
                    "Not sent: {} is being detached from {}, so only a publication that names it would count.",
                    table.name, parent.name
                ),
                None => "Not sent: no publication in the list names it, an ancestor, or the schema of either.".into(),
            };
        };
        let deciding = self.covering.iter().find(|(publication, _)| std::ptr::eq(*publication, route.winners[0]));
        let &(publication, highest) = deciding.unwrap_or(&self.covering[0]);
        let named = self.lineage[highest];
        let cover = match (publication.all_tables, publication.tables.contains_key(&named.oid), highest) {
            (true, ..) => "covers all tables".into(),
            (_, true, 0) => "names it".into(),
            (_, true, _) => format!("names its ancestor {}", named.name),
            (_, false, 0) => format!("names its schema {}", identifier(&named.name.schema)),
            (_, false, _) => format!("names the schema of its ancestor {}", named.name),
        };
        let publication_name = &publication.name;
        if !self.table.logs_rows() {
            let what = if self.table.unlogged { "an unlogged" } else { "a foreign" };
            return format!("Not sent: publication \"{publication_name}\" {cover}, but {what} table writes no WAL.");
        }
        let outcome = match (route.level, publication.via_root) {
            _ if self.table.detach_pending => "and its detach is pending, so it goes under its own name".into(),
            _ if self.lineage.len() == 1 => return format!("Publication \"{publication_name}\" {cover}."),
            (0, true) => format!("but no ancestor, so it goes under its own name although {OPTION} is on"),
            (0, false) if highest == 0 => "and no ancestor, so it goes under its own name".into(),
            (0, false) => format!("and {OPTION} is off, so it goes under its own name, not as {}", named.name),
            _ => format!("and {OPTION} is on, so it goes as {}", named.name),
        };
        format!("Publication \"{publication_name}\" {cover} {outcome}.")
    }
}
