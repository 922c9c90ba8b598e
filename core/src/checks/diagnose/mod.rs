//! What is wrong with a server as a publisher and as a subscriber, from facts that the caller has read.

pub mod pools;
pub mod setup;
pub mod slots;
pub mod state;
pub mod subscriptions;
pub mod trees;

use crate::sql::literal;

/// `ALTER SYSTEM` for a setting that is a list of names.
fn set_list(setting: &str, present: &[String], added: &str) -> String {
    let names: Vec<_> = present.iter().map(String::as_str).chain([added]).map(literal).collect();
    format!("ALTER SYSTEM SET {setting} = {}", names.join(", "))
}
