//! Black-box tests on real clusters. They share one binary to keep the link time low.

mod adoption;
mod bad_input;
mod bounds;
mod catalog_source;
mod default_leaf;
mod field_cases;
mod filling;
mod fixtures;
mod following;
mod harness;
mod inspect;
mod layouts;
mod lifecycle;
mod making_leaves;
mod names;
mod plugin;
mod preview;
mod publications;
mod publishing;
mod shapes;
mod stock;
mod stream_source;
mod subscribe;
mod sync;
mod worker;
mod workload;
