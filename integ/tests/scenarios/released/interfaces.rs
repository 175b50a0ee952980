//! Every released CRD field, flag, environment variable and Helm value is still accepted. These tests need no cluster.

use std::{collections::BTreeSet, path::Path, process::Command};

use brupop_integ::{program, released_program};

use super::baseline::{assert_kept, released_chart};
use crate::{
    charts::helm::render_chart,
    prelude::{CRD_CHART, OPERATOR_CHART, Result, Value, items, json},
};

/// What the schemas of CRDs accept and demand, as one line for each fact.
///
/// A line begins with two words that name the field: the kind, and the version followed by the field's path.
#[derive(Default)]
struct Schema {
    accepts: BTreeSet<String>,
    demands: BTreeSet<String>,
}

impl Schema {
    /// The facts of every served version of the CRDs in a chart.
    fn of_crds(chart: &str) -> Result<Self> {
        let mut schema = Self::default();
        for crd in render_chart(chart, &json!({}))? {
            for version in items(&crd["spec"]["versions"]) {
                if version["served"] == true {
                    let path = format!("{} {}", crd["spec"]["names"]["kind"], version["name"]);
                    schema.add_field(&path, &version["schema"]["openAPIV3Schema"]);
                }
            }
        }
        Ok(schema)
    }

    /// Adds the facts of the field at `path`, and of every field within it.
    fn add_field(&mut self, path: &str, schema: &Value) {
        self.accepts.insert(path.into());
        if schema["x-kubernetes-int-or-string"] == true {
            self.accepts.insert(format!("{path} as integer"));
            self.accepts.insert(format!("{path} as string"));
        } else if let Some(type_name) = schema["type"].as_str() {
            self.accepts.insert(format!("{path} as {type_name}"));
        }
        for value in items(&schema["enum"]) {
            self.accepts.insert(format!("{path} = {value}"));
        }

        for field in items(&schema["required"]) {
            self.demands.insert(format!("{path} requires {field}"));
        }
        for rule in ["pattern", "maxLength", "maxItems", "minimum", "maximum", "x-kubernetes-validations"] {
            if let Some(value) = schema.get(rule) {
                self.demands.insert(format!("{path} has {rule} {value}"));
            }
        }

        if let Some(properties) = schema["properties"].as_object() {
            for (name, field) in properties {
                self.add_field(&format!("{path}.{name}"), field);
            }
        }
        for key in ["items", "additionalProperties"] {
            if let Some(element) = schema.get(key) {
                self.add_field(&format!("{path}.*"), element);
            }
        }
    }
}

/// The field that a line of a [`Schema`] is about.
fn field_of(fact: &str) -> String {
    let words: Vec<&str> = fact.split(' ').take(2).collect();
    words.join(" ")
}

#[test]
fn the_crds_accept_every_released_field_and_demand_nothing_more_of_it() -> Result<()> {
    let released = Schema::of_crds(&released_chart(CRD_CHART)?)?;
    let current = Schema::of_crds(CRD_CHART)?;
    assert_kept("CRD fields", &released.accepts, &current.accepts);

    let new_demands = current.demands.difference(&released.demands);
    let on_released_fields: Vec<&String> =
        new_demands.filter(|demand| released.accepts.contains(&field_of(demand))).collect();
    assert!(on_released_fields.is_empty(), "{on_released_fields:#?}");
    Ok(())
}

/// The flags and environment variables in the help of `subcommand` and of all below it, each after its subcommand.
fn options(program: &Path, subcommand: &[&str]) -> Result<BTreeSet<String>> {
    let output = Command::new(program).env_clear().args(subcommand).arg("--help").output()?;
    let help = String::from_utf8(output.stdout)?;
    let prefix = subcommand.join(" ");
    let mut found = BTreeSet::new();

    // The line of an option begins with its flags, as in `-o, --output <FORMAT>`.
    for line in help.lines().map(str::trim).filter(|line| line.starts_with('-')) {
        let words = line.split([' ', ',']).filter(|word| !word.is_empty());
        for flag in words.take_while(|word| word.starts_with('-')) {
            found.insert(format!("{prefix} {flag}"));
        }
    }

    // A variable is shown as `[env: NAME=]`.
    for rest in help.split("[env: ").skip(1) {
        let variable = rest.split(['=', ']']).next().unwrap_or_default();
        found.insert(format!("{prefix} {variable}"));
    }

    let after_heading = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    for line in after_heading.take_while(|line| !line.is_empty()) {
        if let Some(command) = line.split_whitespace().next()
            && command != "help"
        {
            let mut nested = subcommand.to_vec();
            nested.push(command);
            found.extend(options(program, &nested)?);
        }
    }
    Ok(found)
}

#[test]
fn every_program_takes_its_released_commands_flags_and_variables() -> Result<()> {
    for name in ["brupop-agent", "brupop-apiserver", "brupop-controller", "kubectl-brs"] {
        let released = options(&released_program(name)?, &[])?;
        let current = options(&program(name)?, &[])?;
        assert_kept(&format!("options of {name}"), &released, &current);
    }
    Ok(())
}

fn default_values(chart: &Path) -> Result<Value> {
    let yaml = std::fs::read(chart.join("values.yaml"))?;
    Ok(serde_saphyr::from_slice(&yaml)?)
}

fn value_paths(values: &Value) -> BTreeSet<String> {
    ::models::stored::paths(values).into_iter().map(|(path, _)| path).collect()
}

#[test]
fn the_charts_know_every_released_value_and_render_the_released_defaults() -> Result<()> {
    for name in [CRD_CHART, OPERATOR_CHART] {
        let released = default_values(Path::new(&released_chart(name)?))?;
        let current = default_values(&brupop_integ::checkout_root().join("deploy/charts").join(name))?;
        assert_kept("values", &value_paths(&released), &value_paths(&current));
        render_chart(name, &released)?;
    }
    Ok(())
}
