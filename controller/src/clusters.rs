//! Reads a policy in another cluster, for `version.afterClusters`. A Secret with a kubeconfig goes in, and the versions that
//! the policy has finished with come out.

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use models::{policy::ClusterSpec, promotion::RemotePolicy};
use service::{client, describe, policy::StoredPolicy};
use tokio::time::timeout;

use crate::{
    monitoring::{TIMEOUT, read_secret},
    steady_errors::SteadyErrors,
};

pub(crate) async fn read(
    secrets: &Api<Secret>,
    errors: &SteadyErrors<ClusterSpec>,
    cluster: &ClusterSpec,
) -> RemotePolicy {
    let result = match timeout(TIMEOUT, read_policy(secrets, cluster)).await {
        Ok(result) => result.map_err(|error| describe(error.as_ref())),
        Err(_) => Err("it did not answer in time".into()),
    };
    errors.steady(cluster, result).unwrap_or_else(|error| RemotePolicy::unreadable(&error))
}

async fn read_policy(secrets: &Api<Secret>, cluster: &ClusterSpec) -> Result<RemotePolicy> {
    let secret = read_secret(secrets, &cluster.secret_name).await?;
    let only_value = secret.values().next().filter(|_| secret.len() == 1);
    let Some(text) = secret.get("kubeconfig").or(only_value) else {
        bail!("Secret {} must have the key kubeconfig, or only one key", cluster.secret_name)
    };
    let kubeconfig = parse(&String::from_utf8_lossy(&text.0))?;
    let config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    let policies = Api::<StoredPolicy>::all(client::with_config(config)?);

    let stored = client::get(&policies, &cluster.policy).await?;
    let stored = stored.with_context(|| format!("it has no policy {}", cluster.policy))?;
    let status = stored.read().policy.status.with_context(|| format!("its policy {} has no status", cluster.policy))?;
    Ok(RemotePolicy::from_conditions(&status.conditions))
}

/// Refuses a kubeconfig that runs a program or names a file. It could send the controller's own token to its server.
fn parse(text: &str) -> Result<Kubeconfig> {
    // The parser's error may quote a credential, and would end up in every waiting node's status.
    let Ok(kubeconfig) = Kubeconfig::from_yaml(text) else { bail!("its Secret does not hold a kubeconfig") };
    for user in kubeconfig.auth_infos.iter().filter_map(|user| user.auth_info.as_ref()) {
        let runs_a_program = user.exec.is_some() || user.auth_provider.is_some();
        ensure!(!runs_a_program, "its kubeconfig runs a program; give it the token of a ServiceAccount instead");
        let names_a_file = user.token_file.is_some() || user.client_certificate.is_some() || user.client_key.is_some();
        ensure!(!names_a_file, "its kubeconfig names a file; put the credentials in the kubeconfig itself");
    }
    for cluster in kubeconfig.clusters.iter().filter_map(|cluster| cluster.cluster.as_ref()) {
        ensure!(cluster.certificate_authority.is_none(), "its kubeconfig names a file; use certificate-authority-data");
    }
    Ok(kubeconfig)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kubeconfig_that_was_saved_on_windows_is_read() {
        let kubeconfig = parse("\u{feff}users:\r\n- name: a\r\n  user: {token: s3cret}\r\n").unwrap();
        assert_eq!(kubeconfig.auth_infos[0].name, "a");
    }

    #[test]
    fn a_kubeconfig_that_reaches_outside_itself_is_refused_and_none_is_quoted() {
        let with_user = |user: &str| {
            parse(&format!("users: [{{name: a, user: {user}}}]")).map(drop).map_err(|error| error.to_string())
        };
        assert_eq!(with_user("{token: s3cret}"), Ok(()));
        assert!(with_user("{tokenFile: /var/run/token}").unwrap_err().contains("names a file"));
        assert!(with_user("{client-key: /etc/key}").unwrap_err().contains("names a file"));
        assert!(with_user("{exec: {command: aws}}").unwrap_err().contains("runs a program"));
        assert_eq!(with_user("s3cret").unwrap_err(), "its Secret does not hold a kubeconfig");
    }
}
