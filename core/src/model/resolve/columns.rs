//! Which columns go out. The rules differ in 15, in 16 and 17, and in 18.

use super::Route;
use crate::error::Error;
use crate::model::{Column, Name, Publication};

/// A row of `pg_attribute`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Attribute {
    pub number: i16,
    pub name: String,
    pub kind: AttributeKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AttributeKind {
    Plain,
    Stored,
    Virtual,
    Dropped,
}

impl Attribute {
    pub fn is_generated(&self) -> bool {
        matches!(self.kind, AttributeKind::Stored | AttributeKind::Virtual)
    }
}

/// Two publications that disagree, so that pgoutput fails at the table's first change.
#[derive(Debug, Clone, Copy)]
pub enum Conflict<'a> {
    ColumnLists(&'a Publication, &'a Publication),
    GeneratedColumns(&'a Publication, &'a Publication),
}

impl<'a> Conflict<'a> {
    /// The setting, and the publications that disagree on it.
    pub fn parts(self) -> (&'static str, &'a Publication, &'a Publication) {
        match self {
            Self::ColumnLists(one, other) => ("column lists", one, other),
            Self::GeneratedColumns(one, other) => ("values of publish_generated_columns", one, other),
        }
    }

    /// The error that pgoutput raises.
    pub fn to_error(self, target: &Name) -> Error {
        let (what, one, other) = self.parts();
        let table = format!("{}.{}", target.schema, target.name);
        let message = format!("cannot use different {what} for table \"{table}\" in different publications");
        error!(FEATURE_NOT_SUPPORTED, "{message}")
            .detail(format!("Publications \"{}\" and \"{}\" disagree.", one.name, other.name))
    }
}

impl<'a> Route<'a> {
    fn list(&self, publication: &'a Publication) -> Option<&'a [String]> {
        publication.tables.get(&self.target)?.columns.as_deref()
    }

    /// Whether the column's values are sent. Winners that disagree make decoding fail.
    pub fn sends(&self, column: &Column) -> bool {
        self.winners.iter().any(|publication| match self.list(publication) {
            Some(listed) => listed.contains(&column.name),
            None => !column.generated || publication.generated_columns && !column.is_virtual,
        })
    }

    /// The columns sent, in the target's order. `attributes` are all of the target's, dropped ones too.
    pub fn columns<'t>(
        &self,
        attributes: &'t [Attribute],
        server_version: u32,
    ) -> Result<Vec<&'t Attribute>, Conflict<'a>> {
        let mut unlisted = self.winners.iter().copied().filter(|winner| self.list(winner).is_none());
        let first_unlisted = unlisted.next();
        let stored = first_unlisted.is_some_and(|winner| winner.generated_columns);
        let chosen = |winner: &'a Publication| -> Vec<&'t Attribute> {
            let list = self.list(winner);
            let sent = |attribute: &&Attribute| match list {
                Some(list) => attribute.kind != AttributeKind::Dropped && list.contains(&attribute.name),
                None => attribute.kind == AttributeKind::Plain || stored && attribute.kind == AttributeKind::Stored,
            };
            attributes.iter().filter(sent).collect()
        };
        let Some((&first, others)) = self.winners.split_first() else { return Ok(Vec::new()) };
        let columns = chosen(first);
        if !(self.actions.insert || self.actions.update || self.actions.delete) {
            return Ok(columns);
        }
        if let (Some(one), Some(other)) = (first_unlisted, unlisted.find(|other| other.generated_columns != stored))
            && attributes.iter().any(Attribute::is_generated)
        {
            return Err(Conflict::GeneratedColumns(one, other));
        }
        // 15 takes a list for "every column" only if it is as long as the table, counting what is never sent.
        let lists_stand_apart = server_version < 160000 && columns.len() < attributes.len();
        let differs = |other: &&'a Publication| {
            chosen(other) != columns || lists_stand_apart && self.list(other).is_some() != self.list(first).is_some()
        };
        match others.iter().copied().find(differs) {
            Some(other) => Err(Conflict::ColumnLists(first, other)),
            None => Ok(columns),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::resolve::{Link, route};
    use crate::model::{Actions, Member};

    /// Of a table with a plain, a dropped and a stored column.
    fn columns(version: u32, publications: &[(Option<&[&str]>, bool)]) -> Result<String, &'static str> {
        let attributes =
            [(1, "a", AttributeKind::Plain), (2, "", AttributeKind::Dropped), (3, "g", AttributeKind::Stored)]
                .map(|(number, name, kind)| Attribute { number, name: name.into(), kind });
        let publication = |&(list, generated_columns): &(Option<&[&str]>, bool)| {
            let columns = list.map(|list| list.iter().map(|&name| name.to_owned()).collect());
            Publication {
                actions: Actions { insert: true, ..Actions::default() },
                generated_columns,
                tables: [(1, Member { columns, ..Member::default() })].into(),
                ..Publication::default()
            }
        };
        let publications: Vec<_> = publications.iter().map(publication).collect();
        let sent = route(&[Link { oid: 1, schema: "s" }], &publications).unwrap().columns(&attributes, version);
        sent.map(|sent| sent.iter().map(|column| column.name.as_str()).collect()).map_err(|conflict| conflict.parts().0)
    }

    #[test]
    fn a_list_of_every_column_is_no_list_from_16() {
        let mixed = [(Some(&["a"][..]), false), (None, false)];
        assert_eq!(columns(150000, &mixed), Err("column lists"));
        assert_eq!(columns(160000, &mixed), Ok("a".into()));
    }

    #[test]
    fn generated_columns_go_if_listed_or_asked_for() {
        assert_eq!(columns(180000, &[(Some(&["a", "g"]), false), (None, true)]), Ok("ag".into()));
        assert_eq!(columns(180000, &[(Some(&["a"]), true)]), Ok("a".into()));
        assert_eq!(columns(180000, &[(None, false), (None, true)]), Err("values of publish_generated_columns"));
    }
}
