//! The pure half of the Linux driver. The host's state and the results of checks go in, and commands come out that keep the
//! shadow's [`LinuxReport`] true.
//!
//! The stored report is also the driver's memory of the last boot, by which it knows that a reboot has not helped.

use models::{
    linux::{DueReboot, LinuxReport, PreviousBoot, RebootNeed},
    shadow::{BottlerocketShadowSpec, BottlerocketShadowStatus, Cause, Failure, Order, Report, Step},
    time::{Span, Time},
    version,
};

use super::host::{Command, CommandResult, LinuxHost};
use crate::driver::{Activity, CHECKED_AT_MAX_AGE, Context, Driver, Goal, HostSummary, Idle, Next, RebootReadiness};

/// A reboot has helped once the host has gone this long without asking for another. A sentinel that comes back may take
/// minutes to do so.
const HAS_HELPED_AFTER: Span = Span::minutes(60);
/// How often the host is looked at while something keeps it from rebooting.
const OBSTACLE_POLL: Span = Span::seconds(5);
const BACKOFF: Span = Span::seconds(1);

/// The driver for Linux hosts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Linux {
    /// What the shadow's status is to say of any kind of host.
    report: Report,
    /// What the shadow's annotation is to say. It is absent until the host has been seen.
    current: Option<LinuxReport>,
    /// What that annotation is known to say.
    stored: Option<LinuxReport>,
    /// The name of the OS, from the Node.
    os: String,
    /// The fingerprint of the packages when the host was last seen.
    installed: String,
    last_check: Option<LastCheck>,
    check_interval: Span,
    /// Since when every check has found that no reboot is due.
    not_due_since: Option<Time>,
    backoff_until: Time,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct LastCheck {
    at: Time,
    next_at: Time,
    /// The fingerprint of the packages just before the check.
    installed: String,
}

impl Linux {
    /// Takes in the report that the shadow is seen to have.
    pub fn see_stored(&mut self, stored: Option<LinuxReport>) {
        self.stored = stored;
    }

    /// Takes in the Node's `osImage`.
    pub fn see_os(&mut self, os: &str) {
        self.os = os.into();
    }

    fn record_check(&mut self, result: Result<Option<Vec<String>>, String>, now: Time) {
        let installed = self.installed.clone();
        self.last_check = Some(LastCheck { at: now, next_at: now + self.check_interval, installed: installed.clone() });
        let Some(current) = &mut self.current else { return };
        current.checked = true;
        match result {
            Ok(packages) => {
                current.check_error = None;
                current.due = packages.map(|packages| due_reboot(packages, installed));
                self.report.checked_at.take_if(|checked_at| *checked_at + CHECKED_AT_MAX_AGE <= now);
                self.report.checked_at.get_or_insert(now);
            }
            Err(error) => current.check_error = Some(error),
        }

        let is_not_due = current.need() == RebootNeed::NotDue;
        self.not_due_since = is_not_due.then(|| self.not_due_since.unwrap_or(now));
        if self.not_due_since.is_some_and(|since| since + HAS_HELPED_AFTER <= now) {
            current.rebooted_for = None;
        }
    }

    /// The command that stores the report, if the shadow has another.
    fn store(&self) -> Option<Command> {
        let current = self.current.clone()?.bounded();
        (self.stored.as_ref() != Some(&current)).then(|| Command::Store(current.into()))
    }

    /// The last check, unless it is time for another.
    fn valid_check(&self, host: &LinuxHost, now: Time) -> Option<&LastCheck> {
        let check = self.last_check.as_ref()?;
        // A check that seems to be in the future was made before the clock was set back.
        let is_recent = (check.at..check.next_at).contains(&now);
        let has_installation_ended = check.installed != host.installed && host.obstacle == Ok(None);
        (is_recent && !has_installation_ended).then_some(check)
    }
}

impl Driver for Linux {
    type Host = LinuxHost;
    type Command = Command;
    type CommandResult = CommandResult;

    const HAS_REBOOT_OBSTACLES: bool = true;

    fn resume(status: &BottlerocketShadowStatus, _now: Time) -> Self {
        let checked_at = status.agent.as_ref().and_then(|report| report.checked_at);
        Self { report: Report { checked_at, ..Report::default() }, ..Self::default() }
    }

    fn reset_attempt(&mut self, _now: Time) {}

