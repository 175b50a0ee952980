//! The Linux agent's DaemonSet. Values go in, and the privileges and mounts of its pod are checked.

use anyhow::Result;
use serde_json::{Value, json};

use super::{
    helm::{refusal, render},
    objects::{Id, container, env_var, find, pod_template, text},
};

const LINUX_AGENT: Id<'static> = ("DaemonSet", "brupop-linux-agent");

fn daemon_set(mut linux: Value) -> Result<Value> {
    linux["enabled"] = json!(true);
    Ok(find(&render(&json!({"linux": linux}))?, LINUX_AGENT)?.clone())
}

fn host_folders(daemon_set: &Value) -> Vec<&str> {
    let volumes = pod_template(daemon_set)["spec"]["volumes"].as_array().into_iter().flatten();
    volumes.filter_map(|volume| volume["hostPath"]["path"].as_str()).collect()
}

#[test]
fn without_linux_nodes_there_is_no_agent_for_them_and_no_new_right() -> Result<()> {
    let without = render(&json!({}))?;
    let with = render(&json!({"linux": {"enabled": "true"}}))?;
    let changed = with.iter().filter(|object| !without.contains(object));
    let mut changed: Vec<_> =
        changed.map(|object| (text(&object["kind"]), text(&object["metadata"]["name"]))).collect();
    changed.sort_unstable();
    let expected = [
        ("ClusterRole", "brupop-controller"),
        LINUX_AGENT,
        ("Deployment", "brupop-controller-deployment"),
        ("Role", "brupop-apiserver"),
    ];
    assert_eq!(changed, expected);
    assert!(find(&without, LINUX_AGENT).is_err());
    Ok(())
}

#[test]
fn the_pod_is_not_privileged_and_only_reads_the_folders_that_it_needs() -> Result<()> {
    let agent = daemon_set(json!({"sentinelFiles": ["/var/run/reboot-required", "/opt/patch/a", "/opt/patch/b"]}))?;
    let (pod, security) = (&pod_template(&agent)["spec"], &container(&agent)["securityContext"]);
    assert!(pod["hostPID"].is_null() && pod["hostNetwork"].is_null() && security["privileged"].is_null());
    assert_eq!(security["capabilities"], json!({"drop": ["ALL"]}));
    assert_eq!(host_folders(&agent), ["/run", "/var/lib", "/usr/lib", "/opt/patch"]);
    assert!(container(&agent)["volumeMounts"].as_array().into_iter().flatten().all(|mount| mount["readOnly"] == true));
    Ok(())
}

#[test]
fn a_command_needs_the_value_that_names_its_privilege() -> Result<()> {
    let mut linux = json!({"enabled": true, "checkCommand": ["needs-restarting", "-r"], "dueExitCode": 1});
    assert!(refusal(&json!({"linux": linux}))?.contains("set linux.allowRootOnHost to true"));

    linux["allowRootOnHost"] = json!(true);
    let agent = daemon_set(linux)?;
    assert_eq!(host_folders(&agent), ["/"]);
    assert_eq!(container(&agent)["securityContext"]["capabilities"]["add"], json!(["SYS_CHROOT"]));
    assert_eq!(env_var(&agent, "CHECK_COMMAND"), Some(r#"["needs-restarting","-r"]"#));
    assert_eq!(env_var(&agent, "DUE_EXIT_CODE"), Some("1"));
    Ok(())
}

#[test]
fn sentinels_that_could_never_be_found_are_refused() -> Result<()> {
    for files in [json!([]), json!(["reboot-required"]), json!("/run/reboot-required")] {
        assert!(refusal(&json!({"linux": {"sentinelFiles": files}}))?.contains("sentinelFiles"));
    }
    Ok(())
}
