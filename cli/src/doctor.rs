//! `doctor`: what is wrong with the installation or the cluster, and how to mend it.

use anyhow::Result;
use k8s_openapi::{
    api::{
        apps::v1::{DaemonSet, Deployment},
        authorization::v1::SubjectAccessReview,
        core::v1::{ConfigMap, Node, PodTemplateSpec},
        policy::v1::PodDisruptionBudget,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::{CustomResourceExt, ResourceExt, api::ListParams};
use models::{
    names,
    policy::UpdatePolicy,
    shadow::{BottlerocketShadow, Reason, v1},
    time::{self, Span},
    version,
};
use serde_json::{Value, json};
use service::{
    client::{self, list, post_params, with_timeout},
    settings::boolean,
};

use crate::{
    cluster::Cluster,
    output::{Page, Tone, reference},
};

const REINSTALL: &str = "Install or upgrade the chart bottlerocket-update-operator.";

struct Finding {
    problem: String,
    fix: String,
    objects: Vec<Value>,
}

fn finding(problem: impl Into<String>, fix: impl Into<String>) -> Finding {
    Finding { problem: problem.into(), fix: fix.into(), objects: Vec::new() }
}

/// One finding for all the nodes that share a problem.
fn about(nodes: Vec<String>, problem: &str, fix: &str) -> Option<Finding> {
    let more = if nodes.len() > 3 { format!(" and {} more", nodes.len() - 3) } else { String::new() };
    let problem = format!("{problem}: {}{more}", nodes[..nodes.len().min(3)].join(", "));
    (!nodes.is_empty()).then(|| Finding {
        objects: nodes.iter().map(|node| reference::<Node>(node)).collect(),
        ..finding(problem, fix)
    })
}

pub(crate) async fn page(cluster: &Cluster) -> Result<Page> {
    let checks = [
        ("CRDs", crds(cluster).await),
        ("programs", programs(cluster).await),
        ("conversion", conversion(cluster).await),
        ("certificates", certificates(cluster).await),
        ("RBAC", rights(cluster).await),
        ("nodes", nodes(cluster).await),
        ("budgets", budgets(cluster).await),
        ("settings", settings(cluster).await),
    ];
    let (mut page, mut facts) = (Page::default(), Vec::new());
    for (check, findings) in checks {
        let findings = findings.unwrap_or_else(|error| {
            vec![finding(
                format!("it cannot be checked: {}", service::describe(error.as_ref())),
                "Mend the findings above, or use an account with more rights.",
            )]
        });
        if findings.is_empty() {
            page.line(Tone::Plain, format!("ok: {check}"));
        }
        for Finding { problem, fix, objects } in findings {
            page.line(Tone::Alarm, format!("problem: {check}: {problem}"));
            page.line(Tone::Plain, format!("  fix: {fix}"));
            facts.push(json!({"check": check, "problem": problem, "fix": fix, "objects": objects}));
        }
    }
    // A note asks for nothing, so one that cannot be checked is left out.
    let notes = Vec::from_iter(unused_hooks(cluster).await.unwrap_or_default());
    for note in &notes {
        page.line(Tone::Plain, format!("note: {note}"));
    }
    (page.code, page.facts) = (u8::from(!facts.is_empty()), json!({"findings": facts, "notes": notes}));
    Ok(page)
}

async fn crds(cluster: &Cluster) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for (name, ours) in [(BottlerocketShadow::crd_name(), "admission"), (UpdatePolicy::crd_name(), "rollout")] {
        let problem = match with_timeout(cluster.all::<CustomResourceDefinition>().get_opt(name)).await? {
            None => "is missing",
            Some(crd) if !json!(crd.spec).to_string().contains(&format!("\"{ours}\":")) => {
                "is an older one, and drops this operator's fields"
            }
            Some(_) => continue,
        };
        findings.push(finding(format!("{name} {problem}"), "Install or upgrade the chart bottlerocket-shadow."));
    }
    Ok(findings)
}

async fn programs(cluster: &Cluster) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for name in ["brupop-controller-deployment", names::APISERVER] {
        let look = format!("`kubectl -n {} describe deployment {name}` and its pods' logs say why.", cluster.namespace);
        findings.extend(match with_timeout(cluster.own::<Deployment>().get_opt(name)).await? {
            None => Some(finding(format!("the Deployment {name} is missing"), REINSTALL)),
            Some(found) => found
                .status
                .and_then(|status| status.ready_replicas)
                .is_none_or(|ready| ready == 0)
                .then(|| finding(format!("{name} has no Ready pod"), look)),
        });
    }
    Ok(findings)
}

