//! The words of a node's status, side by side. A value for each wording goes in, and its reason, its message and any
//! advice come out, to be compared with `snapshot.txt`.
//!
//! After a change of wording, run `UPDATE_SNAPSHOTS=1 cargo test -p brupop-planner messages`, and read the diff.

mod activities;
mod blockers;
mod examples;
mod variants;
mod waits;

use std::{env, fs};

const SNAPSHOT: &str = include_str!("snapshot.txt");
const SNAPSHOT_PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/render/tests/messages/snapshot.txt");

fn all_messages() -> String {
    let sections = [
        ("Blockers, each with its advice", blockers::lines()),
        ("A release that is too new, with and without an approval to come", blockers::lines_before_approval()),
        ("Blockers of a node in the generated policy", blockers::lines_under_the_chart()),
        ("Blockers of a release that has failed on another node", blockers::lines_after_a_failure()),
        ("Nodes with no version to get", blockers::idle_lines()),
        ("Nodes that wait for other nodes", waits::lines()),
        ("Nodes that are far back in the queue", waits::far_back_lines()),
        ("Why a pod is not surged", waits::no_surge_lines()),
        ("Nodes that hold a slot", activities::lines()),
        ("Blockers of a NodeOperation, each with its advice", blockers::operation_lines()),
        ("Nodes that hold a slot for a NodeOperation", activities::operation_lines()),
        ("Linux nodes", blockers::linux_lines()),
    ];
    sections.map(|(title, lines)| format!("# {title}\n\n{}\n", lines.join("\n"))).join("\n")
}

#[test]
fn every_message_is_as_in_the_snapshot() {
    let messages = all_messages();
    if env::var_os("UPDATE_SNAPSHOTS").is_some() {
        fs::write(SNAPSHOT_PATH, messages).unwrap();
        return;
    }
    let same_lines = SNAPSHOT.lines().zip(messages.lines()).take_while(|(stored, new)| stored == new).count();
    assert!(
        messages == SNAPSHOT,
        "the messages first differ at {SNAPSHOT_PATH}:{}\n  stored: {}\n     new: {}\n\
         If that is intended, run this test with UPDATE_SNAPSHOTS=1, and read the diff.",
        same_lines + 1,
        SNAPSHOT.lines().nth(same_lines).unwrap_or("(the end)"),
        messages.lines().nth(same_lines).unwrap_or("(the end)"),
    );
}
