//! `configure`.

use partrep_core::error::{Error, sqlstate};
use partrep_core::follow::parse_option;
use partrep_core::model::{Column, Oid, Table};
use partrep_core::plan::KeyKind;
use partrep_core::plan::growth::{Growth, LeafInterval};
use pgrx::{pg_extern, pg_sys};

use crate::catalog::{Local, trees, values};
use crate::follow::retention;
use crate::pg::{Call, Excluding, OrRaise, Text, lock, raise, required, role, spi, xact};
use crate::state::TreeOptions;

/// NULL keeps what is stored. `'-'`, which `regclass` reads as no table, clears an option.
#[pg_extern(sql = false)]
fn partrep_configure(call: Call, root: Option<pg_sys::Oid>, template: Option<pg_sys::Oid>, on_remove: Option<Text>) {
    xact::require_writable("configure()");
    let root = trees::user_table(required(root, "root").into());
    if !role::has_rights_of(role::current(), role::named(&root.owner)) {
        raise(error!(INSUFFICIENT_PRIVILEGE, "must be owner of table {}", root.name));
    }
    if !root.is_partitioned() || root.parent.is_some() {
        raise(error!(WRONG_OBJECT_TYPE, "table {} is not the root of a partition tree", root.name));
    }
    let template =
        template.map(Oid::from).map(|oid| (oid != 0).then(|| checked_template(&trees::user_table(oid), &root)));
    let on_remove =
        on_remove.map(|Text(value)| (value.trim() != "-").then(|| parse_option("on_remove", &value).or_raise()));
    let growth = call.later_argument(3).map(|Text(value)| {
        let growth =
            || Growth { interval: checked_interval(value.trim(), &root), time_zone: call.callers_dates.time_zone() };
        (value.trim() != "-").then(growth)
    });
    let retention = call.later_argument(4).map(|Text(value)| Some(value).filter(|value| value.trim() != "-"));
    let earlier = TreeOptions::of(root.oid);
    let retention = match (retention, growth.clone().unwrap_or(earlier.growth)) {
        (Some(Some(value)), growth) => Some(Some(checked_retention(&value, &root, growth))),
        (None, None) if earlier.retention.is_some() => raise(needs_interval(&root)),
        (other, _) => other,
    };
    if retention.is_some() {
        lock::table(root.oid, Excluding::OtherDdl);
    }
    TreeOptions::change(root.oid, |options| {
        options.growth = growth.unwrap_or(options.growth.take());
        options.template = template.unwrap_or(options.template);
        options.on_remove = on_remove.unwrap_or(options.on_remove);
    });
    if let Some(interval) = retention {
        retention::set(&root, interval);
    }
}

fn needs_interval(root: &Table) -> Error {
    error!(NOT_IN_PREREQUISITE_STATE, "table {} cannot have a retention without a leaf_interval", root.name)
        .hint("Set both, or clear both with '-'.")
}

/// PostgreSQL reads '30' as seconds and '1m' as a minute. So anything shorter than a leaf is taken for a mistake.
fn checked_retention(value: &str, root: &Table, growth: Option<Growth>) -> String {
    let interval = growth.unwrap_or_else(|| raise(needs_interval(root))).interval;
    if matches!(interval, LeafInterval::Each | LeafInterval::Width(_)) {
        let error = error!(WRONG_OBJECT_TYPE, "table {} cannot have a retention", root.name);
        raise(error.detail("The key must be a range of dates or timestamps."));
    }
    let sql = "SELECT i::text FROM CAST($1 AS interval) i WHERE i BETWEEN $2::interval AND '1000 years' AND now() - i < now()";
    xact::subtransaction(|| spi::query(sql, &[&value, &interval.to_string()]).pop()).ok().flatten().unwrap_or_else(
        || {
            let error = Error::invalid("invalid value for option \"retention\"");
            let error =
                error.detail(format!("It must lie between the leaf_interval, which is {interval}, and 1000 years."));
            raise(error.hint("Give an interval with its unit, such as '1 year'."))
        },
    )
}

fn checked_interval(value: &str, root: &Table) -> LeafInterval {
    let Some((key, column)) = KeyKind::of(root) else {
        let detail = "The key must be one column: of a list, or of a range of integers, dates or timestamps.";
        raise(error!(WRONG_OBJECT_TYPE, "table {} cannot have a leaf_interval", root.name).detail(detail))
    };
    let invalid = |hint: &str| -> ! {
        let error = Error::invalid("invalid value for option \"leaf_interval\"");
        raise(error.detail(format!("The key of table {} has type {}.", root.name, column.type_name)).hint(hint))
    };
    let fields =
        "SELECT json_build_array((extract(year FROM i) * 12 + extract(month FROM i))::int8, extract(day FROM i)::int8,
                      (extract(epoch FROM i - date_trunc('day', i)) * 1000000)::int8) FROM CAST($1 AS interval) i";
    match key {
        KeyKind::List if value.eq_ignore_ascii_case("each") => LeafInterval::Each,
        KeyKind::List => invalid("A list takes 'each'."),
        KeyKind::Integer(_) => match xact::subtransaction(|| values(&Local, "SELECT $1::int8", &[&value]).pop()) {
            Ok(Some(width @ 1..)) => LeafInterval::Width(width),
            _ => invalid("Give a positive width, such as '100000'."),
        },
        _ => match xact::subtransaction(|| values(&Local, fields, &[&value]).pop()) {
            Ok(Some(fields)) => LeafInterval::of_time(key, fields).or_raise(),
            _ => invalid("Give an interval, such as '1 day'."),
        },
    }
}

/// A template that does not fit would fail every new leaf, and so stop apply.
fn checked_template(template: &Table, root: &Table) -> Oid {
    let cannot =
        |sqlstate| Error::new(sqlstate, format!("cannot use table {} as the template of {}", template.name, root.name));
    if !role::can_become(role::named(&template.owner), role::named(&root.owner)) {
        let detail = "The expressions of its indexes would run with the rights of the tree's owner.";
        raise(cannot(sqlstate::INSUFFICIENT_PRIVILEGE).detail(detail).hint("Give it the same owner."));
    }
    let fits = |column: &Column| root.column(&column.name).is_some_and(|own| own.type_name == column.type_name);
    if template.parent.is_some() || !template.columns.iter().all(fits) {
        let error =
            cannot(sqlstate::WRONG_OBJECT_TYPE).detail("It is a partition, or has a column that the tree lacks.");
        raise(error.hint(format!("Make it with CREATE TABLE ... (LIKE {}).", root.name)));
    }
    template.oid
}
