//! The extension's results, as structs.

use crate::session::{Session, quote_literal};

/// A row of `partrep.status`. NULL reads as an empty string.
#[derive(Debug)]
pub struct Status {
    pub source: String,
    pub state: String,
    pub healthy: bool,
    pub last_error: String,
    pub fix: String,
}

impl Status {
    pub fn read(subscriber: &Session, subscription: &str) -> Result<Self, String> {
        let sql = format!(
            "SELECT source, state, healthy, last_error, fix FROM partrep.status WHERE subscription = {}",
            quote_literal(subscription)
        );
        let row = subscriber.try_query(&sql).map_err(|error| error.message)?.pop();
        let row = row.ok_or_else(|| format!("partrep.status has no row for {subscription}"))?;
        let [source, state, healthy, last_error, fix] = columns(row);
        Ok(Self { source, state, healthy: healthy == "t", last_error, fix })
    }
}

/// A row from `partrep.sync` or `partrep.follow`. NULL reads as an empty string.
#[derive(Debug)]
pub struct Step {
    pub action: String,
    pub relation: String,
    pub statement: String,
    pub state: String,
    pub detail: String,
}

impl Step {
    /// The steps from a call such as `partrep.sync('sub')`.
    #[track_caller]
    pub fn from_call(subscriber: &Session, call: &str) -> Vec<Self> {
        let sql = format!("SELECT action, relation, statement, state, detail FROM {call}");
        let rows = subscriber.query(&sql).into_iter().map(columns);
        rows.map(|[action, relation, statement, state, detail]| Self { action, relation, statement, state, detail })
            .collect()
    }
}

fn columns<const N: usize>(row: Vec<Option<String>>) -> [String; N] {
    let row: [Option<String>; N] = row.try_into().expect("as many columns as were selected");
    row.map(Option::unwrap_or_default)
}
