//! The values of sequences, which the stream does not carry. One that has been drawn from here is only ever moved forward.

use itertools::Itertools;
use partrep_core::error::Result;
use partrep_core::model::{Name, Oid, SequenceDefinition};
use partrep_core::plan::{Mapping, Shared, SharedObject};

use super::steps::acting_as;
use crate::catalog::{Local, Publisher, Server, Subscription, definitions, from_json, oids};
use crate::pg::{Purpose, lock, relation, role, spi, xact};
use crate::state::sequences::{Copied, Value};
use crate::state::{Following, NONE, store};

/// Each is locked until its statement ends.
const SEQUENCES_PER_QUERY: usize = 100;

/// A migration that alters one may hold another, so we give way before PostgreSQL would see a deadlock.
fn read(publisher: &Publisher, names: &[&Name]) -> Result<Vec<Value>> {
    let items =
        names.iter().map(|name| format!("(SELECT json_build_array(last_value, is_called) FROM {name})")).join(", ");
    let sql = format!("SELECT to_json(ARRAY[{items}])");
    xact::subtransaction(|| from_json(&publisher.without_waiting(|| publisher.query(&sql, &[])).concat()))
}

/// The value of each, or why it could not be read.
pub fn values(publisher: &Publisher, names: &[&Name]) -> Vec<Result<Value>> {
    let one_by_one = |names: &[&Name]| names.iter().map(|name| Ok(read(publisher, &[name])?[0])).collect_vec();
    let some = |names: &[&Name]| {
        read(publisher, names).map_or_else(|_| one_by_one(names), |all| all.into_iter().map(Ok).collect())
    };
    names.chunks(SEQUENCES_PER_QUERY).flat_map(some).collect()
}

/// The local sequence that stands for the published one, or that the same column owns, or that has its name.
pub fn counterpart(subscription: Oid, published: &SequenceDefinition) -> Option<SequenceDefinition> {
    let followed = store::get::<Shared>(subscription, published.oid).filter(|it| !it.dropped).and_then(|it| it.local);
    let of_column = || {
        let (table, column) = published.owned_by.as_ref()?;
        let local = store::get::<Mapping>(subscription, *table)?.local?;
        let sql = "SELECT objid FROM pg_depend JOIN pg_sequence ON seqrelid = objid AND classid = 'pg_class'::regclass
            WHERE refclassid = classid AND refobjid = $1::oid
              AND refobjsubid = (SELECT attnum FROM pg_attribute WHERE attrelid = $1::oid AND attname = $2::name)";
        spi::query(sql, &[&local, column]).pop()?.parse().ok()
    };
    let found = |oid: Option<Oid>| definitions::sequence(&Local, oid?);
    found(followed).or_else(|| found(of_column())).or_else(|| found(relation::named(&published.name)))
}

/// Gives the local sequence this value, unless somebody here has taken it further. One that cycles is never further.
/// Returns the value that it has then.
pub fn set(subscription: &Subscription, copied: &Copied, own: &SequenceDefinition, (value, is_called): Value) -> Value {
    let (name, sign) = (&own.name, own.options.increment.signum());
    let is_behind = format!("(last_value::numeric * {sign}, is_called) < (({value})::numeric * {sign}, {is_called})");
    let is_ours = copied
        .0
        .get(&own.oid)
        .map(|(value, is_called)| format!(" OR (last_value, is_called) = ({value}, {is_called})"));
    let condition = if own.options.cycle { "true".to_owned() } else { is_behind + &is_ours.unwrap_or_default() };
    acting_as(subscription, &own.owner);
    let sql = format!("SELECT setval({}::oid, {value}, {is_called}) FROM {name} WHERE {condition}", own.oid);
    role::as_superuser(|| {
        spi::execute(&sql);
        from_json(&spi::query(&format!("SELECT json_build_array(last_value, is_called) FROM {name}"), &[]).concat())
    })
}

/// For the worker. A sequence that cannot be read or set is left for `cutover` to report.
pub fn copy_values(subscription: &Subscription, publisher: &Publisher) {
    let published = |shared: Shared| match shared.published {
        SharedObject::Sequence(it) if !shared.dropped => Some((shared.local?, it)),
        _ => None,
    };
    let followed = store::all::<Shared>(subscription.oid).into_iter().filter_map(published).collect_vec();
    if followed.is_empty() {
        return;
    }
    let sql = "SELECT s FROM unnest($1::oid[]) s WHERE has_sequence_privilege(s, 'SELECT')";
    let readable = oids(publisher, sql, &[&followed.iter().map(|(_, it)| it.oid).collect_vec()]);
    let followed = followed.into_iter().filter(|(_, it)| readable.binary_search(&it.oid).is_ok()).collect_vec();
    let values = values(publisher, &followed.iter().map(|(_, it)| &it.name).collect_vec());
    if !lock::try_exclusive(Purpose::Trees, subscription.oid) || Following::of(subscription.oid).is_none() {
        return;
    }
    let (earlier, mut copied) = (Copied::of(subscription.oid), Copied::default());
    for ((local, published), value) in followed.iter().zip(values) {
        // With other options, the two sides are meant to draw different values.
        let own = || definitions::sequence(&Local, *local).filter(|own| own.options == published.options);
        let given = |value: &Value| {
            xact::rolled_back(|| own().map(|own| set(subscription, &earlier, &own, *value))) == Ok(Some(*value))
        };
        copied.0.extend(value.ok().filter(given).or(earlier.0.get(local).copied()).map(|value| (*local, value)));
    }
    if copied != earlier {
        store::put(subscription.oid, NONE, &copied);
    }
}
