//! The table through which apply hands us what the stream brings. It never keeps a row.
//!
//! From 16 on, apply acts as each table's owner. So a subscription's owner who cannot become a superuser gets an inbox
//! of its own.

use partrep_core::model::{Name, OWN_SCHEMA, Oid};
use partrep_core::sql::identifier;
use partrep_core::wire::apply_stream::INBOX;

use crate::catalog::{Local, Subscription, oids};
use crate::pg::{relation, role, spi};
use crate::state::Following;

pub const COLUMN: &str = "delivery";

fn name_for(owner: Oid) -> Name {
    Name::new(OWN_SCHEMA, &if role::is_superuser(owner) { INBOX.to_owned() } else { format!("{INBOX}_{owner}") })
}

/// `None` also until `ALTER EXTENSION pg_partrep UPDATE` has run.
pub fn of(subscription: &Subscription) -> Option<Name> {
    Some(name_for(subscription.owner)).filter(|name| relation::named(name).is_some())
}

/// Returns whether the subscription has one now.
pub fn create_if_needed(subscription: &Subscription) -> bool {
    let (name, shared) = (name_for(subscription.owner), Name::new(OWN_SCHEMA, INBOX));
    if relation::named(&name).is_none() && relation::named(&shared).is_some() {
        let owner = spi::query("SELECT pg_get_userbyid($1::oid)", &[&subscription.owner]).concat();
        let owner = identifier(&owner);
        let create = format!(
            "CREATE UNLOGGED TABLE {name} (LIKE {shared}) USING heap;
             CREATE TRIGGER follow BEFORE INSERT ON {name} FOR EACH ROW EXECUTE FUNCTION partrep.on_event();
             ALTER TABLE {name} ENABLE REPLICA TRIGGER follow, OWNER TO {owner};
             ALTER EXTENSION pg_partrep ADD TABLE {name}"
        );
        role::as_superuser(|| spi::execute(&create));
    }
    of(subscription).is_some()
}

/// An inbox would keep its owner from being dropped.
pub fn drop_unused() {
    let sql = "SELECT substr(relname, length($1) + 2) FROM pg_class
               WHERE relnamespace = 'partrep'::regnamespace AND relname ~ ('^' || $1 || '_[1-9][0-9]*$')";
    let is_used = |owner| Subscription::all().iter().any(|it| it.owner == owner && Following::of(it.oid).is_some());
    for owner in oids(&Local, sql, &[&INBOX]).into_iter().filter(|&owner| !is_used(owner)) {
        let name = Name::new(OWN_SCHEMA, &format!("{INBOX}_{owner}"));
        role::as_superuser(|| {
            spi::execute(&format!("ALTER EXTENSION pg_partrep DROP TABLE {name}; DROP TABLE {name}"))
        });
    }
}
