//! The public API of the crate `models` is that of the last release. Both are read from rustdoc's JSON.

use std::{collections::BTreeSet, path::Path, process::Command};

use super::baseline::assert_kept;
use crate::prelude::{Context, Result, Value};

/// One line for each public item, with its signature.
fn public_items(rustdoc_json: &Path) -> Result<BTreeSet<String>> {
    let api = public_api::Builder::from_rustdoc_json(rustdoc_json).omit_blanket_impls(true).build()?;
    Ok(api.items().map(ToString::to_string).collect())
}

/// One line for each public type that a user can construct or match exhaustively, with its fields or variants.
fn exhaustive_types(rustdoc_json: &Path) -> Result<BTreeSet<String>> {
    let json: Value = serde_json::from_slice(&std::fs::read(rustdoc_json)?)?;
    let index = json["index"].as_object().context("no index")?;
    let mut types = BTreeSet::new();
    for (id, item) in index {
        let inner = &item["inner"];
        let member_lists = [
            &inner["enum"]["variants"],
            &inner["struct"]["kind"]["plain"]["fields"],
            &inner["variant"]["kind"]["struct"]["fields"],
        ];
        let Some(member_ids) = member_lists.into_iter().find_map(Value::as_array) else {
            continue;
        };
        let is_non_exhaustive = item["attrs"].to_string().contains("non_exhaustive");
        let has_private_fields = inner["struct"]["kind"]["plain"]["has_stripped_fields"] == true;
        if is_non_exhaustive || has_private_fields {
            continue;
        }

        // Only the type's name is compared, because this path goes through private modules, which may change.
        // `public_items` covers the public path.
        let path = json["paths"][id]["path"].as_array().context("no path")?;
        let name = path.last().context("an empty path")?;
        let members: Vec<String> =
            member_ids.iter().map(|member| index[&member.to_string()]["name"].to_string()).collect();
        types.insert(format!("{name} with only {}", members.join(", ")));
    }
    Ok(types)
}

#[test]
fn every_public_item_is_kept_and_no_struct_or_enum_has_grown() -> Result<()> {
    let released = brupop_integ::released()?.join("models.json");
    let current = tempfile::NamedTempFile::new()?;
    let checkout = brupop_integ::checkout_root();
    let script = checkout.join("scripts/describe-models");
    let status = Command::new(script).args([checkout, current.path()]).status()?;
    assert!(status.success());

    assert_kept("items", &public_items(&released)?, &public_items(current.path())?);
    assert_kept("types", &exhaustive_types(&released)?, &exhaustive_types(current.path())?);
    Ok(())
}
