//! What processes have used, by the kernel's account.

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
    /// The most that was resident at any time, the program's own code included.
    pub peak_mib: f64,
    pub cpu: Duration,
}

impl Usage {
    /// None once the process has ended.
    pub fn of(pid: u32) -> Option<Self> {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let kib: f64 = status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse().ok()?;
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let user_and_system = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
        let ticks = user_and_system.map(|ticks| ticks.parse::<u32>().ok()).sum::<Option<u32>>()?;
        // Each of the two is rounded down, by half a tick on average, which would add up over a thousand agents.
        Some(Self { peak_mib: kib / 1024.0, cpu: TICK * (ticks + 1) })
    }
}

/// The last reading of each process, by program and ID. It outlives the process, which dies with its node.
#[derive(Default)]
pub(crate) struct Meter {
    readings: RefCell<HashMap<(String, u32), Usage>>,
    /// How many processes ended by themselves, and so had no last reading.
    pub missed: Cell<usize>,
}

impl Meter {
    pub fn read(&self, program: &str, pid: u32) {
        self.readings.borrow_mut().extend(Usage::of(pid).map(|usage| ((program.into(), pid), usage)));
    }

    /// For each program, the CPU of all its processes, and the highest of their peaks.
    pub fn totals(&self) -> BTreeMap<String, Usage> {
        let mut totals = BTreeMap::<_, Usage>::new();
        for ((program, _), usage) in self.readings.borrow().iter() {
            let total = totals.entry(program.clone()).or_default();
            *total = Usage { peak_mib: total.peak_mib.max(usage.peak_mib), cpu: total.cpu + usage.cpu };
        }
        totals
    }
}

/// The ticks of the whole machine so far: those that were not idle, and all.
pub(crate) fn machine_ticks() -> (f64, f64) {
    let stat = fs::read_to_string("/proc/stat").unwrap_or_default();
    let ticks: Vec<f64> = stat.split_whitespace().skip(1).take(8).filter_map(|ticks| ticks.parse().ok()).collect();
    let (all, idle) = (ticks.iter().sum::<f64>(), ticks.iter().skip(3).take(2).sum::<f64>());
    (all - idle, all)
}
