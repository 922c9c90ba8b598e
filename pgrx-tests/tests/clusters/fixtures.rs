//! The tree that most scenarios use: `meter`, where leaf `meter_N` holds ids `N * 100` and up.

pub const METER: &str = "
    CREATE TABLE meter (id int PRIMARY KEY, reading text) PARTITION BY RANGE (id);
    CREATE TABLE meter_0 PARTITION OF meter FOR VALUES FROM (0) TO (100);";

pub fn bound(leaf: u32) -> String {
    format!("FOR VALUES FROM ({}) TO ({})", leaf * 100, (leaf + 1) * 100)
}

pub fn create_leaf(leaf: u32) -> String {
    format!(
        "CREATE TABLE meter_{leaf} PARTITION OF meter {};",
        bound(leaf)
    )
}

/// Ten rows that belong in that leaf.
pub fn insert_rows(leaf: u32) -> String {
    format!(
        "INSERT INTO meter SELECT {leaf} * 100 + n, 'reading ' || n FROM generate_series(0, 9) n;"
    )
}

pub fn create_leaf_with_rows(leaf: u32) -> String {
    create_leaf(leaf) + &insert_rows(leaf)
}
