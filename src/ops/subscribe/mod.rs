//! Creating a subscription and loading its tables in parallel.
