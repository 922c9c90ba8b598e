//! What a DBA must be able to rely on: faults, privileges, upgrades, and the manual's recipes.

mod faults;
mod fuzzing;
mod living;
mod maintenance;
mod mixed_versions;
mod privileges;
mod recipes;
mod soak;
mod updating;
