//! A worker of `subscribe`. After an error it only logs and ends: the caller then tries that batch
//! itself, and so gets the error.

use partrep_core::error::Result;
use partrep_core::model::Oid;

use crate::copy::subscribe::Loader;
use crate::pg::error::log;
use crate::pg::process::Assignment;
use crate::pg::xact;

worker_main!("partrep_loader_main", |Assignment { subscription, .. }| {
    if let Err(error) = load(subscription) {
        log(&error);
    }
});

fn load(subscription: Oid) -> Result<()> {
    let Some(loader) = xact::transaction(|| Loader::open(subscription))? else { return Ok(()) };
    (0..loader.batches()).try_for_each(|batch| xact::transaction(|| loader.load(batch)))
}
