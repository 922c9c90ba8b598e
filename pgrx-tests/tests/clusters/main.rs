//! Black-box tests on real clusters. They share one binary to keep the link time low.

mod fixtures;
mod harness;
mod stock;
