//! Binds what pgrx leaves out, from the headers of the server that is being built for, so that no
//! C declaration is written by hand.

use std::env;
use std::error::Error;
use std::path::PathBuf;
use std::process::Command;

use pgrx_pg_config::Pgrx;

const SERVER_HEADERS: &[&str] = &[
    "postgres.h",
    "access/genam.h",
    "catalog/partition.h",
    "catalog/pg_inherits.h",
    "catalog/pg_publication.h",
    "catalog/pg_publication_namespace.h",
    "catalog/pg_publication_rel.h",
    "catalog/pg_partitioned_table.h",
    "catalog/pg_subscription.h",
    "catalog/pg_subscription_rel.h",
    "common/shortest_dec.h",
    "lib/stringinfo.h",
    "parser/analyze.h",
    "parser/parse_utilcmd.h",
    "postmaster/interrupt.h",
    "replication/logicallauncher.h",
    "replication/logical.h",
    "replication/logicalrelation.h",
    "replication/worker_internal.h",
    "tcop/tcopprot.h",
    "utils/builtins.h",
    "utils/inval.h",
    "utils/lsyscache.h",
    "utils/memutils.h",
    "utils/partcache.h",
    "utils/pgstat_internal.h",
];

/// `libpq.h` includes `libpq-be.h`, which needs the headers of Kerberos. We need none of its structures.
const SENDING_HEADER: &str = "
#include <postgres.h>
#include <libpq/pqcomm.h>
#define LIBPQ_BE_H
typedef struct Port Port;
typedef struct ClientSocket ClientSocket;
#include <libpq/libpq.h>";

/// The types that these mention come from pgrx, unless they are listed too.
const SERVER_ITEMS: &[&str] = &[
    "AddSubscriptionRelState",
    "Anum_pg_(inherits|partitioned_table|publication_namespace|publication_rel)_.*",
    "FormData_pg_(inherits|partitioned_table|publication_namespace|publication_rel|subscription)",
    "(Inherits|Partitioned|PublicationRel|PublicationNamespace).*(Index|Relation)Id",
    "LogicalRep(RelId|Relation|RelMapEntry|Worker|WorkerType)",
    "MyLogicalRepWorker",
    "MySubscription",
    "PartitionKeyData",
    "RelationGetPartitionKey",
    "RemoveSubscriptionRel",
    "Subscription",
    "SubscriptionRelationId",
    "SignalHandlerForConfigReload",
    "die",
    "GetSubscriptionRelState",
    "get_default_partition_oid",
    "logicalrep_(relmap_update|rel_open|rel_close)",
    "logicalrep_worker_stop",
    "ApplyLauncher(ForgetWorkerStartTime|WakeupAtCommit)",
    "parse_analyze_fixedparams",
    "transformPartitionBound",
    // The output plugin calls these for every row, several under one guard.
    "(double|float)_to_shortest_decimal_bufn|DOUBLE_SHORTEST_DECIMAL_LEN",
    "MemoryContextReset",
    "OutputPlugin(PrepareWrite|Write)",
    "appendBinaryStringInfo",
    // And fast apply these.
    "(Input|Receive)FunctionCall|getType(Binary)?InputInfo|fmgr_info_cxt|palloc|cstring_to_text_with_len|ExecStore(Virtual|Heap)Tuple",
    "IsTransactionState|GetFlushRecPtr|get_partition_ancestors|index_(rescan|getnext_slot)",
    "SwitchToUntrustedUser|RestoreUserContext|UserContext",
    "PqCommMethods|PQcommMethods",
    "pgstat_get_xact_stack_level|PgStat_SubXactStatus",
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    // The server is found as pgrx finds it: by PGRX_PG_CONFIG_PATH, or else from `cargo pgrx init`.
    println!("cargo::rerun-if-env-changed=PGRX_PG_CONFIG_PATH");
    if let Some(file) = Pgrx::config_toml().ok().filter(|file| file.exists()) {
        println!("cargo::rerun-if-changed={}", file.display());
    }
    let major = (15..=18).find(|major| env::var_os(format!("CARGO_FEATURE_PG{major}")).is_some());
    let server = Pgrx::from_config()?.get(&format!("pg{}", major.ok_or("enable one of the features pg15 to pg18")?))?;
    let client_headers = Command::new(server.path().ok_or("no pg_config")?).arg("--includedir").output()?.stdout;
    let includes = [server.includedir_server()?, String::from_utf8(client_headers)?.trim().into()];
    let bindings = |headers: &[&str], items: &[&str]| {
        bindgen::builder()
            .header_contents("wanted.h", &String::from_iter(headers.iter().map(|name| format!("#include <{name}>\n"))))
            .clang_args(includes.iter().map(|directory| format!("-I{}", directory.display())))
            .allowlist_item(items.join("|"))
            .default_enum_style(bindgen::EnumVariation::ModuleConsts)
            .generate_comments(false)
    };

    let out = PathBuf::from(env::var("OUT_DIR")?);
    let since_16 = (major > Some(15)).then_some("utils/usercontext.h");
    bindings(&[SERVER_HEADERS, since_16.as_slice()].concat(), SERVER_ITEMS)
        .header_contents("sending.h", SENDING_HEADER)
        .allowlist_recursively(false)
        .override_abi(bindgen::Abi::CUnwind, ".*")
        .generate()?
        .write_to_file(out.join("server.rs"))?;
    bindings(&["libpq-fe.h"], &["PQ.*", "PG_DIAG_.*"]).generate()?.write_to_file(out.join("libpq.rs"))?;

    let libdir = server.lib_dir()?;
    println!("cargo::rustc-link-search=native={}", libdir.display());
    println!("cargo::rustc-link-arg-cdylib=-Wl,-rpath,{}", libdir.display());
    println!("cargo::rustc-link-lib=pq");
    Ok(())
}
