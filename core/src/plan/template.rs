//! What a new leaf takes from its tree's template on the subscriber.

use serde::Deserialize;

use crate::model::Name;
use crate::sql::{identifier, literal};

/// All its text is from this server's own catalogs.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct Template {
    pub tablespace: Option<String>,
    storage: Vec<StorageOption>,
    indexes: Vec<Index>,
    grants: Vec<Grant>,
}

#[derive(Debug, Clone, Deserialize)]
struct StorageOption {
    of_toast: bool,
    name: String,
    value: String,
}

#[derive(Debug, Clone, Deserialize)]
struct Index {
    primary: bool,
    unique: bool,
    /// The constraint that it stands behind, if any.
    constraint: Option<String>,
    /// What follows the table's name in `CREATE INDEX`.
    definition: String,
}

#[derive(Debug, Clone, Deserialize)]
struct Grant {
    privilege: String,
    column: Option<String>,
    /// `None` for PUBLIC.
    grantee: Option<String>,
    grantable: bool,
}

impl Template {
    /// The `WITH` clause of `CREATE TABLE`, or nothing.
    pub(super) fn storage_clause(&self) -> String {
        let option = |option: &StorageOption| {
            format!(
                "{}{} = {}",
                if option.of_toast { "toast." } else { "" },
                identifier(&option.name),
                literal(&option.value)
            )
        };
        let options: Vec<_> = self.storage.iter().map(option).collect();
        if options.is_empty() { String::new() } else { format!(" WITH ({})", options.join(", ")) }
    }

    pub(super) fn statements(&self, leaf: &Name, has_primary_key: bool) -> Vec<String> {
        let indexes = self.indexes.iter().filter(|index| !(index.primary && has_primary_key)).map(|index| match &index
            .constraint
        {
            Some(constraint) => format!("ALTER TABLE {leaf} ADD {constraint}"),
            None => format!("CREATE {}INDEX ON {leaf} {}", if index.unique { "UNIQUE " } else { "" }, index.definition),
        });
        let grants = self.grants.iter().map(|grant| {
            let column = grant.column.as_ref().map(|column| format!(" ({})", identifier(column))).unwrap_or_default();
            let grantee = grant.grantee.as_deref().map_or("PUBLIC".into(), identifier);
            let option = if grant.grantable { " WITH GRANT OPTION" } else { "" };
            format!("GRANT {}{column} ON {leaf} TO {grantee}{option}", grant.privilege)
        });
        indexes.chain(grants).collect()
    }
}
