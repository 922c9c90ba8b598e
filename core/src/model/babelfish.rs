//! T-SQL partitioning, which Babelfish keeps in tables that do not replicate.
//!
//! Its names ignore case, and are unique within one T-SQL database. Release 0.1.0 described no database.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Name, Oid, is_default};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Babelfish {
    /// The role may not read its tables, so all else is empty.
    #[serde(skip_serializing_if = "is_default")]
    pub is_denied: bool,
    pub schemas: Vec<Schema>,
    pub functions: Vec<PartitionFunction>,
    pub schemes: Vec<PartitionScheme>,
    pub uses: Vec<SchemeUse>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schema {
    pub database: String,
    pub name: String,
    /// The PostgreSQL schema that stands for it.
    pub physical: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PartitionFunction {
    pub database: String,
    pub name: String,
    /// It has no length or scale.
    pub parameter_type: String,
    /// Babelfish 4.3 has none.
    pub collation: Option<String>,
    pub range_right: bool,
    pub values: Vec<Option<String>>,
    /// The same in the form that apply reads, which keeps their types.
    #[serde(skip_serializing)]
    pub raw_values: Vec<Option<String>>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PartitionScheme {
    pub database: String,
    pub name: String,
    pub function: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SchemeUse {
    pub database: String,
    pub scheme: String,
    /// With its T-SQL schema.
    pub table: Name,
    /// `None` if no table has that name.
    pub oid: Option<Oid>,
}

pub fn is_same_name(a: &str, b: &str) -> bool {
    a.chars().flat_map(char::to_lowercase).eq(b.chars().flat_map(char::to_lowercase))
}

fn is_same_database(a: &str, b: &str) -> bool {
    a.is_empty() || b.is_empty() || is_same_name(a, b)
}

impl Babelfish {
    pub fn function(&self, database: &str, name: &str) -> Option<&PartitionFunction> {
        self.functions.iter().find(|it| is_same_name(&it.name, name) && is_same_database(&it.database, database))
    }

    pub fn scheme(&self, database: &str, name: &str) -> Option<&PartitionScheme> {
        self.schemes.iter().find(|it| is_same_name(&it.name, name) && is_same_database(&it.database, database))
    }

    pub fn schemes_of<'a>(&'a self, function: &'a PartitionFunction) -> impl Iterator<Item = &'a PartitionScheme> {
        self.schemes.iter().filter(|it| it.database == function.database && is_same_name(&it.function, &function.name))
    }

    pub fn uses_of<'a>(&'a self, scheme: &'a PartitionScheme) -> impl Iterator<Item = &'a SchemeUse> {
        self.uses.iter().filter(|it| it.database == scheme.database && is_same_name(&it.scheme, &scheme.name))
    }

    pub fn use_by(&self, other: &SchemeUse) -> Option<&SchemeUse> {
        let Name { schema, name } = &other.table;
        let is_it = |it: &&SchemeUse| is_same_name(&it.table.name, name) && is_same_name(&it.table.schema, schema);
        self.uses.iter().filter(is_it).find(|it| is_same_database(&it.database, &other.database))
    }

    pub fn schema(&self, physical: &str) -> Option<&Schema> {
        self.schemas.iter().find(|it| it.physical == physical)
    }

    /// Whether it has this function of another server, with the same boundaries.
    pub fn has_function(&self, other: &PartitionFunction) -> bool {
        self.function(&other.database, &other.name).is_some_and(|own| {
            (own.range_right, &own.values) == (other.range_right, &other.values)
                && is_same_name(&own.parameter_type, &other.parameter_type)
        })
    }

    /// The same for a scheme, whatever its function's boundaries.
    pub fn has_scheme(&self, other: &PartitionScheme) -> bool {
        self.scheme(&other.database, &other.name).is_some_and(|own| is_same_name(&own.function, &other.function))
    }
}

/// T-SQL's quoting.
pub fn bracket(name: &str) -> String {
    format!("[{}]", name.replace(']', "]]"))
}

impl PartitionFunction {
    /// In T-SQL. `key_type` is that of a table's key, which has the length or scale.
    pub fn statement(&self, key_type: Option<&str>) -> String {
        let kind = self.parameter_type.to_lowercase();
        let is_bare = |text: &str| match text.strip_prefix("0x") {
            _ if kind.contains("char") => false,
            Some(digits) => digits.bytes().all(|it| it.is_ascii_hexdigit()),
            None => text.parse::<f64>().is_ok_and(f64::is_finite),
        };
        let value = |value: &Option<String>| match value.as_deref() {
            None => "NULL".to_owned(),
            Some(text) if is_bare(text) => text.to_owned(),
            Some(text) => format!("N'{}'", text.replace('\'', "''")),
        };
        let is_plain = kind.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
        let modifier = key_type.and_then(|it| Some(it.split_once('(')?.1.split_once(')')?.0));
        let modifier = modifier.filter(|it| is_plain && it.bytes().all(|it| it.is_ascii_digit() || it == b','));
        format!(
            "CREATE PARTITION FUNCTION {} ({}{}) AS RANGE {} FOR VALUES ({})",
            bracket(&self.name),
            if is_plain { kind.clone() } else { bracket(&self.parameter_type) },
            modifier.map(|it| format!("({it})")).unwrap_or_default(),
            if self.range_right { "RIGHT" } else { "LEFT" },
            self.values.iter().map(value).join(", ")
        )
    }
}

impl PartitionScheme {
    /// In T-SQL.
    pub fn statement(&self) -> String {
        let (name, function) = (bracket(&self.name), bracket(&self.function));
        format!("CREATE PARTITION SCHEME {name} AS PARTITION {function} ALL TO ([PRIMARY])")
    }
}

impl SchemeUse {
    pub fn table_name(&self) -> String {
        format!("{}.{}", bracket(&self.table.schema), bracket(&self.table.name))
    }
}

/// Whether it is the name that T-SQL gives to a table's DEFAULT partition, after a hash of the table's name.
pub fn is_first_leaf(name: &Name) -> bool {
    let is_hash = |name: &str| name.len() == 32 && name.bytes().all(|it| it.is_ascii_hexdigit());
    name.name.strip_suffix("_partition_0").is_some_and(is_hash)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_is_written_with_its_keys_modifier_and_each_value_in_its_own_form() {
        for (parameter_type, key_type, value, expected) in [
            ("decimal", "sys.\"decimal\"(10,2)", "1.50", "(decimal(10,2)) AS RANGE RIGHT FOR VALUES (1.50)"),
            ("varbinary", "sys.varbinary(4)", "0x0100", "(varbinary(4)) AS RANGE RIGHT FOR VALUES (0x0100)"),
            ("nvarchar", "sys.nvarchar(9)", "0x'", "(nvarchar(9)) AS RANGE RIGHT FOR VALUES (N'0x''')"),
            ("varchar", "sys.\"varchar\"(9)", "10", "(varchar(9)) AS RANGE RIGHT FOR VALUES (N'10')"),
            ("x]; --", "\"a(1); DROP)\"", "2024-01-01", "([x]]; --]) AS RANGE RIGHT FOR VALUES (N'2024-01-01')"),
        ] {
            let (parameter_type, values) = (parameter_type.to_owned(), vec![Some(value.to_owned())]);
            let function = PartitionFunction { parameter_type, values, range_right: true, ..Default::default() };
            assert_eq!(function.statement(Some(key_type)), format!("CREATE PARTITION FUNCTION [] {expected}"));
        }
    }
}
