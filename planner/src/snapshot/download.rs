//! Whether a download has failed. An order and the agent's progress go in, and a failure comes out if there is one.

use models::{
    shadow::{Cause, Failure, Order, Progress, Step},
    time::{Span, Time},
};

use super::NodeView;
use crate::timed::Timed;

/// How long the agent may take to acknowledge an order. One that is alive does so within seconds.
const ANSWER_TIMEOUT: Span = Span::minutes(3);
/// How long a download may stay unfinished. The agent fails a download sooner, so this catches only an agent that died.
const DOWNLOAD_TIMEOUT: Span = Span::minutes(30);

/// Why the agent has failed to download what `order` asks for, if it has.
pub(crate) fn download_failure(node: &NodeView, order: &Order, now: Time) -> Timed<Option<Failure>> {
    let timeout = match node.status().and_then(|status| status.progress(&order.attempt)) {
        Some(Progress { failure: Some(failure), .. }) => return Timed::lasting(Some(failure.clone())),
        Some(Progress { step: Step::Downloading, .. }) => DOWNLOAD_TIMEOUT,
        Some(_) => return Timed::lasting(None),
        None => ANSWER_TIMEOUT,
    };
    let deadline = order.since + timeout;
    if now < deadline {
        return Timed::until(deadline, None);
    }
    Timed::lasting(Some(Failure::new(Cause::AgentSilent, format!("the agent has not answered for {timeout}"))))
}
