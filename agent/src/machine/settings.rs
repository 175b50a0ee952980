//! Which update settings the host should have. Nothing else decides that, so no two steps can undo each other's change.

use models::{protocol::HostSettings, shadow::Order, time::Time};

use super::{Action, Agent, Orders};
use crate::host::Host;

impl Agent {
    /// The next step towards the settings that are wanted now, or none if the host has them.
    pub(super) fn change_settings(
        &self,
        orders: &Orders,
        order: Option<&Order>,
        host: &Host,
        now: Time,
    ) -> Option<Action> {
        self.pin.towards(&host.settings, self.wanted_settings(orders, order, host, now), now)
    }

    /// The settings that are wanted in place of the owner's, if any are.
    fn wanted_settings(&self, orders: &Orders, order: Option<&Order>, host: &Host, now: Time) -> Option<HostSettings> {
        let owners = self.pin.owners(&host.settings);
        let past_waves = HostSettings { ignore_waves: true, ..owners.clone() };
        let Some(order) = order else {
            return self.is_look_past_waves_due(orders, host, now).then_some(past_waves);
        };
        if !self.is_pursuing(orders, order, host) {
            return None;
        }
        if self.commit().is_some() {
            // The last check before the activation must see a version that waves still hold back.
            return (order.ignore_waves && self.needs_last_check(host)).then_some(past_waves);
        }
        let ignore_waves = order.ignore_waves || owners.ignore_waves;
        let pinned = HostSettings { version_lock: format!("v{}", order.version), ignore_waves };
        (order.pin && !self.has_image(order)).then_some(pinned)
    }
}
