//! The wait for Jobs. The state of a cordoned node goes in, and a wait or the start of the evictions comes out.

use models::{drain::Role, shadow::Step, time::Time};

use crate::drain::{DrainAction, DrainState, message::Message};

/// Lets the pods of Jobs finish, until `drain.waitForJobs` after the cordon.
pub(super) fn wait_for_jobs(state: &DrainState, cordoned_at: Time, now: Time) -> DrainAction {
    let mut job_pods = state.running_pods();
    job_pods.retain(|&index| state.pods[index].role == Role::Job);
    let until = cordoned_at + state.permit.rules.wait_for_jobs;
    if now < until
        && let Some(&first) = job_pods.first()
    {
        let pod = &state.pods[first].namespaced_name();
        let detail = Message::LettingJobFinish { pod, at_most: state.permit.rules.wait_for_jobs }.to_string();
        return DrainAction::Wait { step: Step::WaitingForJobs, detail, until, awaited: job_pods };
    }

    let mut record = state.record();
    record.evicting_since = Some(now);
    DrainAction::WriteMarks(state.marks_with(record))
}
