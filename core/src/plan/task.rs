//! What the planner hands to the executor.

use std::collections::BTreeSet;

use super::{Build, Doubt, Mapping, Place, Shared, Statement, script};
use crate::model::{Name, Oid};

/// Steps that succeed or fail together.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Task {
    /// The publisher's table that it is about.
    pub table: Oid,
    pub action: Action,
    pub relation: Name,
    pub steps: Vec<Step>,
    /// Those that its statements name. The owner of a table may have no right to use them.
    pub schemas: BTreeSet<String>,
    /// It cannot run until apply has come further.
    pub waiting: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Action {
    /// Changes only what the subscription remembers.
    Remember,
    Create,
    Adopt,
    Attach,
    Register,
    Unregister,
    Rename,
    SetIdentity,
    AddColumn,
    AlterColumns,
    CreateType,
    AlterType,
    /// Also renames an index.
    DropConstraint,
    /// Makes what rows do not need.
    Define,
    Build,
    Truncate,
    Fill,
    Detach,
    Drop,
    DeleteRows,
    Keep,
    Unstick,
}

impl Action {
    /// To go before a table's name in a sentence.
    pub fn verb(self) -> String {
        match self {
            Self::SetIdentity => "change the keys of".to_owned(),
            Self::AddColumn => "add a column to".to_owned(),
            Self::AlterColumns => "change the columns of".to_owned(),
            Self::CreateType => "create type".to_owned(),
            Self::AlterType => "change type".to_owned(),
            Self::DropConstraint => "drop a constraint of".to_owned(),
            Self::DeleteRows => "delete the rows of".to_owned(),
            action => action.to_string(),
        }
    }

    /// Whether apply may go on without it, and leave it to the worker.
    pub fn can_be_put_off(self) -> bool {
        matches!(self, Self::Detach | Self::Drop | Self::Keep | Self::Unregister)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Role {
    SubscriptionOwner,
    Named(String),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Step {
    /// Runs a statement.
    Sql { role: Role, statement: Statement },
    /// Removes every row, as the table's owner.
    Empty { table: Name, owner: String },
    /// Adds the table to the subscription. With `copy`, PostgreSQL's table sync copies it first.
    Register { table: Name, copy: bool },
    /// Takes the table off the subscription.
    Unregister { table: Name },
    /// Stores a mapping. `made` names the local table where this task creates it.
    Remember { mapping: Box<Mapping>, made: Option<Name> },
    /// Removes a mapping.
    Forget { remote_oid: Oid },
    /// Records a doubt.
    Queue(Doubt),
    /// Removes a table's doubt.
    Dequeue { remote_oid: Oid },
    /// Notes a table that is needed only until apply has caught up.
    StandIn { table: Name },
    /// Runs the first of these lists that does not fail. A lock that is not free fails them all.
    FirstOf(Vec<Vec<Step>>),
    /// Stores a type or a sequence.
    RememberShared(Box<Shared>),
    /// Removes one.
    ForgetShared { remote_oid: Oid },
    /// Queues a build.
    Build(Box<Build>),
    /// Removes a table's build.
    EndBuild { remote_oid: Oid },
}

impl Step {
    /// The SQL that has the same effect on tables and on the subscription, if nothing fails.
    pub fn statements(&self, subscription: &str) -> Vec<Statement> {
        let name = subscription.to_owned();
        match self.clone() {
            Self::Sql { statement, .. } => vec![statement],
            Self::Empty { table, .. } => vec![Statement::Truncate(table)],
            Self::Register { table, copy } => vec![Statement::InsertRegistration { subscription: name, table, copy }],
            Self::Unregister { table } => vec![Statement::DeleteRegistration(name, table)],
            Self::FirstOf(ways) => ways.iter().take(1).flatten().flat_map(|it| it.statements(subscription)).collect(),
            Self::Build(build) => build.indexes.into_iter().chain(build.transactions).map(Statement::Stored).collect(),
            _ => Vec::new(),
        }
    }

    /// Whether it takes locks on tables.
    pub fn changes_tables(&self) -> bool {
        match self {
            Self::FirstOf(ways) => ways.iter().flatten().any(Self::changes_tables),
            _ => matches!(self, Self::Sql { .. } | Self::Empty { .. } | Self::Register { .. }),
        }
    }
}

impl Task {
    /// Its statements as one query string.
    pub fn script(&self, subscription: &str) -> Option<String> {
        let statements: Vec<_> = self.steps.iter().flat_map(|step| step.statements(subscription)).collect();
        (!statements.is_empty()).then(|| script(&statements))
    }

    /// Whether it takes locks on tables, which a transaction can hold only so many of.
    pub fn changes_tables(&self) -> bool {
        self.steps.iter().any(Step::changes_tables)
    }

    /// How many tables it takes locks on, roughly.
    pub fn weight(&self) -> usize {
        let made = self.steps.iter().filter(|step| matches!(step, Step::Remember { made: Some(_), .. })).count();
        made.max(self.changes_tables().into())
    }

    /// Whether rows that are sent afterwards no longer go where they did.
    pub fn redirects_rows(&self) -> bool {
        matches!(self.action, Action::Drop | Action::Rename | Action::Unregister)
            || self.changes_tables() && self.mappings().any(|mapping| mapping.place == Place::Detached)
    }

    /// Whether it leaves a table for a later task to attach.
    pub fn leaves_staged(&self) -> bool {
        matches!(self.action, Action::Create | Action::Attach)
            && self.mappings().any(|mapping| mapping.place == Place::Staged)
    }

    pub fn mappings(&self) -> impl Iterator<Item = &Mapping> {
        self.steps.iter().filter_map(|it| if let Step::Remember { mapping, .. } = it { Some(&**mapping) } else { None })
    }

    pub fn doubts(&self) -> impl Iterator<Item = &Doubt> {
        self.steps.iter().filter_map(|step| if let Step::Queue(doubt) = step { Some(doubt) } else { None })
    }
}
