//! The public items of `models`.

use std::{path::Path, process::Command};

use super::*;

/// One line for each public item, with its signature.
fn items(rustdoc_json: &Path) -> Result<BTreeSet<String>> {
    let api = public_api::Builder::from_rustdoc_json(rustdoc_json).omit_blanket_impls(true).build()?;
    Ok(api.items().map(ToString::to_string).collect())
}

/// The fields and variants of each public type that a user can construct or match exhaustively.
fn members(rustdoc_json: &Path) -> Result<BTreeSet<(String, Vec<String>)>> {
    let json: Value = serde_json::from_slice(&std::fs::read(rustdoc_json)?)?;
    let index = json["index"].as_object().context("no index")?;
    let mut types = BTreeSet::new();
    for (id, item) in index {
        let inner = &item["inner"];
        let lists = [
            &inner["enum"]["variants"],
            &inner["struct"]["kind"]["plain"]["fields"],
            &inner["variant"]["kind"]["struct"]["fields"],
        ];
        let is_open = item["attrs"].to_string().contains("non_exhaustive");
        let has_private_fields = inner["struct"]["kind"]["plain"]["has_stripped_fields"] == true;
        if let Some(list) = lists.into_iter().find_map(Value::as_array).filter(|_| !is_open && !has_private_fields) {
            // The path is that of the private module, which may change. The item's public path is among `items`.
            let path = json["paths"][id]["path"].as_array().context("no path")?;
            let name = path.last().context("an empty path")?.to_string();
            types.insert((name, list.iter().map(|member| index[&member.to_string()]["name"].to_string()).collect()));
        }
    }
    Ok(types)
}

#[test]
fn every_public_item_is_kept_and_no_struct_or_enum_has_grown() -> Result<()> {
    let released = brupop_integ::released()?.join("models.json");
    let current = tempfile::NamedTempFile::new()?;
    let repository = brupop_integ::repository();
    let status =
        Command::new(repository.join("scripts/describe-models")).args([repository, current.path()]).status()?;
    assert!(status.success());

    assert_kept("items", &items(&released)?, &items(current.path())?);
    let describe = |path| -> Result<BTreeSet<String>> {
        Ok(members(path)?
            .into_iter()
            .map(|(name, members)| format!("{name} with only {}", members.join(", ")))
            .collect())
    };
    assert_kept("types", &describe(&released)?, &describe(current.path())?);
    Ok(())
}
