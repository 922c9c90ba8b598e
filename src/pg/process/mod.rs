//! Background workers, waiting, and other processes.

mod backend;
mod request;
mod slots;
mod worker;

pub use backend::*;
pub use request::serve_request;
pub use slots::{running_workers, spare_slots};
pub use worker::*;
