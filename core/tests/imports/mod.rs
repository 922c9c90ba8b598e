//! Finds which source files of a crate use items from which others.
//!
//! A path is followed through imports and re-exports to the file that defines its item. Naming a
//! module is not yet a use of it. Method calls are not seen, because resolving them needs types.

use std::collections::{BTreeMap, BTreeSet};

use proc_macro2::{Spacing, TokenStream, TokenTree};
use syn::punctuated::Punctuated;
use syn::visit::{self, Visit};
use syn::{Attribute, Expr, ExprLit, Item, Lit, Meta, Token, UseTree};

/// For each file, the other files that it uses, each with one of the paths that leads there.
pub type Imports = BTreeMap<String, BTreeMap<String, String>>;

type Segments = Vec<String>;

/// Reads the crate from `lib.rs` down, leaving out test code. `read` takes a path below `src`.
pub fn of_crate(read: &dyn Fn(&str) -> Option<String>) -> Imports {
    let mut parser = Parser { read, modules: Modules::default(), current: Vec::new() };
    parser.parse_file(&["lib.rs".into()]);
    let modules = parser.modules;

    let mut imports = Imports::new();
    for (name, module) in &modules.by_name {
        let used = imports.entry(module.file.clone()).or_default();
        let items = module.paths.iter().flat_map(|path| {
            let targets = modules.resolve(name, path, &[]);
            targets.into_iter().filter_map(move |target| match target {
                Target::ItemIn(file) => Some((file, path.join("::"))),
                Target::Module(_) => None,
            })
        });
        let macros = module.macro_calls.iter();
        let macros = macros.filter_map(|call| Some((modules.macro_files.get(call)?.clone(), format!("{call}!"))));
        used.extend(items.chain(macros).filter(|(file, _)| *file != module.file));
    }
    imports
}

#[derive(Default)]
struct Modules {
    by_name: BTreeMap<Segments, Module>,
    /// The file that defines each `macro_rules!` macro.
    macro_files: BTreeMap<String, String>,
}

#[derive(Default)]
struct Module {
    file: String,
    defined: BTreeSet<String>,
    /// The name that each `use` binds, and its path. A `use` in a function counts for the module.
    imported: Vec<(String, Segments)>,
    globs: Vec<Segments>,
    /// Every path in the module's code, imports included.
    paths: BTreeSet<Segments>,
    macro_calls: BTreeSet<String>,
}

enum Target {
    Module(Segments),
    ItemIn(String),
}

/// The lookups under way, as module and name. `use row::row` would otherwise recurse without end.
type Lookups<'a> = [(&'a [String], &'a str)];

impl Modules {
    /// Gives nothing for a path into another crate, and two targets if a module and a function share a name.
    fn resolve(&self, from: &[String], path: &[String], under_way: &Lookups) -> Vec<Target> {
        let mut targets = self.look_up(from, &path[0], under_way);
        for name in &path[1..] {
            let Some(module) = first_module(&targets) else { break };
            let mut found = self.look_up(module, name, under_way);
            if found.is_empty() {
                // A macro defined the item there, or it is re-exported from another crate.
                found.push(Target::ItemIn(self.by_name[module].file.clone()));
            }
            targets = found;
        }
        targets
    }

    fn look_up(&self, within: &[String], name: &str, under_way: &Lookups) -> Vec<Target> {
        match name {
            "crate" => return vec![Target::Module(Vec::new())],
            "self" => return vec![Target::Module(within.to_vec())],
            "super" => return vec![Target::Module(within[..within.len() - 1].to_vec())],
            _ => {}
        }
        let (module, child) = (&self.by_name[within], [within, &[name.to_owned()]].concat());
        let mut targets = Vec::from_iter(self.by_name.contains_key(&child).then_some(Target::Module(child)));
        targets.extend(module.defined.contains(name).then(|| Target::ItemIn(module.file.clone())));
        if under_way.contains(&(within, name)) {
            return targets;
        }
        let under_way = [under_way, &[(within, name)]].concat();
        for (_, path) in module.imported.iter().filter(|(bound, _)| bound == name) {
            targets.extend(self.resolve(within, path, &under_way));
        }
        if targets.is_empty() {
            for glob in &module.globs {
                if let Some(source) = first_module(&self.resolve(within, glob, &under_way)) {
                    targets.extend(self.look_up(source, name, &under_way));
                }
            }
        }
        targets
    }
}

fn first_module(targets: &[Target]) -> Option<&Segments> {
    targets.iter().find_map(|target| match target {
        Target::Module(module) => Some(module),
        Target::ItemIn(_) => None,
    })
}

struct Parser<'a> {
    read: &'a dyn Fn(&str) -> Option<String>,
    modules: Modules,
    current: Segments,
}

