//! The command `expedite`. Its arguments go in, and a [`Change`] comes out that sets or removes the annotation of each
//! policy.

use anyhow::Result;
use kube::ResourceExt;
use models::{
    names::EXPEDITE_ANNOTATION,
    policy::ExpediteSpec,
    time::{self, Time},
    version::Version,
};
use planner::cluster::Policy;
use serde_json::json;

use super::{
    arguments::ExpediteOptions,
    change::{Change, Scope, choose_policies, crossed_freeze, warn_if_not_offered},
    edit::{Annotation, Edit, Object},
};
use crate::fleet::{Controller, Fleet};

pub(super) fn expedite(fleet: &Fleet, options: ExpediteOptions, now: Time) -> Result<Change> {
    let names = choose_policies(fleet, options.policy)?;
    let mut change = Change::new(Scope::Policies(names.clone()));
    let until = now + options.lasts;
    // clap requires either a version or `--cancel`, so the absence of a version means `--cancel`.
    let value = options.version.as_ref().map(|version| {
        let cross_freezes = Some(options.cross_freezes);
        json!(ExpediteSpec { version: version.to_string(), until: time::show(until), cross_freezes }).to_string()
    });

    for (name, read) in fleet.policies.iter().filter(|(name, _)| names.contains(name)) {
        let mut object = read.policy.clone();
        match &value {
            Some(value) => object.annotations_mut().insert(EXPEDITE_ANNOTATION.into(), value.clone()),
            None => object.annotations_mut().remove(EXPEDITE_ANNOTATION),
        };
        let policy = Policy::new(object, &read.extensions, read.fault.clone());

        let in_force = policy.expedite(now).map(|expedite| &expedite.version);
        if let Some(other) = in_force.filter(|in_force| Some(*in_force) != options.version.as_ref()) {
            change.warn(format!(
                "The spec of policy {name} expedites {other}, and that counts. Edit the spec to end it."
            ));
        }
        if options.cross_freezes {
            change.risks.extend(crossed_freeze(&fleet.settings, &policy, now, until));
        }
        if let Some(version) = &options.version {
            warn_of_other_clusters(&mut change, fleet, &policy, version);
        }
        let outcome = match &options.version {
            Some(version) => {
                format!("{version} is expedited in policy {name} until {}.", policy.clock(now).show(until))
            }
            None if names.len() == 1 => "Expedite cancelled.".into(),
            None => format!("Expedite cancelled in policy {name}."),
        };
        let annotation = Annotation::Expedite(policy.into(), value.clone());
        change.edits.push(Edit { object: Object::Policy(name.clone()), annotation, outcome });
    }

    if let Some(version) = &options.version {
        change.may_downgrade = true;
        if options.cross_freezes && fleet.controller == Controller::Unreadable {
            change.risks.push("this crosses any freeze in the chart's values.".into());
        }
        let advice = "Unless it is a release whose first wave is still to come, \
                      every download will fail and no node will get it.";
        warn_if_not_offered(&mut change, fleet, version, advice);
    }
    Ok(change)
}

/// An expedite skips `version.afterClusters`. This warns of each cluster there that has halted `version`, or may have.
fn warn_of_other_clusters(change: &mut Change, fleet: &Fleet, policy: &Policy, version: &Version) {
    let readings = fleet.ledger().map(|ledger| ledger.extensions.clusters).unwrap_or_default();
    for cluster in &policy.extensions.after_clusters {
        let name = &cluster.name;
        match readings.get(&cluster.key()).filter(|remote| remote.error.is_none()) {
            Some(remote) if remote.halted.contains(version) => {
                change.risks.push(format!("{version} is halted in cluster {name}, and this goes ahead all the same."));
            }
            Some(_) => {}
            None => {
                change.warn(format!("This does not wait for cluster {name}. Check there that {version} is not halted."))
            }
        }
    }
}
