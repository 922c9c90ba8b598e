//! Runs a catalog query on this server or on a publisher.

use partrep_core::model::Oid;
use partrep_core::sql::Parameters;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::pg::{allow_cancel, compat, raise, spi};

/// The publication in which release 0.1.0 sent tree changes.
pub const STREAM_PUBLICATION: &str = "partrep";

/// A server on which queries run with `settings::PINNED`.
pub trait Server {
    fn version(&self) -> u32;

    /// The first column, without its NULLs.
    fn query(&self, sql: &str, parameters: Parameters) -> Vec<String> {
        self.query_beside(sql, parameters, &mut || {})
    }

    /// The same, but also calls `meanwhile`. If the server is remote, it does so while the query runs.
    fn query_beside(&self, sql: &str, parameters: Parameters, meanwhile: &mut dyn FnMut()) -> Vec<String>;
}

pub struct Local;

impl Server for Local {
    fn version(&self) -> u32 {
        compat::SERVER_VERSION
    }

    fn query_beside(&self, sql: &str, parameters: Parameters, meanwhile: &mut dyn FnMut()) -> Vec<String> {
        meanwhile();
        spi::query(sql, parameters)
    }
}

/// CTEs that stand in for the catalogs and columns that an older server lacks.
pub(super) fn stand_ins(version: u32) -> &'static str {
    match version {
        ..140000 => concat!("WITH\n", include_str!("sql/before_15.sql"), ",", include_str!("sql/before_14.sql")),
        140000..150000 => concat!("WITH\n", include_str!("sql/before_15.sql")),
        _ => "",
    }
}

/// Each row of a query, as a struct with a field for each column.
pub fn rows<T: DeserializeOwned>(server: &dyn Server, sql: &str, parameters: Parameters) -> Vec<T> {
    let rows =
        server.query(&format!("{}SELECT row_to_json(q) FROM (\n{sql}\n) q", stand_ins(server.version())), parameters);
    rows.iter().map(|row| from_json(row)).collect()
}

/// The row of a query that always has one.
pub fn row<T: DeserializeOwned>(server: &dyn Server, sql: &str, parameters: Parameters) -> T {
    rows(server, sql, parameters).pop().unwrap_or_else(|| raise(error!(INTERNAL_ERROR, "catalog query gave no row")))
}

/// The first column of a query, as text.
pub(super) fn column(server: &dyn Server, sql: &str, parameters: Parameters) -> Vec<String> {
    server.query(&format!("{}SELECT * FROM (\n{sql}\n) q", stand_ins(server.version())), parameters)
}

/// The first column of a query, whose text is JSON.
pub fn values<T: DeserializeOwned>(server: &dyn Server, sql: &str, parameters: Parameters) -> Vec<T> {
    column(server, sql, parameters).iter().map(|value| from_json(value)).collect()
}

pub fn oids(server: &dyn Server, sql: &str, parameters: Parameters) -> Vec<Oid> {
    values(server, sql, parameters)
}

pub fn from_json<T: DeserializeOwned>(json: &str) -> T {
    allow_cancel();
    serde_json::from_str(json).unwrap_or_else(|it| raise(error!(INTERNAL_ERROR, "could not read a catalog row: {it}")))
}

pub fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_else(|error| raise(error!(INTERNAL_ERROR, "{}", error.to_string())))
}
