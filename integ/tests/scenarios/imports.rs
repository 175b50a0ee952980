//! Checks which source files import which. The workspace's sources go in, and any import circle comes out, or any import
//! of a later planner stage by an earlier one.
//!
//! An import is a `use` or a path in the code, followed through re-exports to the file that defines the item. Code under
//! `#[cfg(test)]` is left out.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use anyhow::{Context, Result};
use brupop_integ::checkout_root;
use syn::{
    Attribute, Item, UseTree,
    visit::{self, Visit},
};

const CRATE_ROOTS: [&str; 11] = [
    "models/src/lib.rs",
    "planner/src/lib.rs",
    "service/src/lib.rs",
    "agent/src/lib.rs",
    "apiserver/src/lib.rs",
    "controller/src/lib.rs",
    "cli/src/lib.rs",
    "deploy/src/main.rs",
    "simulation/src/lib.rs",
    "integ/src/lib.rs",
    "integ/tests/scenarios/main.rs",
];

/// The planner's top-level modules. Each may import only those before it.
const PLANNER_ORDER: [&str; 18] = [
    "timed",
    "cluster",
    "plan",
    "impact",
    "ledger_draft",
    "snapshot",
    "availability",
    "analysis",
    "rollout",
    "eligibility",
    "lifecycle",
    "scheduler",
    "render",
    "pipeline",
    "incremental",
    "forecast",
    "lateness",
    "audit",
];

/// The segments of a Rust path. The path of a module starts below `crate`.
type Segments = Vec<String>;
/// For each module, the modules whose items it uses.
type Imports = BTreeMap<Segments, BTreeSet<Segments>>;

/// What one file declares and mentions.
#[derive(Default)]
struct SourceFile {
    child_modules: Vec<String>,
    /// The path behind each name that a `use` brings in.
    used_names: BTreeMap<String, Segments>,
    mentioned_paths: Vec<Segments>,
}

impl SourceFile {
    fn add_use(&mut self, mut path: Segments, tree: &UseTree) {
        let (item, alias) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_use(path, &step.tree);
            }
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.add_use(path.clone(), tree);
                }
                return;
            }
            UseTree::Glob(_) => return self.mentioned_paths.push(path),
            UseTree::Name(name) => (&name.ident, None),
            UseTree::Rename(rename) => (&rename.ident, Some(rename.rename.to_string())),
        };
        if item != "self" {
            path.push(item.to_string());
        }
        let name = alias.or(path.last().cloned()).unwrap_or_default();
        self.used_names.insert(name, path.clone());
        self.mentioned_paths.push(path);
    }
}

impl Visit<'_> for SourceFile {
    fn visit_item(&mut self, item: &Item) {
        match item {
            Item::Mod(module) if is_for_tests(&module.attrs) => {}
            Item::Mod(module) if module.content.is_none() => self.child_modules.push(module.ident.to_string()),
            Item::Use(import) if is_for_tests(&import.attrs) => {}
            Item::Use(import) => self.add_use(Segments::new(), &import.tree),
            _ => visit::visit_item(self, item),
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.mentioned_paths.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| {
        attribute.path().is_ident("cfg") && attribute.parse_args::<syn::Ident>().is_ok_and(|word| word == "test")
    })
}

/// Reads the file of `module`, and those of the modules below it.
fn read(file: &Path, module: Segments, files: &mut BTreeMap<Segments, SourceFile>) -> Result<()> {
    let text = fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    let mut source = SourceFile::default();
    source.visit_file(&syn::parse_file(&text)?);

    let owns_its_folder = module.is_empty() || file.ends_with("mod.rs");
    let folder = if owns_its_folder { file.with_file_name("") } else { file.with_extension("") };
    for child in &source.child_modules {
        let plain = folder.join(format!("{child}.rs"));
        let child_file = if plain.exists() { plain } else { folder.join(child).join("mod.rs") };
        read(&child_file, [module.clone(), vec![child.clone()]].concat(), files)?;
    }
    files.insert(module, source);
    Ok(())
}

/// The module that defines what `path` names in `module`. For an item of another crate, that is the last module which
/// re-exports it.
fn resolve(files: &BTreeMap<Segments, SourceFile>, module: &[String], path: &[String]) -> Segments {
    let Some((first, rest)) = path.split_first() else { return module.to_vec() };
    let source = &files[module];
    match first.as_str() {
        "crate" => resolve(files, &[], rest),
        "self" => resolve(files, module, rest),
        "super" => resolve(files, &module[..module.len().saturating_sub(1)], rest),
        _ if source.child_modules.contains(first) => resolve(files, &[module, &path[..1]].concat(), rest),
        _ => match source.used_names.get(first) {
            Some(used) if used[0] != *first => resolve(files, module, &[used, rest].concat()),
            _ => module.to_vec(),
        },
    }
}

fn imports_of(root: &Path) -> Result<Imports> {
    let mut files = BTreeMap::new();
    read(root, Segments::new(), &mut files)?;
    let mut imports = Imports::new();
    for (module, source) in &files {
        let targets = source.mentioned_paths.iter().map(|path| resolve(&files, module, path));
        imports.insert(module.clone(), targets.filter(|target| target != module).collect());
    }
    Ok(imports)
}

/// The modules that import themselves, through others.
fn modules_in_circles(imports: &Imports) -> Vec<String> {
    let mut found = Vec::new();
    for (module, direct) in imports {
        let mut reached = BTreeSet::new();
        let mut to_visit = Vec::from_iter(direct);
        while let Some(next) = to_visit.pop() {
            if reached.insert(next) {
                to_visit.extend(&imports[next]);
            }
        }
        if reached.contains(module) {
            found.push(format!("crate::{}", module.join("::")));
        }
    }
    found
}

#[test]
fn no_crate_has_an_import_circle() -> Result<()> {
    for root in CRATE_ROOTS {
        let circles = modules_in_circles(&imports_of(&checkout_root().join(root))?);
        assert!(circles.is_empty(), "these modules of {root} import each other in a circle: {circles:?}");
    }
    Ok(())
}

#[test]
fn each_stage_of_the_planner_imports_only_earlier_ones() -> Result<()> {
    let position = |module: &Segments| {
        let position = PLANNER_ORDER.iter().position(|known| module.first().is_some_and(|top| top == known));
        position.with_context(|| format!("{module:?} has no place in PLANNER_ORDER"))
    };
    for (module, targets) in imports_of(&checkout_root().join("planner/src/lib.rs"))? {
        for target in targets.iter().filter(|_| !module.is_empty()) {
            assert!(position(target)? <= position(&module)?, "{module:?} imports {target:?}, which comes later");
        }
    }
    Ok(())
}

#[test]
fn a_circle_through_a_re_export_and_a_path_in_the_code_is_found() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let sources = [
        ("lib.rs", "mod a; mod b; mod c; pub use b::B;"),
        ("a.rs", "use crate::B; pub fn f() {}"),
        ("b.rs", "pub struct B; fn g() { super::a::f() }"),
        ("c.rs", "use crate::{a, B};"),
    ];
    for (name, text) in sources {
        fs::write(folder.path().join(name), text)?;
    }
    assert_eq!(modules_in_circles(&imports_of(&folder.path().join("lib.rs"))?), ["crate::a", "crate::b"]);
    Ok(())
}
