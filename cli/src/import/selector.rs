//! Label selectors as kubectl takes them, such as `app=db,tier in (a,b)`. The text goes in, and requirements come out.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelectorRequirement as Requirement;
use models::text::BadValue;

pub(super) fn parse(text: &str) -> Result<Vec<Requirement>, BadValue> {
    let mut is_in_set = false;
    let terms = text.split(|c| {
        is_in_set = (is_in_set || c == '(') && c != ')';
        c == ',' && !is_in_set
    });
    let requirements: Option<Vec<_>> = terms.map(|term| requirement(term.trim())).collect();
    requirements
        .ok_or_else(|| BadValue::new(text, "is not a label selector that a policy can have", "app=db,tier in (a,b)"))
}

fn requirement(term: &str) -> Option<Requirement> {
    let (key, operator, values) =
        if let Some((head, set)) = term.strip_suffix(')').and_then(|rest| rest.split_once('(')) {
            let (key, operator) = match head.split_whitespace().collect::<Vec<_>>()[..] {
                [key, "in"] => (key, "In"),
                [key, "notin"] => (key, "NotIn"),
                _ => return None,
            };
            (key, operator, set.split(',').collect())
        } else if let Some((key, value)) = term.split_once("!=") {
            (key, "NotIn", vec![value])
        } else if let Some((key, value)) = term.split_once("==").or(term.split_once('=')) {
            (key, "In", vec![value])
        } else if let Some(key) = term.strip_prefix('!') {
            (key, "DoesNotExist", Vec::new())
        } else {
            (term, "Exists", Vec::new())
        };

    let key = key.trim();
    let values: Vec<String> = values.into_iter().map(|value| value.trim().into()).collect();
    let is_name = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
    let is_valid = !key.is_empty() && is_name(key) && values.iter().all(|value| is_name(value));
    is_valid.then(|| Requirement {
        key: key.into(),
        operator: operator.into(),
        values: (!values.is_empty()).then_some(values),
    })
}

/// The requirement that matches exactly the labels which `requirement` does not.
pub(super) fn negated(requirement: &Requirement) -> Requirement {
    let operator = match requirement.operator.as_str() {
        "In" => "NotIn",
        "NotIn" => "In",
        "Exists" => "DoesNotExist",
        _ => "Exists",
    };
    Requirement { operator: operator.into(), ..requirement.clone() }
}
