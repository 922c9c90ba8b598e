//! The workers that fill and repair a subscription's tables.

use crate::copy::fill;
use crate::pg::process::Assignment;

worker_main!("partrep_filler_main", |Assignment { subscription, .. }| fill::work_off(subscription));
worker_main!("partrep_resync_main", |Assignment { subscription, .. }| fill::serve_resync(subscription));