async fn conversion(cluster: &Cluster) -> Result<Vec<Finding>> {
    let failure = client::list_first(&cluster.own::<v1::BottlerocketShadow>(), 1).await.err();
    let fix = "Give both charts the same namespace and port. If the control plane cannot reach pods, set apiserver.hostNetwork.";
    Ok(Vec::from_iter(
        failure.map(|error| finding(format!("shadows cannot be read as v1: {}", service::describe(&error)), fix)),
    ))
}

async fn certificates(cluster: &Cluster) -> Result<Vec<Finding>> {
    let trust = with_timeout(cluster.own::<ConfigMap>().get_opt(names::TRUST)).await?;
    let bundle = trust.and_then(|trust| trust.data?.remove(names::TRUST_KEY)).unwrap_or_default();
    let crd = with_timeout(cluster.all::<CustomResourceDefinition>().get(BottlerocketShadow::crd_name())).await?;
    let in_crd =
        crd.spec.conversion.and_then(|conversion| conversion.webhook?.client_config?.ca_bundle).unwrap_or_default();
    let fix = "The apiserver keeps this current; its log says why it does not.";
    Ok(Vec::from_iter(match service::expiries(bundle.as_bytes()).into_iter().max() {
        None => Some(finding(format!("the ConfigMap {} holds no authority", names::TRUST), fix)),
        Some(last) if last < service::now() + Span::minutes(7 * 24 * 60) => {
            Some(finding(format!("the newest authority expires at {}", time::show(last)), fix))
        }
        Some(last) => (!service::expiries(&in_crd.0).contains(&last))
            .then(|| finding("the CRD's caBundle lacks the newest authority", fix)),
    }))
}

