//! Runs the benchmarks named on the command line, or all of them, and prints one table.

mod benchmarks;
mod frame;

use std::env;
use std::process::ExitCode;

use benchmarks::BENCHMARKS;
use frame::{Seeds, print_table};

fn main() -> ExitCode {
    let wanted: Vec<String> = env::args().skip(1).collect();
    let names: Vec<&str> = BENCHMARKS.iter().map(|(name, _)| *name).collect();
    if let Some(unknown) = wanted.iter().find(|name| !names.contains(&name.as_str())) {
        eprintln!("there is no benchmark \"{unknown}\"; choose from {}", names.join(", "));
        return ExitCode::FAILURE;
    }

    let mut seeds = Seeds::default();
    let mut measurements = Vec::new();
    for (name, benchmark) in BENCHMARKS {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            eprintln!("running {name}");
            measurements.extend(benchmark(&mut seeds));
        }
    }
    print_table(&measurements);
    ExitCode::SUCCESS
}
