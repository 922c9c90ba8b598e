//! The publisher's whole side: one SQL script, which shares its catalog queries with the subscriber.

use itertools::Itertools;
use partrep_core::sql::literal;

use crate::catalog::trees;
use crate::pg::{settings, spi, xact};

pub fn text() -> String {
    let pinned = settings::PINNED.iter().map(|(name, value)| match *name {
        // Quotes would make one name of the list.
        "search_path" => format!("SET {name} = {value}"),
        _ => format!("SET {name} = {}", literal(value)),
    });
    let parts = trees::script_queries().into_iter().chain([(":pinned_settings", pinned.format(" ").to_string())]);
    parts.fold(include_str!("../../sql/publisher.sql").to_owned(), |script, (name, part)| {
        script.replace(name, part.trim())
    })
}

/// Its objects do not become members of the extension, even when the extension's update script installs them.
pub fn install() {
    xact::outside_extension_script(|| spi::execute(&text()));
}

pub fn uninstall() {
    // Any role with CREATE could supply a function of this name. Only the script's schema passes for the script's own.
    let sql = "SELECT 1 FROM pg_proc f JOIN pg_namespace n ON n.oid = f.pronamespace
               WHERE (n.nspname, f.proname) = ('partrep_publisher', 'uninstall') AND (pg_has_role(n.nspowner, 10::oid, 'USAGE')
                   OR n.nspowner IN (SELECT evtowner FROM pg_event_trigger WHERE evtname = 'partrep_send_changes'))";
    if !spi::query(sql, &[]).is_empty() {
        spi::execute("SELECT partrep_publisher.uninstall()");
    }
}
