//! Tests that a patch changes only the marks that the operator owns.

use super::*;

/// The marks of a cordoned Node that has this record, and on which these field managers have written the cordon.
fn cordoned(record: &str, managers: &[&str]) -> Marks {
    let fields = json!({"f:spec": {"f:unschedulable": {}}});
    let managed_fields: Vec<_> =
        managers.iter().map(|manager| json!({"manager": manager, "fieldsV1": fields})).collect();
    marks_of(json!({
        "metadata": {"annotations": {names::MARKS_ANNOTATION: record}, "managedFields": managed_fields},
        "spec": {"unschedulable": true},
    }))
}

fn marks_of(node: Value) -> Marks {
    let node: Node = serde_json::from_value(node).unwrap();
    Marks::of(&node).unwrap()
}

/// Whether removing the cordon from `marks` gives a patch that uncordons the Node.
fn uncordons(marks: &Marks) -> bool {
    let mut next = marks.clone();
    next.remove(Mark::Cordon);
    let patch = marks.patch(&next, "7");
    patch["spec"].get("unschedulable") == Some(&Value::Null)
}

#[test]
fn only_our_own_cordon_is_lifted() {
    let recorded = r#"{"marks":["cordon"]}"#;
    assert!(uncordons(&cordoned(recorded, &["brupop"])));
    assert!(uncordons(&cordoned(r#"{"inherited":["cordon"]}"#, &["unknown"])));
    assert!(!uncordons(&cordoned("{}", &["kubectl"])));
    assert!(!uncordons(&cordoned(recorded, &["kubectl"])), "somebody else uncordoned and cordoned again");
    assert!(!uncordons(&cordoned(recorded, &["brupop", "argo"])), "somebody else applied the cordon too");
}

#[test]
fn adding_a_mark_that_is_there_does_not_make_it_ours() {
    let mut marks = cordoned("{}", &[]);
    marks.add(Mark::Cordon);
    assert!(!uncordons(&marks));
}

#[test]
fn a_mark_and_its_record_are_one_conditional_write() {
    let mut next = Marks::default();
    next.add(Mark::Cordon);
    let patch = Marks::default().patch(&next, "7");
    assert_eq!(patch["spec"], json!({"unschedulable": true}));
    assert_eq!(patch["metadata"]["annotations"][names::MARKS_ANNOTATION], r#"{"marks":["cordon"]}"#);
    assert_eq!(patch["metadata"]["resourceVersion"], "7");
}

#[test]
fn a_field_of_a_later_release_is_kept() {
    let marks = cordoned(r#"{"marks":["cordon"],"later":7}"#, &[]);
    let mut next = marks.clone();
    next.remove(Mark::Cordon);
    let patch = marks.patch(&next, "7");
    assert_eq!(patch["metadata"]["annotations"][names::MARKS_ANNOTATION], r#"{"later":7}"#);
}

#[test]
fn adding_or_removing_the_update_pending_taint_keeps_the_other_taints() {
    let gpu_taint = json!({"key": "gpu", "effect": "NoSchedule"});
    let untainted = marks_of(json!({"spec": {"taints": [gpu_taint]}}));
    let mut tainted = untainted.clone();
    tainted.add(Mark::Steering);
    assert_eq!(untainted.patch(&tainted, "7")["spec"]["taints"][1]["effect"], "PreferNoSchedule");
    assert_eq!(tainted.patch(&untainted, "8")["spec"]["taints"], json!([gpu_taint]));
}
