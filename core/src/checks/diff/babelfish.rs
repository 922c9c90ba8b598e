//! Babelfish's partition functions and schemes. They are mended in T-SQL, which is no `fix`.

use std::collections::HashMap;

use crate::model::{Babelfish, PartitionFunction, PartitionScheme, SchemeUse};
use crate::plan::finding::{Finding, FindingKind, Severity};

/// T-SQL's quoting.
fn bracket(name: &str) -> String {
    format!("[{}]", name.replace(']', "]]"))
}

/// Both a T-SQL statement and what is compared, since it holds no id of either server.
trait Object {
    const NOUN: &str;
    fn name(&self) -> String;
    fn statement(&self) -> String;
    fn undo(&self) -> String {
        format!("DROP {} {}; ", Self::NOUN.to_uppercase(), self.name())
    }
}

impl Object for PartitionFunction {
    const NOUN: &str = "partition function";

    fn name(&self) -> String {
        bracket(&self.name)
    }

    fn statement(&self) -> String {
        let value = |value: &Option<String>| match value.as_deref() {
            None => "NULL".to_owned(),
            Some(number) if number.parse::<i128>().is_ok() && !self.parameter_type.contains("char") => {
                number.to_owned()
            }
            Some(text) => format!("N'{}'", text.replace('\'', "''")),
        };
        let is_plain = self.parameter_type.chars().all(|it| it.is_ascii_alphanumeric() || "_(), ".contains(it));
        format!(
            "CREATE PARTITION FUNCTION {} ({}) AS RANGE {} FOR VALUES ({})",
            self.name(),
            if is_plain { self.parameter_type.clone() } else { bracket(&self.parameter_type) },
            if self.range_right { "RIGHT" } else { "LEFT" },
            self.values.iter().map(value).collect::<Vec<_>>().join(", ")
        )
    }
}

impl Object for PartitionScheme {
    const NOUN: &str = "partition scheme";

    fn name(&self) -> String {
        bracket(&self.name)
    }

    fn statement(&self) -> String {
        format!("CREATE PARTITION SCHEME {} AS PARTITION {} ALL TO ([PRIMARY])", self.name(), bracket(&self.function))
    }
}

impl Object for SchemeUse {
    const NOUN: &str = "partitioned table";

    fn name(&self) -> String {
        format!("{}.{}", bracket(&self.table.schema), bracket(&self.table.name))
    }

    fn statement(&self) -> String {
        format!("CREATE TABLE {} (<columns>) ON {} (<key column>)", self.name(), bracket(&self.scheme))
    }

    fn undo(&self) -> String {
        String::new()
    }
}

/// T-SQL names ignore case, and each T-SQL database may have its own object of one name.
fn differences<T: Object>(published: &[T], local: &[T]) -> Vec<Finding> {
    let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
    local.iter().for_each(|own| by_name.entry(own.name().to_lowercase()).or_default().push(own));
    let comparable = |object: &T| {
        let statement = object.statement();
        let (names, values) = statement.split_once(" FOR VALUES ").unwrap_or((&statement, ""));
        names.to_lowercase() + values
    };
    let difference = |object: &T| {
        let namesakes = by_name.get(&object.name().to_lowercase()).map(Vec::as_slice).unwrap_or_default();
        if namesakes.iter().any(|own| comparable(own) == comparable(object)) {
            return None;
        }
        let (state, undo, own) = match namesakes.first() {
            Some(own) => ("is defined differently", own.undo(), own.statement()),
            None => ("is missing", String::new(), "nothing".to_owned()),
        };
        let (noun, name, statement) = (T::NOUN, object.name(), object.statement());
        let consequence = format!("Babelfish's {noun} {name} {state} here, until you run in T-SQL: {undo}{statement};");
        Some(FindingKind::BabelfishPartitioning.warning(None, consequence).sides(statement, own))
    };
    published.iter().filter_map(difference).collect()
}

pub fn compare(published: Option<&Babelfish>, local: Option<&Babelfish>) -> Vec<Finding> {
    let nothing = Babelfish::default();
    let (published, local) = (published.unwrap_or(&nothing), local.unwrap_or(&nothing));
    [
        differences(&published.functions, &local.functions),
        differences(&published.schemes, &local.schemes),
        differences(&published.uses, &local.uses),
    ]
    .concat()
}
