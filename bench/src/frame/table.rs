//! Prints the results as a Markdown table, ready for the docs.

use std::{array, fs, thread};

use partrep_tests::major_under_test;

use super::measurement::{Measurement, Target};

const HEADINGS: [&str; 6] = ["Measurement", "Ours", "Peer or floor", "Ratio", "Target", "Result"];

pub fn print_table(measurements: &[Measurement]) {
    let mut rows = vec![HEADINGS.map(String::from)];
    rows.extend(measurements.iter().map(cells));
    let widths: [usize; 6] =
        array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    rows.insert(1, widths.map(|width| "-".repeat(width)));

    println!("\nPostgreSQL {} on {}\n", major_under_test(), hardware());
    for row in rows {
        let padded: Vec<String> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        println!("| {} |", padded.join(" | "));
    }
    let verdicts: Vec<bool> = measurements.iter().filter_map(Measurement::is_met).collect();
    println!("\n{} of {} targets met", verdicts.iter().filter(|met| **met).count(), verdicts.len());
}

fn cells(measurement: &Measurement) -> [String; 6] {
    let unit = measurement.unit;
    let reference = measurement.reference.as_ref().map(|(name, value)| format!("{} ({name})", unit.format(*value)));
    let ratio = measurement.ratio().map(|ratio| format!("{ratio:.2}"));
    let target = measurement.target.map(|target| match target {
        Target::AtMost(limit) => format!("≤ {}", unit.format(limit)),
        Target::RatioAtMost(limit) => format!("ratio ≤ {}", (limit * 100.0).round() / 100.0),
        Target::RatioAtLeast(limit) => format!("ratio ≥ {limit}"),
    });
    let result = measurement.is_met().map(|met| if met { "met" } else { "MISSED" }.into());
    [Some(measurement.name.clone()), Some(unit.format(measurement.ours)), reference, ratio, target, result]
        .map(Option::unwrap_or_default)
}

fn hardware() -> String {
    let cpuinfo = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = cpuinfo.lines().find_map(|line| Some(line.strip_prefix("model name")?.split_once(':')?.1.trim()));
    let cores = thread::available_parallelism().map_or(1, usize::from);
    format!("{cores} cores of {}", model.unwrap_or("an unknown processor"))
}
