//! The package managers of a host. Its folders go in. Which manager is at work comes out, and a fingerprint of what is installed.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    os::unix::fs::MetadataExt,
    path::Path,
};

use models::text::fingerprint;
use rustix::process::{FlockType, fcntl_getlk};

use super::host_root::HostRoot;

/// The folders that the locks and the databases are in.
const FOLDERS: [&str; 3] = ["/run", "/var/lib", "/usr/lib"];

/// Each lock file, with who takes it. dnf, yum and zypper install through rpm.
const LOCKS: [(&str, &str); 5] = [
    ("/var/lib/dpkg/lock-frontend", "apt or dpkg"),
    ("/var/lib/dpkg/lock", "dpkg"),
    ("/run/unattended-upgrades.lock", "unattended-upgrades"),
    ("/var/lib/rpm/.rpm.lock", "rpm"),
    ("/usr/lib/sysimage/rpm/.rpm.lock", "rpm"),
];

/// The files that change with every installed or removed package, and not when a manager only reads.
///
/// dpkg and rpm rewrite their databases only at the end of a run. Their journals, `updates` and `-wal`, change before a
/// package's script asks for a reboot.
const DATABASES: [&str; 9] = [
    "/var/lib/dpkg/status",
    "/var/lib/dpkg/updates",
    "/var/lib/rpm/rpmdb.sqlite",
    "/var/lib/rpm/rpmdb.sqlite-wal",
    "/var/lib/rpm/Packages",
    "/var/lib/rpm/Packages.db",
    "/usr/lib/sysimage/rpm/rpmdb.sqlite",
    "/usr/lib/sysimage/rpm/rpmdb.sqlite-wal",
    "/usr/lib/sysimage/rpm/Packages.db",
];

/// Describes the first lock that a package manager holds.
pub(super) fn held_lock(root: &HostRoot) -> Result<Option<String>, String> {
    for folder in FOLDERS {
        root.require_folder(folder)?;
    }
    for (lock, holder) in LOCKS {
        if is_locked(&root.join(lock)).map_err(|error| format!("cannot test the lock {lock} on the host: {error}"))? {
            return Ok(Some(format!("the host is installing packages: {holder} holds {lock}")));
        }
    }
    Ok(None)
}

/// Only asks the kernel. To take the lock, however briefly, could fail an upgrade.
fn is_locked(path: &Path) -> io::Result<bool> {
    match File::open(path) {
        Ok(file) => Ok(fcntl_getlk(file, &FlockType::WriteLock.into())?.is_some()),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        Err(error) => Err(error),
    }
}

/// A fingerprint of the installed packages. A host with no package database, such as Flatcar, is updated as one image, and its
/// kernel stands for that.
pub(super) fn installed(root: &HostRoot, kernel: &str) -> String {
    let databases = DATABASES.iter().filter_map(|database| fs::metadata(root.join(database)).ok());
    // rpm touches its empty journal even in a run that installs nothing.
    let databases = databases.filter(|file| file.len() > 0);
    let states: String =
        databases.map(|file| format!("{} {} {} ", file.len(), file.mtime(), file.mtime_nsec())).collect();
    format!("{:016x}", fingerprint(&[if states.is_empty() { kernel } else { &states }]))
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    #[test]
    fn the_fingerprint_follows_the_database_and_without_one_the_kernel() {
        let folder = TempDir::new().unwrap();
        let root = HostRoot(folder.path().into());
        assert_ne!(installed(&root, "6.1"), installed(&root, "6.2"));

        fs::create_dir_all(root.join("/var/lib/dpkg")).unwrap();
        fs::write(root.join("/var/lib/dpkg/status"), "one package").unwrap();
        let before = installed(&root, "6.1");
        assert_eq!(installed(&root, "6.2"), before);
        fs::write(root.join("/var/lib/dpkg/status"), "two packages").unwrap();
        assert_ne!(installed(&root, "6.1"), before);
    }

    #[test]
    fn the_fingerprint_changes_while_dpkg_is_still_at_work() {
        let folder = TempDir::new().unwrap();
        let root = HostRoot(folder.path().into());
        let journal = root.join("/var/lib/dpkg/updates");
        fs::create_dir_all(&journal).unwrap();
        fs::write(root.join("/var/lib/dpkg/status"), "one package").unwrap();
        File::open(&journal).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();

        let before = installed(&root, "6.1");
        fs::write(journal.join("0000"), "Status: install ok half-configured").unwrap();
        assert_ne!(installed(&root, "6.1"), before);
    }

    /// The files change as those of rpm 4.18 do.
    #[test]
    fn the_fingerprint_changes_while_rpm_is_still_at_work_but_not_when_it_installs_nothing() {
        for database_folder in ["/var/lib/rpm", "/usr/lib/sysimage/rpm"] {
            let folder = TempDir::new().unwrap();
            let root = HostRoot(folder.path().into());
            let database_folder = root.join(database_folder);
            let journal = database_folder.join("rpmdb.sqlite-wal");
            fs::create_dir_all(&database_folder).unwrap();
            fs::write(database_folder.join("rpmdb.sqlite"), "one package").unwrap();
            fs::write(&journal, "").unwrap();
            let before = installed(&root, "6.1");

            File::open(&journal).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
            assert_eq!(installed(&root, "6.1"), before);
            fs::write(&journal, "a second package").unwrap();
            assert_ne!(installed(&root, "6.1"), before);
        }
    }

    /// The kind story `linux` has a lock that dpkg holds.
    #[test]
    fn a_lock_file_that_nobody_holds_is_no_obstacle_and_a_missing_mount_is_an_error() {
        let folder = TempDir::new().unwrap();
        let root = HostRoot(folder.path().into());
        fs::create_dir_all(root.join("/var/lib/dpkg")).unwrap();
        fs::create_dir_all(root.join("/run")).unwrap();
        fs::write(root.join("/var/lib/dpkg/lock"), "").unwrap();
        assert!(held_lock(&root).unwrap_err().starts_with("the host's folder /usr/lib does not"));
        fs::create_dir_all(root.join("/usr/lib")).unwrap();
        assert_eq!(held_lock(&root), Ok(None));
    }
}
