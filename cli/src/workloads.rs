//! The rest of what the planner reads. A cluster goes in, and its PodDisruptionBudgets (PDBs), pods, volumes, Deployments and
//! hooks are added to a [`ClusterState`]. That takes long in a large cluster, so only a command that needs them calls this.

use anyhow::Result;
use k8s_openapi::api::{
    apps::v1 as apps,
    batch::v1::CronJob,
    core::v1::{PersistentVolume, Pod},
    policy::v1::PodDisruptionBudget,
};
use kube::{ResourceExt, api::ListParams};
use planner::{ClusterState, cluster::Deployment};
use service::client::{has_code, list, list_each};

use crate::cluster::Cluster;

pub(crate) async fn read(cluster: &Cluster, state: &mut ClusterState) -> Result<()> {
    for pdb in list(cluster.all::<PodDisruptionBudget>(), ListParams::default()).await? {
        let key = (pdb.namespace().unwrap_or_default(), pdb.name_any());
        state.pdbs.insert(key, planner::cluster::Pdb::from(&pdb));
    }

    let unfinished = ListParams::default().fields("status.phase!=Succeeded,status.phase!=Failed");
    list_each(cluster.all::<Pod>(), unfinished, |pod| {
        state.pods.apply(&pod, &cluster.namespace);
    })
    .await?;

    // Users of the last release may lack this right. Without the volumes, pods only seem to fit on more nodes.
    let volumes = list_each(cluster.all::<PersistentVolume>(), ListParams::default(), |volume| {
        state.volumes.apply(&volume);
    });
    if let Err(error) = volumes.await
        && !has_code(&error, 403)
    {
        return Err(error.into());
    }

    if state.policies.values().any(|policy| policy.extensions.availability.surge.is_some()) {
        list_each(cluster.all::<apps::Deployment>(), ListParams::default(), |deployment| {
            let key = Deployment::key(&deployment.namespace().unwrap_or_default(), &deployment.name_any());
            state.deployments.insert(key, Deployment::from(&deployment));
        })
        .await?;
    }

    state.hook_templates.clear();
    for cron_job in list(cluster.namespaced::<CronJob>(), ListParams::default()).await? {
        let is_suspended = cron_job.spec.as_ref().is_some_and(|spec| spec.suspend == Some(true));
        if is_suspended {
            state.hook_templates.insert(cron_job.name_any());
        }
    }
    Ok(())
}
