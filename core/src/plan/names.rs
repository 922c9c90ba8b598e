//! Giving a local table the published name, which apply goes by.

use std::rc::Rc;

use super::planner::{Need, Obstructed, Planner};
use super::{FindingKind, Mapping, Place, report};
use crate::model::Table;

impl Planner<'_> {
    /// Gives the local table the published name, if it has another.
    pub(super) fn take_name(&mut self, table: &Table, local: Rc<Table>) -> Obstructed<(Rc<Table>, Need)> {
        if local.name == table.name {
            return Ok((local, Need::Nothing));
        }
        if self.local.is_shared(&local) && !self.local.is_registered(&local) {
            let consequence =
                format!("Changes come for {}, but another subscription knows its twin as {}.", table.name, local.name);
            return Err(FindingKind::LeafName.error(&local.name, consequence).sides(&table.name, &local.name).into());
        }
        let need = self.free_up(table)?;
        self.local.rename(&local, &table.name);
        Ok((self.local.table(local.oid).unwrap_or(local), need))
    }

    /// Frees the published name by renaming the followed table that has it.
    pub(super) fn free_up(&mut self, table: &Table) -> Obstructed<Need> {
        if let Err(cause) = self.check_schema(&table.name) {
            return Err(report::not_carried(&table.name, &format!("table {}", table.name), &cause, true).into());
        }
        let Some(holder) = self.local.named(&table.name) else { return Ok(Need::Nothing) };
        let (Some(holder), Some(mapping)) = (self.local.table(holder), self.local.mapping_of_local(holder)) else {
            return Err(report::name_taken(&self.local, table).into());
        };
        if mapping.remote_oid == table.oid {
            self.local.unregister(&holder);
        }
        self.set_aside(&holder, mapping);
        Ok(Need::Reached)
    }

    /// The table's earlier twin is about to lose its mapping, without which it could never give up
    /// its name. One that has the table's present name is left to `free_up`.
    pub(super) fn supersede(&mut self, table: &Table) -> Need {
        let mapping = self.mapping(table).filter(|mapping| !matches!(mapping.place, Place::NotMirrored | Place::Kept));
        let earlier = mapping.and_then(|mapping| Some((self.local.table_of(&mapping)?, mapping)));
        let earlier = earlier.filter(|(it, mapping)| it.name == mapping.name && it.name != table.name);
        let Some((earlier, mapping)) = earlier else { return Need::Nothing };
        let need = if self.local.is_registered(&earlier) { Need::Reached } else { Need::Nothing };
        self.local.unregister(&earlier);
        self.set_aside(&earlier, mapping);
        need
    }

    pub(super) fn set_aside(&mut self, local: &Table, mapping: Mapping) {
        let name = self.local.set_aside(local);
        self.local.remember(Mapping { name, ..mapping });
    }
}
