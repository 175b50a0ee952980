//! Measures processes by reading `/proc`. A process ID goes in, and its CPU time and peak memory come out.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, HashMap},
    fs,
    time::Duration,
};

/// The unit of `/proc`'s times, on every Linux.
const TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    /// The most memory that was resident at any time, the program's own code included.
    pub peak_mib: f64,
    pub cpu: Duration,
}

impl Usage {
    /// What a process has used so far, or `None` once it has ended.
    pub fn of(pid: u32) -> Option<Self> {
        Some(Self { peak_mib: peak_mib(pid)?, cpu: cpu_time(pid)? })
    }
}

fn peak_mib(pid: u32) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let (_, after_key) = status.split_once("VmHWM:")?;
    let kib: f64 = after_key.split_whitespace().next()?.parse().ok()?;
    Some(kib / 1024.0)
}

fn cpu_time(pid: u32) -> Option<Duration> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let (_, after_name) = stat.rsplit_once(')')?;
    let mut fields = after_name.split_whitespace().skip(11);
    let user_ticks: u32 = fields.next()?.parse().ok()?;
    let system_ticks: u32 = fields.next()?.parse().ok()?;
    // The kernel rounds both counts down, by half a tick on average, which would add up over a thousand agents. One
    // more tick makes up for that.
    Some(TICK * (user_ticks + system_ticks + 1))
}

#[derive(PartialEq, Eq, Hash)]
struct ProcessKey {
    program: String,
    pid: u32,
}

/// Keeps the last reading of each process. A reading outlives its process, which dies when its node reboots.
#[derive(Default)]
pub(crate) struct Meter {
    readings: RefCell<HashMap<ProcessKey, Usage>>,
    /// How many processes ended by themselves, and so had no last reading.
    pub missed: Cell<usize>,
}

impl Meter {
    pub fn read(&self, program: &str, pid: u32) {
        if let Some(usage) = Usage::of(pid) {
            self.readings.borrow_mut().insert(ProcessKey { program: program.into(), pid }, usage);
        }
    }

    /// For each program, the CPU time of all its processes, and the highest of their peaks.
    pub fn totals(&self) -> BTreeMap<String, Usage> {
        let mut totals = BTreeMap::<String, Usage>::new();
        for (process, usage) in self.readings.borrow().iter() {
            let total = totals.entry(process.program.clone()).or_default();
            total.peak_mib = total.peak_mib.max(usage.peak_mib);
            total.cpu += usage.cpu;
        }
        totals
    }
}

/// The CPU time of the whole computer since it booted, in ticks.
#[derive(Clone, Copy)]
pub(crate) struct SystemTicks {
    busy: f64,
    total: f64,
}

impl SystemTicks {
    pub fn read() -> Self {
        let stat = fs::read_to_string("/proc/stat").unwrap_or_default();
        // The columns are user, nice, system, idle, iowait, irq, softirq and steal.
        let columns = stat.split_whitespace().skip(1).take(8);
        let ticks: Vec<f64> = columns.filter_map(|column| column.parse().ok()).collect();
        let total: f64 = ticks.iter().sum();
        let idle_and_iowait: f64 = ticks.iter().skip(3).take(2).sum();
        Self { busy: total - idle_and_iowait, total }
    }

    /// The share of the time since `earlier` in which the cores were not idle.
    pub fn busy_share_since(self, earlier: Self) -> f64 {
        (self.busy - earlier.busy) / (self.total - earlier.total)
    }
}
