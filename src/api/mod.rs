//! The SQL functions. The scripts in `sql/` declare them.

mod configure;
mod follow;
mod inspect;
mod preview;
mod publish;
mod repair;
mod status;
mod steps;
mod subscribe;
