//! What is wrong with a server as a publisher and as a subscriber, from facts that the caller has read.

pub mod pools;
pub mod setup;
pub mod slots;
pub mod state;
pub mod subscriptions;
pub mod trees;

pub use pools::{PublisherPools, SubscriberPools};
pub use slots::Slot;
pub use state::{Filling, LeafRow, Registered, Situation};
pub use subscriptions::Activity;
pub use trees::ExtensionTable;
