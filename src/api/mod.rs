//! The SQL functions. The scripts in `sql/` declare them.

mod follow;
mod publish;
mod status;
mod steps;
