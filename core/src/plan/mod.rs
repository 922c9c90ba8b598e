//! The planner: from the publisher's tables and the subscriber's, the tasks that bring the
//! subscriber in step and the findings that no task can cure.
//!
//! `walk` pairs the trees level by level. A table that is new to its place goes to `added`, one
//! that is where it was to `maintain`, and one that has gone to `removed`.
//!
//! The planner does not foresee what a new table, column or type will be like here. It leaves what depends on one to
//! another pass, which reads it.

mod added;
pub mod alteration;
mod aside;
pub mod clause;
mod column_changes;
mod column_diff;
mod columns;
mod condition;
mod create;
mod doubt;
mod due;
pub mod extent;
pub mod finding;
mod followed;
pub mod growth;
mod key_kind;
mod keys;
mod level;
mod maintain;
mod making;
mod mapping;
mod met;
mod names;
mod objects;
mod overlay;
mod planner;
mod removed;
pub mod report;
mod request;
pub mod retention;
mod roots;
mod sequences;
pub mod statement;
mod subscriber;
mod task;
mod template;
mod unmirrored;
mod unstick;
mod user_types;
mod walk;

pub use alteration::Alteration;
pub use doubt::{Cause, Doubt, Queued, Work};
pub use extent::{Extent, Layout};
pub use finding::{Finding, FindingKind, Severity, Side, distinct};
pub use followed::{Build, Ddl, Shared, SharedObject};
pub use key_kind::{Cutoff, KeyKind};
pub use level::Level;
pub use mapping::{Keys, Mapping, OnRemove, Place, TableMap};
pub use met::is_as_followed;
pub use objects::before_truncate;
pub use overlay::Overlay;
pub use report::{bound_text, unsent_leaf};
pub use request::{Evidence, Plan, Request, Timing};
pub use statement::{Function, Grant, Statement, script};
pub use subscriber::Subscriber;
pub use task::{Action, Role, Step, Task};
pub use template::Template;
pub use unmirrored::doubts_about_former_leaves;
pub use unstick::retire_stand_in;
pub use walk::plan;
