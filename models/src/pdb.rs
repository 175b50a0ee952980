//! Which pods a PodDisruptionBudget (PDB) covers.
//!
//! A PDB and a pod's namespace and labels go in, and whether the PDB covers the pod comes out.

use k8s_openapi::api::policy::v1::PodDisruptionBudget;

use crate::selector::{Labels, Selector};

/// The pods that one PodDisruptionBudget covers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PdbScope {
    namespace: String,
    /// A PDB with no selector covers no pod. One with an empty selector covers its whole namespace.
    selector: Option<Selector>,
}

impl PdbScope {
    /// The scope of `pdb`. An invalid expression in its selector is ignored, so that no covered pod is missed.
    pub fn of(pdb: &PodDisruptionBudget) -> Self {
        let selector = pdb.spec.as_ref().and_then(|spec| spec.selector.as_ref());
        Self { namespace: pdb.metadata.namespace.clone().unwrap_or_default(), selector: selector.map(Selector::widest) }
    }

    /// Whether the PDB covers a pod with this namespace and these labels.
    pub fn covers(&self, namespace: &str, labels: &Labels) -> bool {
        self.namespace == namespace && self.selector.as_ref().is_some_and(|selector| selector.matches(labels))
    }

    /// A key and value that every covered pod has, if there is one.
    pub fn required_label(&self) -> Option<(&str, &str)> {
        self.selector.as_ref()?.required_label()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde_json::{Value, json};

    use super::*;

    fn covers(selector: Value, namespace: &str, app: &str) -> bool {
        let pdb = json!({"metadata": {"namespace": "shop"}, "spec": {"selector": selector}});
        let labels = BTreeMap::from([("app".to_owned(), app.to_owned())]);
        PdbScope::of(&serde_json::from_value(pdb).unwrap()).covers(namespace, &Labels::from(&labels))
    }

    #[test]
    fn a_pdb_covers_the_matching_pods_of_its_own_namespace() {
        let web = json!({"matchLabels": {"app": "web"}});
        assert!(covers(web.clone(), "shop", "web"));
        assert!(!covers(web.clone(), "shop", "db"));
        assert!(!covers(web, "blog", "web"));
    }

    #[test]
    fn an_empty_selector_covers_every_pod_and_a_missing_one_none() {
        assert!(covers(json!({}), "shop", "web"));
        assert!(!covers(Value::Null, "shop", "web"));
    }
}
