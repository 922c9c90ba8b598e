//! The partition functions and schemes of Babelfish that published tables use. They are mended in T-SQL, which is no `fix`.

use itertools::Itertools;

use crate::model::babelfish::{self, Babelfish, PartitionFunction, PartitionScheme, SchemeUse, bracket, is_same_name};
use crate::model::{Forest, Table};
use crate::plan::{Finding, FindingKind, Side, Statement, distinct};

const TABLES: &str = "sys.babelfish_partition_function, sys.babelfish_partition_scheme, sys.babelfish_partition_depend";

/// A subscriber without Babelfish needs none of them.
pub fn compare(forest: &Forest, local: Option<&Babelfish>) -> Vec<Finding> {
    let Some((published, local)) = forest.extras.babelfish.as_ref().zip(local) else { return Vec::new() };
    let is_published = |root: &&Table| forest.subtree(root).into_iter().any(|table| forest.route(table).is_some());
    if published.is_denied || local.is_denied {
        let leaves = forest.tables.iter().filter(|leaf| babelfish::is_first_leaf(&leaf.name));
        let side = if published.is_denied { Side::Publisher } else { Side::Subscriber };
        return Vec::from_iter(leaves.filter(is_published).take(1).map(|_| denied(side)));
    }
    let differences = |used: &SchemeUse| {
        let root = used.oid.and_then(|oid| forest.table(oid)).filter(is_published);
        (root.is_some() || used.database.is_empty()).then_some(())?;
        let key_type = root.and_then(|root| Some(&*root.column(root.key_columns().next()?)?.type_name));
        let scheme = published.scheme(&used.database, &used.scheme)?;
        let function = published.function(&used.database, &scheme.function)?;
        Some([of_function(local, function, key_type), of_scheme(local, scheme), of_use(local, used)])
    };
    distinct(published.uses.iter().filter_map(differences).flatten().flatten()).collect()
}

fn denied(side: Side) -> Finding {
    let consequence =
        format!("T-SQL partition functions and schemes are not compared, since the {side}'s cannot be read.");
    let advice = Statement::Comment(format!("As a superuser: GRANT SELECT ON {TABLES} TO the role that reads them"));
    FindingKind::BabelfishPartitioning.warning(None, consequence).fix_on(side, [advice])
}

/// `in_the_way` are the local schemes that have to go first.
fn finding(
    local: &Babelfish,
    what: String,
    database: &str,
    in_the_way: &[&PartitionScheme],
    rest: Vec<String>,
) -> Finding {
    let tables = in_the_way.iter().flat_map(|scheme| local.uses_of(scheme)).map(SchemeUse::table_name).join(", ");
    let condition = if tables.is_empty() { tables } else { format!("drop {tables} and ") };
    let choose = (!database.is_empty()).then(|| format!("USE {}", bracket(database)));
    let drops = in_the_way.iter().map(|scheme| format!("DROP PARTITION SCHEME {}", bracket(&scheme.name)));
    let statements = choose.into_iter().chain(drops).chain(rest).join("; ");
    let consequence = format!("Babelfish's {what} here, until you {condition}run in T-SQL: {statements};");
    FindingKind::BabelfishPartitioning.warning(None, consequence)
}

fn state<T>(own: Option<T>) -> &'static str {
    if own.is_some() { "is defined differently" } else { "is missing" }
}

fn of_function(local: &Babelfish, function: &PartitionFunction, key_type: Option<&str>) -> Option<Finding> {
    let (own, name) = (local.function(&function.database, &function.name), bracket(&function.name));
    let schemes = own.into_iter().flat_map(|own| local.schemes_of(own)).collect_vec();
    let remake =
        own.map(|_| format!("DROP PARTITION FUNCTION {name}")).into_iter().chain([function.statement(key_type)]);
    let statements = remake.chain(schemes.iter().map(|scheme| scheme.statement())).collect();
    let what = format!("partition function {name} {}", state(own));
    let found = finding(local, what, &function.database, &schemes, statements);
    let found = found.sides(function.statement(key_type), own.map_or("nothing".into(), |own| own.statement(key_type)));
    (!local.has_function(function)).then_some(found)
}

fn of_scheme(local: &Babelfish, scheme: &PartitionScheme) -> Option<Finding> {
    let own = local.scheme(&scheme.database, &scheme.name);
    let what = format!("partition scheme {} {}", bracket(&scheme.name), state(own));
    let found = finding(local, what, &scheme.database, own.as_slice(), vec![scheme.statement()]);
    let found = found.sides(scheme.statement(), own.map_or("nothing".into(), PartitionScheme::statement));
    (!local.has_scheme(scheme)).then_some(found)
}

fn of_use(local: &Babelfish, used: &SchemeUse) -> Option<Finding> {
    let statement = |it: &SchemeUse| {
        format!("CREATE TABLE {} (<columns>) ON {} (<key column>)", it.table_name(), bracket(&it.scheme))
    };
    let own = local.use_by(used);
    let what = format!("partitioned table {} {}", used.table_name(), state(own));
    let found = finding(local, what, &used.database, &[], vec![statement(used)]);
    let found = found.sides(statement(used), own.map_or("nothing".into(), statement));
    own.is_none_or(|own| !is_same_name(&own.scheme, &used.scheme)).then_some(found)
}
