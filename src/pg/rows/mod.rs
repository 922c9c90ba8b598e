//! Moving a table's rows in bulk.
