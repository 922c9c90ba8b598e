//! What a DBA must be able to rely on: faults, privileges, upgrades, and the manual's recipes.

mod cancels;
mod faults;
mod fuzzing;
mod living;
mod maintenance;
mod mixed_versions;
mod planted_code;
mod privileges;
mod recipes;
mod soak;
mod state_relations;
mod updating;
