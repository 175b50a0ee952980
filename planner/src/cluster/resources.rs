//! Amounts of CPU, memory and other resources. A pod's spec or a Node's status goes in, and what the scheduler would count
//! for it comes out.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{PodSpec, ResourceRequirements},
    apimachinery::pkg::api::resource::Quantity,
};

/// The one resource that is counted in thousandths.
pub(crate) const CPU: &str = "cpu";
/// Every pod takes one of these.
pub(crate) const PODS: &str = "pods";
/// The resources that every Node has, in the order of [`Standard`].
pub(crate) const STANDARD: [&str; 4] = [CPU, "memory", PODS, "ephemeral-storage"];

/// An amount of each resource in [`STANDARD`].
pub(crate) type Standard = [u64; STANDARD.len()];
type Amounts<'a> = BTreeMap<&'a str, u64>;

/// What a pod requests.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Requests {
    pub standard: Standard,
    /// Extended resources and huge pages.
    pub others: Box<[(String, u64)]>,
}

impl Requests {
    /// Adds up a pod as kube-scheduler does. An init container runs beside only the sidecars that come before it.
    pub fn of(spec: &PodSpec) -> Self {
        let mut running = Amounts::new();
        let mut peak = Amounts::new();
        for container in spec.init_containers.iter().flatten() {
            let mut during = running.clone();
            add(&mut during, requested(container.resources.as_ref()));
            raise(&mut peak, &during);
            if container.restart_policy.as_deref() == Some("Always") {
                running = during;
            }
        }
        for container in &spec.containers {
            add(&mut running, requested(container.resources.as_ref()));
        }
        raise(&mut peak, &running);
        // What the pod requests as a whole replaces the sum of its containers.
        peak.extend(requested(spec.resources.as_ref()));
        add(&mut peak, amounts(spec.overhead.as_ref()));
        peak.insert(PODS, 1);

        let standard = STANDARD.map(|name| peak.remove(name).unwrap_or(0));
        let others = peak.into_iter().filter(|(_, amount)| *amount > 0);
        Self { standard, others: others.map(|(name, amount)| (name.to_owned(), amount)).collect() }
    }

    /// Each resource that is requested, with its amount.
    pub fn iter(&self) -> impl Iterator<Item = (&str, u64)> {
        let standard = STANDARD.into_iter().zip(self.standard).filter(|(_, amount)| *amount > 0);
        standard.chain(self.others.iter().map(|(name, amount)| (name.as_str(), *amount)))
    }

    pub fn get(&self, resource: &str) -> u64 {
        self.iter().find(|(name, _)| *name == resource).map_or(0, |(_, amount)| amount)
    }
}

/// What a Node offers. An amount that it does not give counts as unlimited, since doubt must not hold a node back.
pub(super) fn allocatable(quantities: Option<&BTreeMap<String, Quantity>>) -> Standard {
    let given: Amounts = amounts(quantities).collect();
    STANDARD.map(|name| given.get(name).copied().unwrap_or(u64::MAX))
}

fn requested(requirements: Option<&ResourceRequirements>) -> impl Iterator<Item = (&str, u64)> {
    amounts(requirements.and_then(|requirements| requirements.requests.as_ref()))
}

/// The amounts that can be read. The scheduler rounds each up to its unit.
fn amounts(quantities: Option<&BTreeMap<String, Quantity>>) -> impl Iterator<Item = (&str, u64)> {
    quantities.into_iter().flatten().filter_map(|(name, Quantity(text))| {
        let amount = match text.strip_suffix('m') {
            Some(millis) if name == CPU => millis.parse().ok()?,
            Some(millis) => millis.parse::<u64>().ok()?.div_ceil(1000),
            None if name == CPU => whole_quantity(text)?.saturating_mul(1000),
            None => whole_quantity(text)?,
        };
        Some((name.as_str(), amount))
    })
}

fn add<'a>(sums: &mut Amounts<'a>, more: impl Iterator<Item = (&'a str, u64)>) {
    for (name, amount) in more {
        let sum = sums.entry(name).or_default();
        *sum = sum.saturating_add(amount);
    }
}

fn raise<'a>(peaks: &mut Amounts<'a>, amounts: &Amounts<'a>) {
    for (name, &amount) in amounts {
        let peak = peaks.entry(name).or_default();
        *peak = amount.max(*peak);
    }
}

/// Reads a whole quantity in the forms in which the API server stores one, such as `4`, `1k`, `16Gi` or `12e3`.
pub(crate) fn whole_quantity(text: &str) -> Option<u64> {
    let digits_end = text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len());
    let (digits, suffix) = text.split_at(digits_end);
    let number: u64 = digits.parse().ok()?;
    Some(number.saturating_mul(multiplier(suffix)?))
}

fn multiplier(suffix: &str) -> Option<u64> {
    const DECIMAL: [&str; 7] = ["", "k", "M", "G", "T", "P", "E"];
    const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    if let Some(power) = DECIMAL.iter().position(|known| *known == suffix) {
        return Some(1000_u64.pow(power as u32));
    }
    if let Some(power) = BINARY.iter().position(|known| *known == suffix) {
        return Some(1024_u64.pow(power as u32));
    }
    let exponent = suffix.strip_prefix(['e', 'E'])?.parse().ok()?;
    10_u64.checked_pow(exponent)
}
