//! Tests of maintenance windows that have a duration. Cron windows with no duration are tested in `triggers`.

use models::{shadow::Reason, time::Span};
use serde_json::json;

use crate::fixture::Cluster;

#[test]
fn a_closing_window_cancels_what_is_not_cordoned_and_the_longest_wait_goes_first_next_time() {
    let mut cluster = Cluster::new(0, json!({"schedule": {"windows": [{"start": "12:00", "duration": "10m"}]}}));
    cluster.join("y", json!({}));
    cluster.join("z", json!({}));
    cluster.run_until_stable();
    assert_eq!(cluster.reboot("y"), "z");
    assert_eq!(cluster.wait(Span::minutes(10)), "");
    cluster.join("a", json!({}));
    cluster.assert_reason("a", Reason::OutsideWindow, "next window Tue 2 Jun 12:00 UTC");
    assert_eq!(cluster.wait(Span::minutes(23 * 60 + 50)), "z");
}