impl Parser<'_> {
    fn module(&mut self) -> &mut Module {
        self.modules.by_name.entry(self.current.clone()).or_default()
    }

    fn parse_file(&mut self, candidates: &[String]) {
        let found = candidates.iter().find_map(|file| Some((file, (self.read)(file)?)));
        let (file, source) = found.unwrap_or_else(|| panic!("none of {candidates:?} can be read"));
        let syntax = syn::parse_file(&source).unwrap_or_else(|error| panic!("could not parse {file}: {error}"));
        self.module().file = file.clone();
        self.visit_file(&syntax);
    }

    fn add_use(&mut self, prefix: &[String], tree: &UseTree) {
        let extended = |ident: &syn::Ident| [prefix, &[ident.to_string()]].concat();
        let (name, path) = match tree {
            UseTree::Path(step) => return self.add_use(&extended(&step.ident), &step.tree),
            UseTree::Group(group) => return group.items.iter().for_each(|tree| self.add_use(prefix, tree)),
            UseTree::Glob(_) => {
                self.module().globs.push(prefix.to_vec());
                self.module().paths.insert(prefix.to_vec());
                return;
            }
            UseTree::Name(last) if last.ident == "self" => (prefix[prefix.len() - 1].clone(), extended(&last.ident)),
            UseTree::Name(last) => (last.ident.to_string(), extended(&last.ident)),
            UseTree::Rename(last) => (last.rename.to_string(), extended(&last.ident)),
        };
        self.module().paths.insert(path.clone());
        self.module().imported.push((name, path));
    }

    /// A macro's arguments need not be Rust syntax, so paths and calls are picked from its tokens.
    fn add_tokens(&mut self, tokens: TokenStream) {
        let (mut path, mut colons) = (Segments::new(), 0);
        for token in tokens {
            match token {
                TokenTree::Punct(mark) if mark.as_char() == ':' => colons += 1,
                TokenTree::Ident(ident) if colons == 2 => {
                    path.push(ident.to_string());
                    colons = 0;
                }
                other => {
                    self.add_path(&path);
                    let previous = std::mem::take(&mut path).pop();
                    colons = 0;
                    match other {
                        TokenTree::Ident(ident) => path.push(ident.to_string()),
                        TokenTree::Group(group) => self.add_tokens(group.stream()),
                        TokenTree::Punct(mark) if mark.as_char() == '!' && mark.spacing() == Spacing::Alone => {
                            self.module().macro_calls.extend(previous);
                        }
                        _ => {}
                    }
                }
            }
        }
        self.add_path(&path);
    }

    fn add_path(&mut self, path: &[String]) {
        if !path.is_empty() {
            self.module().paths.insert(path.to_vec());
        }
    }
}

impl<'ast> Visit<'ast> for Parser<'_> {
    fn visit_item(&mut self, item: &'ast Item) {
        let (attributes, name) = match item {
            Item::Const(item) => (&item.attrs, Some(&item.ident)),
            Item::Enum(item) => (&item.attrs, Some(&item.ident)),
            Item::Fn(item) => (&item.attrs, Some(&item.sig.ident)),
            Item::Static(item) => (&item.attrs, Some(&item.ident)),
            Item::Struct(item) => (&item.attrs, Some(&item.ident)),
            Item::Trait(item) => (&item.attrs, Some(&item.ident)),
            Item::Type(item) => (&item.attrs, Some(&item.ident)),
            Item::Union(item) => (&item.attrs, Some(&item.ident)),
            Item::Impl(item) => (&item.attrs, None),
            Item::Macro(item) => (&item.attrs, None),
            Item::Mod(item) => (&item.attrs, None),
            Item::Use(item) => (&item.attrs, None),
            _ => return visit::visit_item(self, item),
        };
        if !attributes.iter().any(is_for_tests) {
            self.module().defined.extend(name.map(ToString::to_string));
            visit::visit_item(self, item);
        }
    }

    fn visit_item_mod(&mut self, item: &'ast syn::ItemMod) {
        let outer_file = self.module().file.clone();
        self.current.push(item.ident.to_string());
        if item.content.is_some() {
            self.module().file = outer_file;
            visit::visit_item_mod(self, item);
        } else {
            let stem = self.current.join("/");
            self.parse_file(&[format!("{stem}.rs"), format!("{stem}/mod.rs")]);
        }
        self.current.pop();
    }

    fn visit_item_use(&mut self, item: &'ast syn::ItemUse) {
        if item.leading_colon.is_none() {
            self.add_use(&[], &item.tree);
        }
    }

    fn visit_item_macro(&mut self, item: &'ast syn::ItemMacro) {
        if let Some(name) = &item.ident {
            let file = self.module().file.clone();
            self.modules.macro_files.insert(name.to_string(), file);
        }
        visit::visit_item_macro(self, item);
    }

    fn visit_macro(&mut self, call: &'ast syn::Macro) {
        self.module().macro_calls.extend(call.path.get_ident().map(ToString::to_string));
        self.visit_path(&call.path);
        self.add_tokens(call.tokens.clone());
    }

    fn visit_path(&mut self, path: &'ast syn::Path) {
        if path.leading_colon.is_none() {
            self.add_path(&Vec::from_iter(path.segments.iter().map(|segment| segment.ident.to_string())));
        }
        visit::visit_path(self, path);
    }
}

fn is_for_tests(attribute: &Attribute) -> bool {
    attribute.path().is_ident("cfg") && attribute.parse_args().is_ok_and(|condition| holds_only_in_tests(&condition))
}

fn holds_only_in_tests(condition: &Meta) -> bool {
    match condition {
        Meta::Path(path) => path.is_ident("test"),
        Meta::NameValue(feature) => {
            matches!(&feature.value, Expr::Lit(ExprLit { lit: Lit::Str(name), .. }) if name.value() == "pg_test")
        }
        Meta::List(list) => {
            let parts = list.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated).unwrap_or_default();
            list.path.is_ident("any") && parts.iter().all(holds_only_in_tests)
                || list.path.is_ident("all") && parts.iter().any(holds_only_in_tests)
        }
    }
}
