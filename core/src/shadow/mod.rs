//! Comparing a table with the publisher's while both change.
