//! Writes the files that a control plane starts from. A folder and kube-apiserver's address go in; keys, an audit
//! policy and the administrator's kubeconfig come out.

use std::{fs, net::Ipv4Addr, path::Path};

use anyhow::Result;
use rcgen::KeyPair;
use serde_json::{Value, json};

use crate::NAMESPACE;

pub(super) fn write_all(folder: &Path, address: Ipv4Addr) -> Result<()> {
    let serving = rcgen::generate_simple_self_signed([address.to_string()])?;
    fs::write(folder.join("serving.crt"), serving.cert.pem())?;
    fs::write(folder.join("serving.key"), serving.signing_key.serialize_pem())?;

    let service_account_key = KeyPair::generate()?;
    fs::write(folder.join("signing.key"), service_account_key.serialize_pem())?;
    fs::write(folder.join("signing.pub"), service_account_key.public_key_pem())?;

    let admin_token: String = std::iter::repeat_with(fastrand::alphanumeric).take(32).collect();
    fs::write(folder.join("tokens.csv"), format!("{admin_token},admin,admin,system:masters\n"))?;
    fs::write(folder.join("kubeconfig"), kubeconfig(folder, address, &admin_token))?;

    fs::write(folder.join("audit.json"), audit_policy().to_string())?;
    fs::create_dir(folder.join("logs"))?;
    Ok(())
}

/// Logs every request of a ServiceAccount, and every request for an UpdatePolicy.
fn audit_policy() -> Value {
    let update_policies = json!({"group": "brupop.bottlerocket.aws", "resources": ["updatepolicies"]});
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [
            {"level": "Metadata", "userGroups": ["system:serviceaccounts"]},
            {"level": "Metadata", "resources": [update_policies]},
        ],
    })
}

pub(super) fn kubeconfig(folder: &Path, address: Ipv4Addr, token: &str) -> String {
    let cluster = json!({
        "server": format!("https://{address}:6443"),
        "certificate-authority": folder.join("serving.crt"),
    });
    let context = json!({"cluster": "sandbox", "user": "sandbox", "namespace": NAMESPACE});
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "sandbox",
        "clusters": [{"name": "sandbox", "cluster": cluster}],
        "users": [{"name": "sandbox", "user": {"token": token}}],
        "contexts": [{"name": "sandbox", "context": context}],
    });
    config.to_string()
}