async fn rights(cluster: &Cluster) -> Result<Vec<Finding>> {
    let (own, mut findings) = (cluster.namespace.as_str(), Vec::new());
    for (account, verb, group, resource, namespace) in [
        ("agent", "watch", "", "nodes", ""),
        ("agent", "watch", names::GROUP, "bottlerocketshadows", own),
        ("apiserver", "create", "authentication.k8s.io", "tokenreviews", ""),
        ("apiserver", "patch", "", "nodes", ""),
        ("apiserver", "create", "", "pods/eviction", ""),
        ("apiserver", "patch", names::GROUP, "bottlerocketshadows/status", own),
        ("controller", "patch", "", "nodes", ""),
        ("controller", "watch", "", "pods", ""),
        ("controller", "watch", "apps", "daemonsets", ""),
        ("controller", "watch", "storage.k8s.io", "csinodes", ""),
        ("controller", "watch", names::GROUP, "updatepolicies", ""),
        ("controller", "patch", names::GROUP, "bottlerocketshadows", own),
    ] {
        let (kind, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let attributes =
            json!({"verb": verb, "group": group, "resource": kind, "subresource": subresource, "namespace": namespace});
        let spec = json!({"user": format!("system:serviceaccount:{own}:brupop-{account}-service-account"), "resourceAttributes": attributes});
        let review: SubjectAccessReview = serde_json::from_value(json!({"spec": spec}))?;
        if !with_timeout(cluster.all().create(&post_params(), &review))
            .await?
            .status
            .is_some_and(|status| status.allowed)
        {
            findings.push(finding(format!("the {account} may not {verb} {resource}"), REINSTALL));
        }
    }
    Ok(findings)
}

async fn nodes(cluster: &Cluster) -> Result<Vec<Finding>> {
    let (fleet, nodes) = (cluster.fleet().await?, list(cluster.all::<Node>(), ListParams::default()).await?);
    let (ledger, statuses) = (fleet.ledger()?.ledger, std::collections::BTreeMap::from_iter(fleet.nodes()));
    let (mut agentless, mut unlabelled, mut stale) = (Vec::new(), Vec::new(), Vec::new());
    for node in &nodes {
        let (name, status) = (node.name_any(), statuses.get(node.name_any().as_str()).copied());
        let running =
            node.status.as_ref().and_then(|status| version::of_os_image(&status.node_info.as_ref()?.os_image));
        if !names::is_managed(node.labels()) {
            unlabelled.extend(running.and(Some(name)));
            continue;
        }
        if status.is_some_and(|status| status.reason == Some(Reason::NoAgent)) {
            agentless.push(name.clone());
        }
        let created = node.metadata.creation_timestamp.as_ref().map(time::from_kubernetes).unwrap_or_default();
        let Some(launched) = status.and_then(|status| status.history.first()?.from.clone()).or(running) else {
            continue;
        };
        let policy = status.and_then(|status| status.policy.as_deref()).unwrap_or_default();
        let mut newer = ledger
            .releases
            .keys()
            .filter(|version| **version > launched)
            .filter_map(|version| ledger.rollout(version, policy)?.finished);
        if newer.any(|finished| finished < created) || ledger.halt(&launched).is_some_and(|halt| halt.since < created) {
            stale.push(name);
        }
    }
    let label = format!("Label them {}={}, best in their user data.", names::INTERFACE_LABEL, names::INTERFACE_VERSION);
    let findings = [
        about(
            agentless,
            "labelled nodes have no agent",
            "See whether its pod runs there. For tainted nodes, set placement.agent.tolerations.",
        ),
        about(unlabelled, "Bottlerocket nodes are not labelled for updates", &label),
        about(
            stale,
            "new nodes launch on an old or halted version",
            "Change the image in their launch template or node class.",
        ),
    ];
    Ok(findings.into_iter().flatten().collect())
}

async fn budgets(cluster: &Cluster) -> Result<Vec<Finding>> {
    let never = |budget: &PodDisruptionBudget| {
        let pods = budget.status.as_ref().map_or(0, |status| status.expected_pods);
        // Kubernetes rounds a percentage up.
        let count = |amount: &IntOrString| match amount {
            IntOrString::Int(count) => i64::from(*count),
            IntOrString::String(share) => {
                (share.trim_end_matches('%').parse::<i32>().map_or(0, i64::from) * i64::from(pods) + 99) / 100
            }
        };
        let spec = budget.spec.clone().unwrap_or_default();
        pods > 0
            && (spec.max_unavailable.is_some_and(|most| count(&most) == 0)
                || spec.min_available.is_some_and(|least| count(&least) >= pods.into()))
    };
    let budgets = list(cluster.all::<PodDisruptionBudget>(), ListParams::default()).await?;
    let findings = budgets.into_iter().filter(never).map(|budget| {
        let (namespace, mut object) =
            (budget.namespace().unwrap_or_default(), reference::<PodDisruptionBudget>(&budget.name_any()));
        let problem = format!("{namespace}/{} can never allow an eviction", budget.name_any());
        object["namespace"] = json!(namespace);
        Finding {
            objects: vec![object],
            ..finding(problem, "Add a replica or loosen it, unless an operator moves its pods when it sees a cordon.")
        }
    });
    Ok(findings.collect())
}

async fn settings(cluster: &Cluster) -> Result<Vec<Finding>> {
    const WAIT: &str = "EXCLUDE_FROM_LB_WAIT_TIME_IN_SEC";
    let mut findings = Vec::new();
    if let Some(mistake) = cluster.fleet().await?.settings.mistake {
        findings.push(finding(format!("the controller starts no update: {mistake}"), "Correct the chart's value."));
    }
    let agents = client::get(&cluster.own::<DaemonSet>(), "brupop-agent").await?;
    let on_agents = agents.and_then(|agents| variable(agents.spec?.template, WAIT));
    if let Some(wait) = on_agents.filter(|wait| !["", "0"].contains(&wait.trim()))
        && controller_variable(cluster, WAIT).await?.as_ref() != Some(&wait)
    {
        let fix =
            "Set the chart's exclude_from_lb_wait_time_in_sec, or a policy's drain.loadBalancerWait, in its place.";
        findings.push(finding(format!("{WAIT} is set on the agents, where it has no effect"), fix));
    }
    Ok(findings)
}

async fn unused_hooks(cluster: &Cluster) -> Result<Option<String>> {
    let enabled = controller_variable(cluster, "HOOKS_ENABLED").await?.is_some_and(|text| boolean(&text) == Ok(true));
    let fleet = cluster.fleet().await?;
    let sections = fleet.policies.values().filter_map(|read| read.policy.spec.hooks.as_ref());
    let used =
        sections.flat_map(|hooks| [&hooks.before_drain, &hooks.after_reboot]).flatten().any(|names| !names.is_empty());
    let note = "no policy uses a hook, but hooks.enabled lets the controller run any Job in its namespace; you can turn it off";
    Ok((enabled && !used).then(|| note.into()))
}

async fn controller_variable(cluster: &Cluster, name: &str) -> Result<Option<String>> {
    let controller = client::get(&cluster.own::<Deployment>(), "brupop-controller-deployment").await?;
    Ok(controller.and_then(|controller| variable(controller.spec?.template, name)))
}

fn variable(template: PodTemplateSpec, name: &str) -> Option<String> {
    let mut variables = template.spec?.containers.into_iter().flat_map(|container| container.env.unwrap_or_default());
    variables.rfind(|variable| variable.name == name)?.value
}
