//! What `cutover` reports, and the statements that replicate in the other direction.

use itertools::Itertools;

use crate::model::{Name, Publication};
use crate::plan::alteration::{Alteration, NewColumn};
use crate::sql::{identifier, identifiers, literal};

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum CutoverState {
    Ok,
    Failed,
    Done,
    /// It would be done, but this is a dry run.
    Planned,
    #[strum(to_string = "not carried")]
    NotCarried,
    #[strum(to_string = "run here")]
    RunHere,
    #[strum(to_string = "run on the old publisher")]
    RunThere,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CutoverRow {
    pub item: String,
    pub object: Option<String>,
    pub state: CutoverState,
    pub detail: Option<String>,
    pub statement: Option<String>,
}

impl CutoverRow {
    pub fn new(item: &str, state: CutoverState) -> Self {
        Self { item: item.to_owned(), object: None, state, detail: None, statement: None }
    }

    /// It has passed unless there is a cause.
    pub fn check(item: &str, cause: Option<String>) -> Self {
        let state = if cause.is_some() { CutoverState::Failed } else { CutoverState::Ok };
        Self { detail: cause, ..Self::new(item, state) }
    }

    pub fn about(self, object: impl ToString) -> Self {
        Self { object: Some(object.to_string()), ..self }
    }
}

/// Replication from the subscriber back to its publisher.
pub struct WayBack<'a> {
    pub subscription: &'a str,
    pub publications: &'a [Publication],
    /// Each root and plain table, with its published columns if it has others here too.
    pub tables: &'a [(Name, Option<Vec<String>>)],
    /// Columns that only this side has, in tables whose replica identity no column list would cover.
    pub own_columns: &'a [(Name, NewColumn)],
    /// Whether this database has a table that the publisher lacks.
    pub has_other_tables: bool,
    /// Where this server is.
    pub conninfo: &'a str,
    pub can_publish: bool,
}

impl WayBack<'_> {
    /// The slot is made here, so that writes can begin before the old publisher has subscribed.
    pub fn rows(&self) -> Vec<CutoverRow> {
        let name =
            Name::new("", &self.subscription.to_lowercase().replace(|it: char| !it.is_ascii_alphanumeric(), "_"));
        let name = name.with_suffix("_back").name;
        let has_lists = self.tables.iter().any(|(_, columns)| columns.is_some());
        let table = |(name, columns): &(Name, Option<Vec<String>>)| {
            format!("{name}{}", columns.as_ref().map(|it| format!(" ({})", identifiers(it))).unwrap_or_default())
        };
        let members = match self.publications.iter().any(|it| it.all_tables) && !self.has_other_tables && !has_lists {
            true => " FOR ALL TABLES".to_owned(),
            false if self.tables.is_empty() => String::new(),
            false => format!(" FOR TABLE {}", self.tables.iter().map(table).join(", ")),
        };
        let via_root = has_lists || self.publications.iter().any(|it| it.via_root);
        let (quoted, conninfo) = (identifier(&name), literal(self.conninfo));
        let first = match self.can_publish {
            true => "Run this before the application writes here.",
            false => "Set wal_level to logical and restart. Then run this before the application writes here.",
        };
        let steps = [
            (
                CutoverState::RunHere,
                first,
                format!("CREATE PUBLICATION {quoted}{members} WITH (publish_via_partition_root = {via_root})"),
            ),
            (
                CutoverState::RunHere,
                "Run this next, in a transaction of its own.",
                format!("SELECT pg_create_logical_replication_slot({}, 'pgoutput')", literal(&name)),
            ),
            (
                CutoverState::RunThere,
                "Run this at any time afterwards. Check the connection string, and add a password.",
                format!(
                    "CREATE SUBSCRIPTION {quoted} CONNECTION {conninfo} PUBLICATION {quoted} WITH (create_slot = false, copy_data = false)"
                ),
            ),
        ];
        let row = |(state, detail, statement): (_, &str, _)| CutoverRow {
            detail: Some(detail.to_owned()),
            statement: Some(statement),
            ..CutoverRow::new("way back", state)
        };
        let detail = "Run this before the last statement, since the table can only be published with this column. If the table \
                      has no key, copy its rows back too.";
        let add =
            |(table, column): &(Name, NewColumn)| Alteration::AddMissingColumn(column.clone()).on(table).to_string();
        let mut rows = Vec::from(steps.map(row));
        rows.splice(2..2, self.own_columns.iter().map(|column| row((CutoverState::RunThere, detail, add(column)))));
        rows
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_old_publisher_has_is_sent_back() {
        let publication = |tables: &[(Name, Option<Vec<String>>)], has_other_tables| {
            let publications = &[Publication { all_tables: true, ..Publication::default() }];
            let way = WayBack {
                subscription: "My Sub",
                publications,
                tables,
                own_columns: &[],
                has_other_tables,
                conninfo: "",
                can_publish: true,
            };
            way.rows().remove(0).statement.unwrap().replace(" WITH (publish_via_partition_root", "")
        };
        let table = Name::new("s", "t");
        assert_eq!(
            publication(&[(table.clone(), None)], false),
            "CREATE PUBLICATION my_sub_back FOR ALL TABLES = false)"
        );
        assert_eq!(
            publication(&[(table.clone(), None)], true),
            "CREATE PUBLICATION my_sub_back FOR TABLE s.t = false)"
        );
        assert_eq!(
            publication(&[(table, Some(vec!["a".into()]))], false),
            "CREATE PUBLICATION my_sub_back FOR TABLE s.t (a) = true)"
        );
    }
}
