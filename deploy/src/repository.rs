//! Where the generator reads and writes. A path within the repository goes in, and one that can be opened comes out.

use std::path::{Path, PathBuf};

pub fn path(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(relative)
}
