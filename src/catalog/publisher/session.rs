//! The settings of our sessions on a publisher.

use std::time::Duration;

use itertools::Itertools;
use partrep_core::sql::literal;

use crate::pg::{Connection, OrRaise, rows, settings};

/// For a wait that lasts as long as the data or another session makes it. It can still be cancelled.
pub const NO_TIMEOUT: Duration = Duration::from_secs(7 * 24 * 3600);

/// Sets those of the settings that the publisher's version has. The statement does not depend on `search_path`.
pub(super) fn set(connection: &Connection, settings: &[(&str, &str)]) {
    let rows = settings.iter().map(|(name, value)| format!("({}, {})", literal(name), literal(value))).join(", ");
    let sql = format!(
        "SELECT pg_catalog.set_config(name, value, false) FROM (VALUES {rows}) setting(name, value)
         WHERE pg_catalog.current_setting(name, true) IS NOT NULL"
    );
    connection.command(&sql, settings::publisher_timeout()).or_raise();
}

/// The first statement of every session.
pub fn pin(connection: &Connection, more: &[(&str, &str)]) {
    // A table's owner could otherwise put a view in its place just before we read it, and so run code as our role.
    let tables_only = [("restrict_nonsystem_relation_kind", "view, foreign-table")];
    set(connection, &[settings::PINNED, &tables_only, more].concat());
}

/// Turns off the timeouts that a copy must outlast.
pub fn prepare_for_rows(connection: &Connection) {
    let timeouts = ["statement", "lock", "transaction", "idle_session", "idle_in_transaction_session", "wal_sender"];
    let timeouts = timeouts.map(|name| format!("{name}_timeout"));
    set(connection, &Vec::from_iter(timeouts.iter().map(|name| (name.as_str(), "0"))));
}

/// The statements that ask for rows in this database's encoding, and perhaps under the publisher's own settings, as apply
/// gets them. `scope` is LOCAL or SESSION.
pub fn for_rows(scope: &str, publishers_settings: bool) -> String {
    let unpinned = ["TimeZone", "bytea_output"].iter().filter(|_| publishers_settings);
    let unpinned = unpinned.map(|name| format!("SET {scope} {name} TO DEFAULT; ")).join("");
    format!("{unpinned}SET {scope} client_encoding = {}", literal(&rows::row_encoding()))
}
