//! Binds what pgrx leaves out, from the headers of the server that is being built for, so that no
//! C declaration is written by hand.

use std::env;
use std::error::Error;
use std::path::Path;
use std::process::Command;

const SERVER_HEADERS: &[&str] = &[
    "postgres.h",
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
    "parser/parse_utilcmd.h",
    "postmaster/interrupt.h",
    "replication/logicallauncher.h",
    "replication/logical.h",
    "replication/worker_internal.h",
    "tcop/tcopprot.h",
    "utils/inval.h",
    "utils/memutils.h",
    "utils/partcache.h",
];

/// The types that these mention come from pgrx, unless they are listed too.
const SERVER_ITEMS: &[&str] = &[
    "AddSubscriptionRelState",
    "Anum_pg_(inherits|partitioned_table|publication_namespace|publication_rel)_.*",
    "FormData_pg_(inherits|partitioned_table|publication_namespace|publication_rel|subscription)",
    "(Inherits|Partitioned|PublicationRel|PublicationNamespace).*(Index|Relation)Id",
    "get_partition_ancestors",
    "CacheInvalidateRelcacheByRelid",
    "MySubscription",
    "PartitionKeyData",
    "RelationGetPartitionKey",
    "RemoveSubscriptionRel",
    "Subscription",
    "SubscriptionRelationId",
    "SignalHandlerForConfigReload",
    "die",
    "get_partition_parent",
    "logicalrep_worker_stop",
    "ApplyLauncher(ForgetWorkerStartTime|WakeupAtCommit)",
    "transformPartitionBound",
    // The output plugin calls these for every row, several under one guard.
    "(double|float)_to_shortest_decimal_bufn|DOUBLE_SHORTEST_DECIMAL_LEN",
    "MemoryContextReset",
    "OutputPlugin(PrepareWrite|Write)",
    "appendBinaryStringInfo",
];

type Outcome<T> = Result<T, Box<dyn Error>>;

fn main() -> Outcome<()> {
    println!("cargo::rerun-if-env-changed=PGRX_PG_CONFIG_PATH");
    println!("cargo::rerun-if-changed=build.rs");
    let out = env::var("OUT_DIR")?;

    bindings(SERVER_HEADERS, SERVER_ITEMS)?
        .allowlist_recursively(false)
        .override_abi(bindgen::Abi::CUnwind, ".*")
        .generate()?
        .write_to_file(Path::new(&out).join("server.rs"))?;
    bindings(&["libpq-fe.h"], &["PQ.*", "PG_DIAG_.*"])?.generate()?.write_to_file(Path::new(&out).join("libpq.rs"))?;

    let libdir = pg_config("--libdir")?;
    println!("cargo::rustc-link-search=native={libdir}");
    println!("cargo::rustc-link-arg-cdylib=-Wl,-rpath,{libdir}");
    println!("cargo::rustc-link-lib=pq");
    Ok(())
}

fn bindings(headers: &[&str], items: &[&str]) -> Outcome<bindgen::Builder> {
    let includes: String = headers.iter().map(|header| format!("#include \"{header}\"\n")).collect();
    Ok(bindgen::builder()
        .header_contents("wanted.h", &includes)
        .clang_arg(format!("-I{}", pg_config("--includedir-server")?))
        .clang_arg(format!("-I{}", pg_config("--includedir")?))
        .allowlist_item(items.join("|"))
        .default_enum_style(bindgen::EnumVariation::ModuleConsts)
        .generate_comments(false))
}

fn pg_config(option: &str) -> Outcome<String> {
    let output = Command::new(env::var("PGRX_PG_CONFIG_PATH")?).arg(option).output()?;
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}
