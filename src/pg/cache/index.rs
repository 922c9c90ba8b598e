//! The catalog indexes that are searched, each tied to the type of its catalog's rows.

use std::marker::PhantomData;

use partrep_core::model::Oid;
use pgrx::pg_sys::{SysCacheIdentifier as Cache, *};

use crate::pg::sys::server;

pub(super) struct Index<Form> {
    pub catalog: Oid,
    pub oid: Oid,
    /// The columns that lead the index. All are OIDs.
    pub columns: &'static [u32],
    /// The system cache that has exactly these keys, if there is one.
    pub cache: Option<Cache::Type>,
    form: PhantomData<Form>,
}

macro_rules! indexes {
    ($($name:ident: $form:ty = $catalog:expr, $oid:expr, $columns:expr, $cache:expr;)*) => {$(
        pub(super) const $name: Index<$form> =
            Index { catalog: $catalog, oid: $oid, columns: &$columns, cache: $cache, form: PhantomData };
    )*};
}

// Rows are cast to the form, so all parts of an entry must come from one catalog's header.
indexes! {
    CLASS: FormData_pg_class = RelationRelationId.to_u32(), ClassOidIndexId, [Anum_pg_class_oid], Some(Cache::RELOID);
    SCHEMA: FormData_pg_namespace = NamespaceRelationId.to_u32(), NamespaceOidIndexId,
        [Anum_pg_namespace_oid], Some(Cache::NAMESPACEOID);
    TYPE: FormData_pg_type = TypeRelationId.to_u32(), TypeOidIndexId, [Anum_pg_type_oid], Some(Cache::TYPEOID);
    COLUMNS: FormData_pg_attribute = AttributeRelationId.to_u32(), AttributeRelidNumIndexId,
        [Anum_pg_attribute_attrelid], None;
    DEFAULTS: FormData_pg_attrdef = AttrDefaultRelationId.to_u32(), AttrDefaultIndexId, [Anum_pg_attrdef_adrelid], None;
    INDEXES: FormData_pg_index = IndexRelationId.to_u32(), IndexIndrelidIndexId, [Anum_pg_index_indrelid], None;
    PARENTS: server::FormData_pg_inherits = server::InheritsRelationId, server::InheritsRelidSeqnoIndexId,
        [server::Anum_pg_inherits_inhrelid], None;
    CHILDREN: server::FormData_pg_inherits = server::InheritsRelationId, server::InheritsParentIndexId,
        [server::Anum_pg_inherits_inhparent], None;
    PARTITION_KEY: server::FormData_pg_partitioned_table = server::PartitionedRelationId,
        server::PartitionedRelidIndexId, [server::Anum_pg_partitioned_table_partrelid], Some(Cache::PARTRELID);
    PUBLICATION: FormData_pg_publication = PublicationRelationId.to_u32(), PublicationObjectIndexId,
        [Anum_pg_publication_oid], Some(Cache::PUBLICATIONOID);
    MEMBERS: server::FormData_pg_publication_rel = server::PublicationRelRelationId,
        server::PublicationRelPrpubidIndexId, [server::Anum_pg_publication_rel_prpubid], None;
    MEMBER: server::FormData_pg_publication_rel = server::PublicationRelRelationId,
        server::PublicationRelPrrelidPrpubidIndexId,
        [server::Anum_pg_publication_rel_prrelid, server::Anum_pg_publication_rel_prpubid],
        Some(Cache::PUBLICATIONRELMAP);
    MEMBER_SCHEMA: server::FormData_pg_publication_namespace = server::PublicationNamespaceRelationId,
        server::PublicationNamespacePnnspidPnpubidIndexId,
        [server::Anum_pg_publication_namespace_pnnspid, server::Anum_pg_publication_namespace_pnpubid],
        Some(Cache::PUBLICATIONNAMESPACEMAP);
}
