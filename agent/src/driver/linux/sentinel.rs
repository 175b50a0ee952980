//! The files by which a host asks for a reboot. Their paths go in, and the packages that need a reboot come out, if one is due.

use std::{
    collections::BTreeSet,
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use super::host_root::{HostRoot, without_var_run};

/// Returns `None` if none of the `sentinels` exists.
pub(super) fn check(root: &HostRoot, sentinels: &[PathBuf]) -> Result<Option<Vec<String>>, String> {
    let mut is_due = false;
    let mut packages = BTreeSet::new();
    for sentinel in sentinels {
        root.require_folder(mounted_folder(sentinel))?;
        let path = root.join(sentinel);
        match fs::symlink_metadata(&path) {
            Ok(_) => is_due = true,
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            Err(error) => return Err(format!("cannot look for {} on the host: {error}", sentinel.display())),
        }
        // Only Debian and Ubuntu keep this list, and the reboot is due with or without it.
        let list = fs::read(path.with_added_extension("pkgs")).unwrap_or_default();
        packages.extend(String::from_utf8_lossy(&list).split_whitespace().map(String::from));
    }
    Ok(is_due.then(|| packages.into_iter().collect()))
}

/// The folder that must be there for a missing sentinel to mean anything. A boot empties `/run`, so a folder below it may
/// come only with its sentinel.
fn mounted_folder(sentinel: &Path) -> &Path {
    if without_var_run(sentinel).starts_with("/run") {
        Path::new("/run")
    } else {
        sentinel.parent().unwrap_or(sentinel)
    }
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    /// Checks a host that has these files.
    fn check_with(files: &[(&str, &[u8])], sentinel: &str) -> Result<Option<Vec<String>>, String> {
        let folder = TempDir::new().unwrap();
        let root = HostRoot(folder.path().into());
        for (path, contents) in files {
            fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
            fs::write(root.join(path), contents).unwrap();
        }
        check(&root, &["/run/reboot-needed".into(), sentinel.into()])
    }

    #[test]
    fn any_sentinel_makes_a_reboot_due_and_names_each_package_once() {
        let files: [(_, &[u8]); 2] =
            [("/run/reboot-required", b""), ("/run/reboot-required.pkgs", b"linux-base\r\nlibc6\n\nlinux-base\n")];
        for sentinel in ["/run/reboot-required", "/var/run/reboot-required"] {
            assert_eq!(check_with(&files, sentinel), Ok(Some(vec!["libc6".into(), "linux-base".into()])));
        }
        assert_eq!(check_with(&[("/run/reboot-needed", b"kexec")], "/run/reboot-required"), Ok(Some(Vec::new())));
    }

    #[test]
    fn no_reboot_is_due_without_a_sentinel_even_if_its_folder_in_run_is_yet_to_be_made() {
        let files: [(_, &[u8]); 1] = [("/run/reboot-required.pkgs", b"libc6")];
        assert_eq!(check_with(&files, "/run/reboot-required"), Ok(None));
        assert_eq!(check_with(&files, "/run/smart-restart/reboot-hint-marker"), Ok(None));
    }

    #[test]
    fn a_folder_that_is_not_mounted_fails_the_check() {
        assert!(check_with(&[], "/run/reboot-required").unwrap_err().starts_with("the host's folder /run does not"));
        let error = check_with(&[("/run/utmp", b"")], "/opt/patch/reboot").unwrap_err();
        assert!(error.starts_with("the host's folder /opt/patch does not"), "{error}");
    }
}
