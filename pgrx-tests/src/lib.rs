//! Starts real PostgreSQL clusters for pg_partrep's tests and benchmarks.
//!
//! A [`Pair`] is a publisher and a subscriber, each a [`Cluster`] that runs SQL as a [`Session`].
//! [`each_variant!`] runs one scenario in both publication modes and from both sources.
//! A test that needs a feature of some versions picks its own with [`major_among`].
//! Anything unexpected panics, and a cluster dropped by a panic prints the end of its log.
//!
//! | Variable | Meaning | Default |
//! |---|---|---|
//! | `PARTREP_PG` | The major version under test | 15 |
//! | `PARTREP_PROFILE` | The extension's build: `debug` or `release` | `debug` |
//! | `PARTREP_INSTALLED` | Versions whose extension is up to date; others are built on first use | none |
//! | `PARTREP_DEADLINE` | Seconds after which a wait fails | 30 |
//! | `PARTREP_LOG_LINES` | How many lines of each log a failure prints | 40 |

mod builder;
mod cluster;
mod oracle;
mod pair;
mod port;
mod process;
mod server;
mod session;
mod status;
mod variant;
mod wait;

pub use builder::ClusterBuilder;
pub use cluster::Cluster;
pub use oracle::Oracle;
pub use pair::{Pair, allow_differences};
pub use server::{major_among, major_under_test};
pub use session::{Session, SqlError, quote_ident, quote_literal};
pub use status::{Status, Step};
pub use variant::{Mode, Source, Variant};
pub use wait::{from_environment, wait_for, wait_within};
