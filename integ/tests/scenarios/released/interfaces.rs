//! CRD fields, flags, variables and Helm values. These need no cluster.

use std::{path::Path, process::Command};

use brupop_integ::{program, released_program};

use super::*;
use crate::charts::render_chart;

/// What a schema accepts, and what it demands, as one line for each fact.
#[derive(Default)]
struct Schema {
    accepts: BTreeSet<String>,
    demands: BTreeSet<String>,
}

impl Schema {
    fn read(&mut self, path: &str, schema: &Value) {
        let is_int_or_string = schema["x-kubernetes-int-or-string"] == true;
        let types = if is_int_or_string { vec!["integer", "string"] } else { Vec::from_iter(schema["type"].as_str()) };
        self.accepts.insert(path.into());
        self.accepts.extend(types.into_iter().map(|kind| format!("{path} as {kind}")));
        for value in schema["enum"].as_array().into_iter().flatten() {
            self.accepts.insert(format!("{path} = {value}"));
        }
        for field in schema["required"].as_array().into_iter().flatten() {
            self.demands.insert(format!("{path} requires {field}"));
        }
        for rule in ["pattern", "maxLength", "maxItems", "minimum", "maximum", "x-kubernetes-validations"] {
            self.demands.extend(schema.get(rule).map(|value| format!("{path} has {rule} {value}")));
        }
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            self.read(&format!("{path}.{name}"), field);
        }
        for inner in ["items", "additionalProperties"].into_iter().filter_map(|key| schema.get(key)) {
            self.read(&format!("{path}.*"), inner);
        }
    }

    fn of_crds(chart: &str) -> Result<Self> {
        let mut schema = Self::default();
        for crd in render_chart(chart, &json!({}))? {
            for version in crd["spec"]["versions"].as_array().into_iter().flatten().filter(|own| own["served"] == true)
            {
                let path = format!("{} {}", crd["spec"]["names"]["kind"], version["name"]);
                schema.read(&path, &version["schema"]["openAPIV3Schema"]);
            }
        }
        Ok(schema)
    }
}

#[test]
fn the_crds_accept_every_released_field_and_demand_nothing_more_of_it() -> Result<()> {
    let released = Schema::of_crds(&released_chart(CRD_CHART)?)?;
    let current = Schema::of_crds(CRD_CHART)?;
    assert_kept("CRD fields", &released.accepts, &current.accepts);
    let is_on_released_field =
        |demand: &&String| released.accepts.contains(&Vec::from_iter(demand.split(' ').take(2)).join(" "));
    let added = Vec::from_iter(current.demands.difference(&released.demands).filter(is_on_released_field));
    assert!(added.is_empty(), "{added:#?}");
    Ok(())
}

/// The subcommands, flags and variables in a program's help, each after the words that lead to it.
fn options(program: &Path, words: &[&str]) -> Result<BTreeSet<String>> {
    let help = String::from_utf8(Command::new(program).env_clear().args(words).arg("--help").output()?.stdout)?;
    let mut found = BTreeSet::new();
    let mut add = |option: &str| found.insert(format!("{} {option}", words.join(" ")));
    for line in help.lines().map(str::trim).filter(|line| line.starts_with('-')) {
        let flags = line.split([' ', ',']).filter(|word| !word.is_empty()).take_while(|word| word.starts_with('-'));
        for flag in flags {
            add(flag);
        }
    }
    for after in help.split("[env: ").skip(1) {
        add(after.split(['=', ']']).next().unwrap_or_default());
    }
    let commands = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    for command in commands.filter_map(|line| line.split_whitespace().next()).filter(|command| *command != "help") {
        found.extend(options(program, &[words, &[command]].concat())?);
    }
    Ok(found)
}

#[test]
fn every_program_takes_its_released_commands_flags_and_variables() -> Result<()> {
    for name in ["brupop-agent", "brupop-apiserver", "brupop-controller", "kubectl-brs"] {
        let what = format!("options of {name}");
        assert_kept(&what, &options(&released_program(name)?, &[])?, &options(&program(name)?, &[])?);
    }
    Ok(())
}

#[test]
fn the_charts_know_every_released_value_and_render_the_released_defaults() -> Result<()> {
    for name in [CRD_CHART, OPERATOR_CHART] {
        let released = Path::new(&released_chart(name)?).to_owned();
        let current = brupop_integ::repository().join("deploy/charts").join(name);
        let values = |chart: &Path| -> Result<Value> {
            Ok(serde_saphyr::from_slice(&std::fs::read(chart.join("values.yaml"))?)?)
        };
        let paths =
            |values: &Value| BTreeSet::from_iter(::models::stored::paths(values).into_iter().map(|(path, _)| path));
        assert_kept("values", &paths(&values(&released)?), &paths(&values(&current)?));
        render_chart(name, &values(&released)?)?;
    }
    Ok(())
}
