//! Watching DDL: which tables a command touched, and a trigger for TRUNCATE, which fires no event trigger.

use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::ptr::null_mut;

use partrep_core::error::Error;
use partrep_core::model::{OWN_SCHEMA, Oid};
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{
    AlterTableType, ObjectAccessType as Access, ObjectAddress, Oid as PgOid, PgNode, SubTransactionId, SubXactEvent,
};
use pgrx::{PgBox, PgList, pg_sys};

use super::error::guard;
use super::sys::server;
use super::{raise, text};

/// The statement that an event trigger fires for.
#[derive(Debug, Default)]
pub struct Command {
    /// The leaf that an `ALTER TABLE` names. A new replica identity calls no hook.
    pub altered_leaf: Option<Oid>,
    /// It ends a detach during which the table was already out of its tree.
    pub ends_pending_detach: bool,
    pub changes_publication: bool,
    pub may_drop_extension: bool,
}

impl Command {
    /// # Safety
    /// `context` is that of a function call.
    pub(super) unsafe fn of(context: *mut pg_sys::Node) -> Option<Self> {
        use pg_sys::NodeTag::*;
        use pg_sys::ObjectType::{OBJECT_EXTENSION, OBJECT_SCHEMA};
        // SAFETY: the context is null or a node, and an event trigger has a statement.
        unsafe {
            let statement = (*pg_sys::EventTriggerData::try_cast_ptr(context)?).parsetree;
            let Some(statement) = pg_sys::AlterTableStmt::try_cast_ptr(statement).map(|it| &*it) else {
                let tag = (*statement).type_;
                let changes_publication = matches!(tag, T_CreatePublicationStmt | T_AlterPublicationStmt);
                let drops = pg_sys::DropStmt::try_cast_ptr(statement).map(|drop| (*drop).removeType);
                let may_drop_extension =
                    tag == T_DropOwnedStmt || matches!(drops, Some(OBJECT_EXTENSION | OBJECT_SCHEMA));
                return Some(Self { changes_publication, may_drop_extension, ..Self::default() });
            };
            let missing_ok = pg_sys::RVROption::RVR_MISSING_OK;
            let table =
                pg_sys::RangeVarGetRelidExtended(statement.relation, pg_sys::NoLock as _, missing_ok, None, null_mut());
            let is_leaf = pg_sys::get_rel_relkind(table) as u8 == pg_sys::RELKIND_RELATION
                && pg_sys::get_rel_relispartition(table);
            let parts = PgList::<pg_sys::AlterTableCmd>::from_pg(statement.cmds);
            let ends_pending_detach = parts.iter_ptr().any(|part| match (*part).subtype {
                AlterTableType::AT_DetachPartition => (*(*part).def.cast::<pg_sys::PartitionCmd>()).concurrent,
                subtype => subtype == AlterTableType::AT_DetachPartitionFinalize,
            });
            Some(Self { altered_leaf: is_leaf.then(|| table.into()), ends_pending_detach, ..Self::default() })
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Touch {
    /// Renamed, moved, or given a column.
    Altered(Oid),
    /// Attached or detached.
    Linked { table: Oid, parent: Oid },
    /// Dropped by a user's command.
    Dropped { table: Oid, parent: Option<Oid> },
    /// All tables in this schema have a new name.
    SchemaRenamed(Oid),
}

thread_local! {
    /// Only those of the running transaction, which holds their locks.
    static TOUCHES: RefCell<Vec<(pg_sys::SubTransactionId, Touch)>> = const { RefCell::new(Vec::new()) };
    static NEXT_HOOK: Cell<pg_sys::object_access_hook_type> = const { Cell::new(None) };
    static WATCHING: Cell<bool> = const { Cell::new(false) };
    static PROTECTED: RefCell<Option<(Oid, Error)>> = const { RefCell::new(None) };
}

/// From now on this process collects touches. Dropping the `protected` table raises its error.
pub fn watch(protected: Option<(Oid, Error)>) {
    PROTECTED.set(protected);
    if !WATCHING.replace(true) {
        // SAFETY: done once, and the earlier hook is still called.
        unsafe {
            NEXT_HOOK.set(pg_sys::object_access_hook);
            pg_sys::object_access_hook = Some(on_access);
            pg_sys::RegisterXactCallback(Some(on_transaction_end), null_mut());
            pg_sys::RegisterSubXactCallback(Some(on_subtransaction), null_mut());
        }
    }
}

pub fn take_touches() -> Vec<Touch> {
    TOUCHES.take().into_iter().map(|(_, touch)| touch).collect()
}

unsafe extern "C-unwind" fn on_access(access: Access::Type, class: PgOid, id: PgOid, part: i32, arg: *mut c_void) {
    // SAFETY: the arguments are the server's, and pass on unchanged.
    unsafe {
        guard(|| {
            if let Some(next) = NEXT_HOOK.get() {
                pg_guard_ffi_boundary(|| next(access, class, id, part, arg));
            }
            let address = ObjectAddress { classId: class, objectId: id, objectSubId: part };
            let Some(touch) = touch_of(access, address, arg) else { return };
            let is_dropped = |protected: Oid| matches!(touch, Touch::Dropped { table, .. } if table == protected);
            if let Some((_, error)) = PROTECTED.with_borrow(|it| it.as_ref().filter(|it| is_dropped(it.0)).cloned()) {
                raise(error);
            }
            let subtransaction = pg_sys::GetCurrentSubTransactionId();
            TOUCHES.with_borrow_mut(|touches| touches.push((subtransaction, touch)));
        });
    }
}

/// # Safety
/// The arguments are those of the object access hook.
unsafe fn touch_of(access: Access::Type, address: ObjectAddress, argument: *mut c_void) -> Option<Touch> {
    let ObjectAddress { classId: class, objectId: object, objectSubId: part } = address;
    let table = object.to_u32();
    // SAFETY: the argument has the type that goes with the access, and lookups follow a check that the table exists.
    unsafe {
        let is_table = || {
            [pg_sys::RELKIND_RELATION, pg_sys::RELKIND_PARTITIONED_TABLE]
                .contains(&(pg_sys::get_rel_relkind(object) as u8))
                && pg_sys::get_rel_persistence(object) as u8 != pg_sys::RELPERSISTENCE_TEMP
        };
        let is_partition = || pg_sys::get_rel_relispartition(object);
        let on_relation = class == pg_sys::RelationRelationId;
        match access {
            Access::OAT_POST_ALTER if class.to_u32() == server::InheritsRelationId && is_table() => {
                let parent = (*argument.cast::<pg_sys::ObjectAccessPostAlter>()).auxiliary_id.into();
                Some(Touch::Linked { table, parent })
            }
            Access::OAT_POST_ALTER if class == pg_sys::NamespaceRelationId => Some(Touch::SchemaRenamed(table)),
            Access::OAT_POST_ALTER if on_relation && part == 0 && is_table() => Some(Touch::Altered(table)),
            Access::OAT_POST_CREATE if on_relation && part > 0 && is_table() && !is_partition() => {
                Some(Touch::Altered(table))
            }
            Access::OAT_DROP if on_relation && part == 0 && is_table() => {
                let flags = (*argument.cast::<pg_sys::ObjectAccessDrop>()).dropflags as u32;
                let parent =
                    is_partition().then(|| pg_guard_ffi_boundary(|| server::get_partition_parent(object, true)).into());
                (flags & pg_sys::PERFORM_DELETION_INTERNAL == 0).then_some(Touch::Dropped { table, parent })
            }
            _ => None,
        }
    }
}

extern "C-unwind" fn on_transaction_end(_: pg_sys::XactEvent::Type, _: *mut c_void) {
    TOUCHES.take();
}

extern "C-unwind" fn on_subtransaction(event: SubXactEvent::Type, own: SubTransactionId, _: u32, _: *mut c_void) {
    if event == SubXactEvent::SUBXACT_EVENT_ABORT_SUB {
        TOUCHES.with_borrow_mut(|touches| touches.retain(|(subtransaction, _)| *subtransaction < own));
    }
}

/// Has `partrep.on_truncate()` called before the table is truncated. The trigger is internal and
/// goes with the function, so it is not dumped and does not block `DROP EXTENSION`.
pub fn add_truncate_trigger(table: Oid) {
    let none = pg_sys::InvalidOid;
    // SAFETY: the statement is complete for a statement-level trigger, and names no relation because an OID is given.
    unsafe {
        let mut name = PgList::new();
        for part in [OWN_SCHEMA, "on_truncate"] {
            name.push(pg_sys::makeString(pg_sys::pstrdup(text::to_c(part).as_ptr())));
        }
        let mut statement =
            PgBox::<pg_sys::CreateTrigStmt>::alloc_node(pg_sys::NodeTag::T_CreateTrigStmt).into_pg_boxed();
        statement.trigname = pg_sys::pstrdup(c"partrep_truncate".as_ptr());
        statement.funcname = name.into_pg();
        statement.timing = pg_sys::TRIGGER_TYPE_BEFORE as i16;
        statement.events = pg_sys::TRIGGER_TYPE_TRUNCATE as i16;
        let function = pg_sys::LookupFuncName(statement.funcname, 0, null_mut(), false);
        let always = pg_sys::TRIGGER_FIRES_ALWAYS as _;
        let trigger = pg_sys::CreateTriggerFiringOn(
            statement.as_ptr(),
            null_mut(),
            table.into(),
            none,
            none,
            none,
            function,
            none,
            null_mut(),
            true,
            false,
            always,
        );
        // Beside the normal dependency that CreateTrigger has recorded, an automatic one decides.
        let function = ObjectAddress { classId: pg_sys::ProcedureRelationId, objectId: function, objectSubId: 0 };
        pg_sys::recordDependencyOn(&trigger, &function, pg_sys::DependencyType::DEPENDENCY_AUTO);
        pg_sys::CommandCounterIncrement();
    }
}
