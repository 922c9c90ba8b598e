//! Background workers, waiting, and other processes.

mod backend;
mod request;
mod worker;

pub use backend::*;
pub use request::serve_request;
pub use worker::*;
