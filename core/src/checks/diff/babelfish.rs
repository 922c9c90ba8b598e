//! Babelfish's partition functions and schemes. They are mended in T-SQL, which is no `fix`.

use itertools::Itertools;

use crate::model::{Babelfish, PartitionFunction};
use crate::plan::{Finding, FindingKind};

/// T-SQL's quoting.
fn bracket(name: &str) -> String {
    format!("[{}]", name.replace(']', "]]"))
}

/// Objects are compared by their T-SQL statements, which hold no id of either server.
struct Object {
    noun: &'static str,
    name: String,
    statement: String,
}

const TABLE: &str = "partitioned table";

fn function(PartitionFunction { name, parameter_type, range_right, values }: &PartitionFunction) -> Object {
    let value = |value: &Option<String>| match value.as_deref() {
        None => "NULL".to_owned(),
        Some(number) if number.parse::<i128>().is_ok() && !parameter_type.contains("char") => number.to_owned(),
        Some(text) => format!("N'{}'", text.replace('\'', "''")),
    };
    let is_plain = parameter_type.chars().all(|it| it.is_ascii_alphanumeric() || "_(), ".contains(it));
    let parameter = if is_plain { parameter_type.clone() } else { bracket(parameter_type) };
    let (name, side) = (bracket(name), if *range_right { "RIGHT" } else { "LEFT" });
    let values = values.iter().map(value).join(", ");
    let statement = format!("CREATE PARTITION FUNCTION {name} ({parameter}) AS RANGE {side} FOR VALUES ({values})");
    Object { noun: "partition function", name, statement }
}

fn objects(babelfish: &Babelfish) -> impl Iterator<Item = Object> {
    let schemes = babelfish.schemes.iter().map(|scheme| {
        let (name, function) = (bracket(&scheme.name), bracket(&scheme.function));
        let statement = format!("CREATE PARTITION SCHEME {name} AS PARTITION {function} ALL TO ([PRIMARY])");
        Object { noun: "partition scheme", name, statement }
    });
    let tables = babelfish.uses.iter().map(|it| {
        let name = format!("{}.{}", bracket(&it.table.schema), bracket(&it.table.name));
        let statement = format!("CREATE TABLE {name} (<columns>) ON {} (<key column>)", bracket(&it.scheme));
        Object { noun: TABLE, name, statement }
    });
    babelfish.functions.iter().map(function).chain(schemes).chain(tables)
}

/// T-SQL names ignore case, and each T-SQL database may have its own object of one name.
pub fn compare(published: Option<&Babelfish>, local: Option<&Babelfish>) -> Vec<Finding> {
    let by_name = local.into_iter().flat_map(objects).into_group_map_by(|own| (own.noun, own.name.to_lowercase()));
    let comparable = |statement: &str| {
        let (names, values) = statement.split_once(" FOR VALUES ").unwrap_or((statement, ""));
        names.to_lowercase() + values
    };
    let difference = |Object { noun, name, statement }| {
        let namesakes = by_name.get(&(noun, name.to_lowercase())).map(Vec::as_slice).unwrap_or_default();
        let (own, wanted) = (namesakes.first(), comparable(&statement));
        let state = if own.is_some() { "is defined differently" } else { "is missing" };
        let undo = own.filter(|_| noun != TABLE).map(|own| format!("DROP {} {}; ", noun.to_uppercase(), own.name));
        let undo = undo.unwrap_or_default();
        let consequence = format!("Babelfish's {noun} {name} {state} here, until you run in T-SQL: {undo}{statement};");
        let finding = FindingKind::BabelfishPartitioning.warning(None, consequence);
        (!namesakes.iter().any(|own| comparable(&own.statement) == wanted))
            .then(|| finding.sides(statement, own.map_or("nothing", |own| &own.statement)))
    };
    published.into_iter().flat_map(objects).filter_map(difference).collect()
}
