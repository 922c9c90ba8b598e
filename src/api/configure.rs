//! `configure`.

use partrep_core::error::{Error, sqlstate};
use partrep_core::follow::parse_option;
use partrep_core::model::{Column, Oid, Table};
use pgrx::{pg_extern, pg_sys};

use crate::catalog::trees;
use crate::pg::{Call, OrRaise, Text, raise, required, role, xact};
use crate::state::TreeOptions;

/// NULL keeps what is stored. `'-'`, which `regclass` reads as no table, clears either option.
#[pg_extern(sql = false)]
fn partrep_configure(_call: Call, root: Option<pg_sys::Oid>, template: Option<pg_sys::Oid>, on_remove: Option<Text>) {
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
    TreeOptions::change(root.oid, |options| {
        options.template = template.unwrap_or(options.template);
        options.on_remove = on_remove.unwrap_or(options.on_remove);
    });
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
