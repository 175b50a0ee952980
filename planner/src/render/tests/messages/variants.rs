//! Keeps the snapshot complete. The source of each worded enum goes in, and the variants that no case names come out.
//!
//! The check reads source text, because several of the enums have no `Debug`. So a case must spell out `Enum::Variant`.

use std::collections::BTreeSet;

const CASES: [&str; 3] = [include_str!("activities.rs"), include_str!("blockers.rs"), include_str!("waits.rs")];

/// Each enum that decides a wording, with the file that defines it.
const ENUMS: [(&str, &str); 12] = [
    ("Blocker", include_str!("../../../eligibility/blocker.rs")),
    ("ClusterWait", include_str!("../../../eligibility/blocker.rs")),
    ("Idle", include_str!("../../../eligibility/blocker.rs")),
    ("NoWayBack", include_str!("../../../analysis/rollback.rs")),
    ("Standstill", include_str!("../../../snapshot/fleet.rs")),
    ("Remover", include_str!("../../../cluster/node.rs")),
    ("Gate", include_str!("../../../cluster/gate.rs")),
    ("WaitReason", include_str!("../../../scheduler/assignment.rs")),
    ("DrainObstacle", include_str!("../../../scheduler/pdbs.rs")),
    ("NoSurge", include_str!("../../../availability/surge.rs")),
    ("Activity", include_str!("../../../lifecycle/transition.rs")),
    ("Abort", include_str!("../../../lifecycle/transition.rs")),
];

/// The variants of an enum, as `Enum::Variant`. In formatted source, only a variant begins a line with a capital.
fn variants(name: &str, source: &str) -> Vec<String> {
    let is_heading = |line: &str| line.contains(&format!("enum {name} ")) || line.contains(&format!("enum {name}<"));
    let body = source.lines().skip_while(|line| !is_heading(line)).skip(1).take_while(|line| *line != "}");
    body.filter_map(|line| line.strip_prefix("    ")?.split(|c: char| !c.is_alphanumeric()).next())
        .filter(|word| word.starts_with(char::is_uppercase))
        .map(|variant| format!("{name}::{variant}"))
        .collect()
}

#[test]
fn every_variant_has_a_case() {
    let code = CASES.iter().flat_map(|source| source.lines()).filter(|line| !line.trim_start().starts_with("//"));
    let named: BTreeSet<&str> = code.flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && c != ':')).collect();
    for (name, source) in ENUMS {
        let variants = variants(name, source);
        assert!(!variants.is_empty(), "enum {name} is no longer in the file that ENUMS gives");
        let missing: Vec<_> = variants.iter().filter(|variant| !named.contains(variant.as_str())).collect();
        assert!(missing.is_empty(), "add a case in render/tests/messages for each of {missing:?}");
    }
}
