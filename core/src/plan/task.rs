//! What the planner hands to the executor.

use std::collections::BTreeSet;

use crate::follow::{Backlog, Place, Record};
use crate::model::{Name, Oid};
use crate::sql::literal;

/// Operations that succeed or fail together.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Task {
    /// The publisher's table that it is about.
    pub table: Oid,
    pub action: Action,
    pub relation: Name,
    pub ops: Vec<Op>,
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
    Truncate,
    Fill,
    Detach,
    Drop,
    Keep,
    Unstick,
}

impl Action {
    /// To go before a table's name in a sentence.
    pub fn verb(self) -> String {
        match self {
            Self::SetIdentity => "change the keys of".to_owned(),
            Self::AddColumn => "add a column to".to_owned(),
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
pub enum Op {
    Sql {
        role: Role,
        statement: String,
    },
    /// Removes every row, as the table's owner.
    Empty {
        table: Name,
        owner: String,
    },
    /// With `copy`, PostgreSQL's table sync copies it first.
    Register {
        table: Name,
        copy: bool,
    },
    Unregister {
        table: Name,
    },
    /// `made` names the local table where this task creates it.
    Remember {
        record: Box<Record>,
        made: Option<Name>,
    },
    Forget {
        publisher: Oid,
    },
    Queue(Backlog),
    /// Notes a table that is needed only until apply has caught up.
    StandIn {
        table: Name,
    },
    Dequeue {
        publisher: Oid,
    },
}

impl Op {
    /// The SQL that has the same effect on tables and on the subscription.
    pub fn statement(&self, subscription: &str) -> Option<String> {
        let this = || {
            let database = "(SELECT oid FROM pg_database WHERE datname = current_database())";
            format!("subname = {} AND subdbid = {database}", literal(subscription))
        };
        match self {
            Self::Sql { statement, .. } => Some(statement.clone()),
            Self::Empty { table, .. } => Some(format!("TRUNCATE {table}")),
            Self::Register { table, copy } => Some(format!(
                "INSERT INTO pg_subscription_rel SELECT oid, {}::regclass, '{}', NULL FROM pg_subscription WHERE {}",
                literal(&table.to_string()),
                if *copy { 'i' } else { 'r' },
                this(),
            )),
            Self::Unregister { table } => Some(format!(
                "DELETE FROM pg_subscription_rel WHERE srrelid = {}::regclass AND srsubid = (SELECT oid FROM pg_subscription WHERE {})",
                literal(&table.to_string()),
                this(),
            )),
            Self::Remember { .. }
            | Self::Forget { .. }
            | Self::Queue(_)
            | Self::StandIn { .. }
            | Self::Dequeue { .. } => None,
        }
    }
}

impl Task {
    /// Its statements as one query string.
    pub fn script(&self, subscription: &str) -> Option<String> {
        let statements: Vec<_> = self.ops.iter().filter_map(|op| op.statement(subscription)).collect();
        (!statements.is_empty()).then(|| statements.join(";\n"))
    }

    /// Whether it takes locks on tables, which a transaction can hold only so many of.
    pub fn changes_tables(&self) -> bool {
        self.ops.iter().any(|op| matches!(op, Op::Sql { .. } | Op::Empty { .. } | Op::Register { .. }))
    }

    /// How many tables it takes locks on, roughly.
    pub fn weight(&self) -> usize {
        let made = self.ops.iter().filter(|op| matches!(op, Op::Remember { made: Some(_), .. })).count();
        made.max(self.changes_tables().into())
    }

    /// Whether rows that are sent afterwards no longer go where they did.
    pub fn redirects_rows(&self) -> bool {
        let detaches = |op: &Op| matches!(op, Op::Remember { record, .. } if record.place == Place::Detached);
        matches!(self.action, Action::Drop | Action::Rename | Action::Unregister)
            || self.changes_tables() && self.ops.iter().any(detaches)
    }

    /// Whether it leaves a table for a later task to attach.
    pub fn leaves_staged(&self) -> bool {
        let stages = |op: &Op| matches!(op, Op::Remember { record, .. } if record.place == Place::Staged);
        matches!(self.action, Action::Create | Action::Attach) && self.ops.iter().any(stages)
    }

    pub fn backlog(&self) -> impl Iterator<Item = &Backlog> {
        self.ops.iter().filter_map(|op| if let Op::Queue(backlog) = op { Some(backlog) } else { None })
    }
}
