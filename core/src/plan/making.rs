//! The statements that make a table and attach it, whoever's bound it gets.

use xxhash_rust::xxh3::xxh3_64;

use super::statement::TableOptions;
use super::{Alteration, Overlay, Statement};
use crate::model::{Bound, Name, Table};

impl Overlay<'_> {
    /// A table with the columns of a tree.
    pub(super) fn create_like(&mut self, name: &Name, like: &Table, options: TableOptions) {
        self.mention(&like.name);
        self.create_for(&like.owner, name, |name| Statement::CreateLike { name, like: like.name.clone(), options });
    }

    /// Creating a table evaluates its checks and its key, so only its owner may do it. An owner with
    /// no rights on the schema creates it in a temporary schema, from where it is moved.
    pub(super) fn create_for(&mut self, owner: &str, name: &Name, create: impl FnOnce(Name) -> Statement) {
        self.ensure_schema(&name.schema);
        if self.server.may_create(owner, &name.schema) {
            self.run_as(owner, create(name.clone()));
        } else {
            let schema = format!("partrep_new_{:x}", xxh3_64(name.to_string().as_bytes()));
            let made = Name::new(&schema, &name.name);
            self.run(Statement::CreateSchemaFor { schema: schema.clone(), owner: owner.to_owned() });
            self.run_as(owner, create(made.clone()));
            self.run(Alteration::SetSchema(name.schema.clone()).on(&made));
            self.run(Statement::DropSchema(schema));
        }
        self.claim_name(name);
    }

    /// Rows in the DEFAULT are deleted, then inserted after the attach: in any other order a
    /// subscriber of this server would lose them.
    pub(super) fn attach_beside(&mut self, name: &Name, bound: &Bound, level: &Table, default: Option<&Table>) {
        let Table { name: parent, owner, .. } = level;
        self.mention(parent);
        let attach = Alteration::Attach(name.clone(), bound.clone()).on(parent);
        if *bound == Bound::Default {
            self.note_default(level);
        }
        let stranded = default.and_then(|default| self.server.stranded_rows(level, default, bound));
        let Some(condition) = stranded else { return self.run_as(owner, attach) };
        let (columns, held) = (self.writable_columns(level), self.free_name(name, "_moving"));
        self.run_as(owner, Statement::LockOutWriters(parent.clone()));
        let holder = |name| Statement::CreateHolder { name, like: parent.clone(), columns: columns.clone() };
        self.create_for(owner, &held, holder);
        for statement in [
            Statement::MoveRows { from: parent.clone(), to: held.clone(), columns: columns.clone(), condition },
            attach,
            Statement::CopyRows { from: held.clone(), to: parent.clone(), columns },
            Statement::DropTable(held),
        ] {
            self.run_as(owner, statement);
        }
    }
}
