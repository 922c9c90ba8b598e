//! The rules for imports, in this crate and in the extension: a module imports only from those
//! before it, and no files import each other in a circle. Unit tests are exempt.

mod imports;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::path::Path;

use imports::Imports;

/// Each crate's sources, and its modules in order. `lib` is the crate's root file.
const CRATES: [(&str, &[&str]); 2] = [
    ("core/src", &["error", "sql", "model", "plan", "apply", "follow", "checks", "copy", "wire", "lib"]),
    ("src", &["pg", "catalog", "state", "checks", "apply", "follow", "copy", "plugin", "api", "lib"]),
];

#[test]
fn no_files_import_each_other() {
    assert_no_crate_has("import circles", |imports, _| circles(imports));
}

#[test]
fn a_module_imports_only_from_those_before_it() {
    assert_no_crate_has("imports against the order", against_order);
}

fn assert_no_crate_has(what: &str, find: impl Fn(&Imports, &[&str]) -> Vec<String>) {
    let mut found = Vec::new();
    for (directory, order) in CRATES {
        let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(directory);
        let imports = imports::of_crate(&|file| fs::read_to_string(sources.join(file)).ok());
        found.extend(find(&imports, order).iter().map(|fault| format!("{directory}: {fault}")));
    }
    assert!(found.is_empty(), "{} {what}:\n{}", found.len(), found.join("\n"));
}

/// The shortest circle through each import that is on one, as `a.rs (what it uses) -> b.rs (...) -> a.rs`.
fn circles(imports: &Imports) -> Vec<String> {
    let mut circles = BTreeSet::new();
    for (file, used) in imports {
        for mut circle in used.keys().filter_map(|next| shortest_chain(imports, next, file)) {
            let first = (0..circle.len()).min_by_key(|&at| circle[at]).expect("two files or more");
            circle.rotate_left(first);
            circle.push(circle[0]);
            circles.insert((circle.len(), circle));
        }
    }
    let describe = |circle: &[&str]| {
        let steps = circle.windows(2).map(|step| format!("{} ({}) -> ", step[0], imports[step[0]][step[1]]));
        steps.collect::<String>() + circle[0]
    };
    circles.iter().map(|(_, circle)| describe(circle)).collect()
}

fn shortest_chain<'a>(imports: &'a Imports, from: &'a str, to: &str) -> Option<Vec<&'a str>> {
    let (mut chains, mut seen) = (VecDeque::from([vec![from]]), BTreeSet::from([from]));
    while let Some(chain) = chains.pop_front() {
        let last = chain[chain.len() - 1];
        if last == to {
            return Some(chain);
        }
        let unseen = imports[last].keys().filter(|next| seen.insert(next));
        chains.extend(unseen.map(|next| [&chain[..], &[next]].concat()));
    }
    None
}

fn against_order(imports: &Imports, order: &[&str]) -> Vec<String> {
    let rank = |file: &str| {
        let module = file.split(['/', '.']).next();
        let rank = order.iter().position(|name| Some(*name) == module);
        rank.unwrap_or_else(|| panic!("{file} is in none of the modules {order:?}"))
    };
    let mut faults = Vec::new();
    for (file, used) in imports {
        let own_rank = rank(file);
        let later = used.iter().filter(|(other, _)| rank(other) > own_rank);
        faults.extend(later.map(|(other, path)| format!("{file} ({path}) -> {other}")));
    }
    faults
}

fn imports_of(files: &[(&str, &str)]) -> Imports {
    let files = BTreeMap::from_iter(files.iter().copied());
    imports::of_crate(&|file| files.get(file).map(ToString::to_string))
}

/// The files that `user.rs` uses if it holds `code`.
fn files_used_by(code: &str) -> Vec<String> {
    let mut imports = imports_of(&[
        ("lib.rs", "#[macro_use] mod macros; mod shop; mod user;"),
        ("macros.rs", "macro_rules! shout { () => {} }"),
        ("shop/mod.rs", "mod cart; mod price; pub use cart::Cart as Basket; pub use self::price::*; pub fn open() {}"),
        ("shop/cart.rs", "pub struct Cart;"),
        ("shop/price.rs", "pub fn total() {} pub mod tax { pub const RATE: u8 = 1; }"),
        ("user.rs", code),
    ]);
    imports.remove("user.rs").expect("a declared module").into_keys().collect()
}

#[test]
fn a_path_leads_to_the_file_that_defines_its_item() {
    for (code, file) in [
        ("use crate::shop::Basket;", "shop/cart.rs"),
        ("use super::{shop::{total as sum}};", "shop/price.rs"),
        ("use crate::shop::{self}; fn f() { shop::Basket::new(); }", "shop/cart.rs"),
        ("use crate::shop::*; fn f(_: Vec<Basket>) {}", "shop/cart.rs"),
        ("fn f() { use crate::shop; shop::open() }", "shop/mod.rs"),
        ("mod inner { const N: u8 = super::super::shop::tax::RATE; }", "shop/price.rs"),
        ("fn f() { println!(\"{}\", (1, crate::shop::total())) }", "shop/price.rs"),
        ("fn f() { shout!() }", "macros.rs"),
        ("fn f() { vec![shout!()] }", "macros.rs"),
        ("#[cfg(not(test))] use crate::shop::Basket;", "shop/cart.rs"),
        ("#[cfg(any(test, unix))] use crate::shop::Basket;", "shop/cart.rs"),
    ] {
        assert_eq!(files_used_by(code), [file], "{code}");
    }
}

#[test]
fn tests_other_crates_and_comments_use_no_file() {
    for code in [
        "#[cfg(test)] mod tests { use crate::shop::Basket; }",
        "#[cfg(any(test, feature = \"pg_test\"))] mod tests;",
        "use other::shop::Basket; fn f() { other::shout!(shout != 1) }",
        "/// See [`crate::shop::Basket`].\npub(crate) fn f() {}",
    ] {
        assert_eq!(files_used_by(code), [""; 0], "{code}");
    }
}

#[test]
fn each_circle_is_reported_once_and_a_plain_mod_rs_is_on_none() {
    let imports = imports_of(&[
        ("lib.rs", "mod ring; mod top;"),
        ("ring/mod.rs", "mod a; mod b; mod c; pub use {a::a, b::B, c::C};"),
        ("ring/a.rs", "pub fn a(_: super::B) {}"),
        ("ring/b.rs", "pub struct B(super::C);"),
        ("ring/c.rs", "pub struct C; fn f() { super::a() }"),
        ("top/mod.rs", "mod part; pub use part::Part; struct Shared(crate::ring::B);"),
        ("top/part.rs", "pub struct Part(super::Shared);"),
    ]);
    let expected = [
        "top/mod.rs (part::Part) -> top/part.rs (super::Shared) -> top/mod.rs",
        "ring/a.rs (super::B) -> ring/b.rs (super::C) -> ring/c.rs (super::a) -> ring/a.rs",
    ];
    assert_eq!(circles(&imports), expected);
    assert_eq!(against_order(&imports, &["ring", "top", "lib"]), [""; 0]);
    assert_eq!(against_order(&imports, &["top", "ring", "lib"]), ["top/mod.rs (crate::ring::B) -> ring/b.rs"]);
}

#[test]
#[should_panic(expected = "extra.rs is in none of the modules")]
fn a_new_module_must_be_given_its_place() {
    against_order(&imports_of(&[("lib.rs", "mod extra;"), ("extra.rs", "")]), &["lib"]);
}