    fn see_host(&mut self, host: &LinuxHost, context: Context<'_>, _now: Time) -> HostSummary {
        let current = self.current.get_or_insert_with(|| first_report(self.stored.clone(), host));
        current.os.clone_from(&self.os);
        current.obstacle = host.obstacle.clone().unwrap_or_default();
        // A host that is going down stops logind first, which is no error.
        self.report.check_error = host.obstacle.clone().err().filter(|_| context.step != Some(Step::Rebooting));
        self.installed.clone_from(&host.installed);
        self.check_interval = context.check_interval;
        HostSummary { running: version::UNKNOWN, activity: Activity::Free { activated: false }, failure: None }
    }

    fn next(&mut self, goal: Goal<'_>, _host: &LinuxHost, _now: Time) -> Next<Command> {
        match goal {
            Goal::Prepared(order) | Goal::Activated(order) => {
                let message = format!("a Linux node cannot install Bottlerocket {}", order.version);
                Next::Failed(Failure::new(Cause::HostFailed, message))
            }
            Goal::Reverted { .. } => Next::Done,
        }
    }

    /// The report is brought up to date first. The controller withdraws a reboot that is no longer due, and the next boot
    /// compares its packages with those in the report.
    fn before_reboot(&self, host: &LinuxHost, now: Time) -> RebootReadiness<Command> {
        if let Ok(Some(obstacle)) | Err(obstacle) = &host.obstacle {
            return RebootReadiness::Obstacle(obstacle.clone());
        }
        if self.valid_check(host, now).is_none() {
            return RebootReadiness::Execute(Command::Check);
        }
        self.store().map_or(RebootReadiness::Ready, RebootReadiness::Execute)
    }

    fn idle(&mut self, spec: Option<&BottlerocketShadowSpec>, host: &LinuxHost, now: Time) -> Idle<Command> {
        // The new kernel is stored ahead of a check that may be slow, so that the reboot's record has it.
        if let Some(store) = self.store().filter(|_| spec.is_some()) {
            return Idle::Execute(store);
        }
        match self.valid_check(host, now) {
            None => Idle::Execute(Command::Check),
            Some(check) if host.obstacle == Ok(None) => Idle::Wait(check.next_at),
            Some(check) => Idle::Wait(check.next_at.min(now + OBSTACLE_POLL)),
        }
    }

    fn will_execute(&mut self, command: &Command) {
        // A report whose answer is lost may have been stored all the same.
        if matches!(command, Command::Store(_)) {
            self.stored = None;
        }
    }

    fn learn(&mut self, result: CommandResult, now: Time) {
        match result {
            CommandResult::Checked(result) => self.record_check(result, now),
            CommandResult::Stored(report) => self.stored = Some(*report),
        }
    }

    fn is_write(command: &Command) -> bool {
        matches!(command, Command::Store(_))
    }

    fn report(&self) -> &Report {
        &self.report
    }

    fn report_error(&mut self, message: String) {
        self.report.check_error = Some(message);
    }

    fn needs_download(&self, _order: &Order) -> bool {
        false
    }

    fn revert_error(&self, _host: &LinuxHost) -> Option<String> {
        None
    }

    fn is_checking(&self, _now: Time) -> bool {
        false
    }

    fn backoff_until(&self) -> Time {
        self.backoff_until
    }

    fn back_off(&mut self, now: Time) {
        self.backoff_until = now + BACKOFF;
    }
}

/// The report that a new agent process begins with. If the stored one is of an earlier boot, only its memory is kept.
fn first_report(stored: Option<LinuxReport>, host: &LinuxHost) -> LinuxReport {
    let mut report = LinuxReport::default();
    report.boot_id.clone_from(&host.boot_id);
    report.kernel.clone_from(&host.kernel);
    let Some(stored) = stored else { return report };
    if stored.boot_id == host.boot_id {
        return stored;
    }

    let mut previous_boot = PreviousBoot::default();
    previous_boot.kernel = stored.kernel;
    report.rebooted_for = stored.rebooted_for;
    if let Some(due) = stored.due {
        previous_boot.packages = due.packages;
        report.rebooted_for = Some(due.installed);
    }
    report.previous_boot = Some(previous_boot);
    report
}

fn due_reboot(packages: Vec<String>, installed: String) -> DueReboot {
    let mut due = DueReboot::default();
    due.packages = packages;
    due.installed = installed;
    due
}
