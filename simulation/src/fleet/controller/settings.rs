//! What the chart does for the controller: chart values go in, and the planner's settings for the fleet come out.

use models::{policy::FreezeSpec, schedule::Tz};
use planner::cluster::FleetSettings;
use serde_json::Value;

pub(super) fn from_chart_values(values: &Value) -> FleetSettings {
    let default = FleetSettings::default();

    // The limit is a JSON number or a JSON string, and both parse once their quotes are gone.
    let limit = values["fleet"]["maxUnavailable"].to_string();
    let max_unavailable = limit.trim_matches('"').parse().unwrap_or(default.max_unavailable);

    let freezes: Vec<FreezeSpec> = serde_json::from_value(values["fleet"]["freezes"].clone()).unwrap_or_default();
    let freezes = freezes.iter().filter_map(|freeze| freeze.check(Tz::UTC).ok()).collect();

    let adopt_after = match values["defaultPolicy"]["adoptAfter"].as_str() {
        // The value `never` is not a duration, and so becomes `None`.
        Some(text) => text.parse().ok(),
        None => default.adopt_after,
    };
    let surge_enabled = values["surge"]["enabled"] == true;
    let linux_enabled = values["linux"]["enabled"] == true;
    FleetSettings { max_unavailable, freezes, adopt_after, surge_enabled, linux_enabled, ..default }
}
