//! The packages, the sentinel and the locks of a Linux host in the model. The script's events change them, and the agent's
//! driver and the oracles read them.

#[derive(Default)]
pub(super) struct LinuxState {
    /// How many times packages have been installed.
    pub installed: u32,
    /// The value of `installed` at the last boot, which stands for the running kernel.
    pub kernel: u32,
    pub has_sentinel: bool,
    /// Whether something on the host makes the sentinel again at each boot.
    pub sentinel_returns: bool,
    /// How many locks and inhibitors are held.
    pub obstacles: u32,
    pub is_check_broken: bool,
    /// Whether there has been a sentinel in this boot.
    pub was_due: bool,
    /// The value of `installed` at the last automatic reboot, unless another may follow with the same packages.
    pub rebooted_with: Option<u32>,
}

impl LinuxState {
    pub fn boot(&mut self) {
        self.kernel = self.installed;
        self.has_sentinel = self.sentinel_returns;
        self.was_due = self.has_sentinel;
    }
}
