//! `cutover`: ends a migration, once nothing can be lost by that.

mod call;
mod checks;
mod leftovers;

pub use call::run;
