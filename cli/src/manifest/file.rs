//! Reading a manifest. A path goes in, or `-` for standard input, and the text comes out.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use anyhow::{Context, Result, ensure};

const MAX_MEBIBYTES: u64 = 64;
const MAX_BYTES: u64 = MAX_MEBIBYTES * 1024 * 1024;

pub(crate) fn read(path: &Path) -> Result<String> {
    let name = path.display();
    // One byte beyond the limit is enough to tell that a file is too large.
    let bytes = read_at_most(path, MAX_BYTES + 1).with_context(|| format!("cannot read {name}"))?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "{name} is larger than {MAX_MEBIBYTES} MiB");
    decode(&bytes).with_context(|| format!("{name} is neither UTF-8 nor UTF-16 with a byte order mark"))
}

fn read_at_most(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if path == "-" {
        io::stdin().take(limit).read_to_end(&mut bytes)?;
    } else {
        File::open(path)?.take(limit).read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}

/// Decodes UTF-8, or UTF-16 if a byte order mark says so, which is what PowerShell's `>` writes. Returns `None` if the
/// bytes are malformed.
pub(super) fn decode(bytes: &[u8]) -> Option<String> {
    let (text, _encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed { None } else { Some(text.into_owned()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_order_mark_chooses_the_encoding() {
        assert_eq!(decode(b"\xef\xbb\xbf\xc3\xa9").as_deref(), Some("é"));
        assert_eq!(decode(b"\xff\xfe\xe9\x00").as_deref(), Some("é"));
        assert_eq!(decode(b"\xfe\xff\x00\xe9").as_deref(), Some("é"));
    }

    #[test]
    fn malformed_text_is_refused_and_not_repaired() {
        let latin_1 = b"caf\xe9";
        let unpaired_surrogate = b"\xff\xfe\x00\xd8a\x00";
        let half_a_code_unit = b"\xff\xfea\x00b";
        assert_eq!(decode(latin_1), None);
        assert_eq!(decode(unpaired_surrogate), None);
        assert_eq!(decode(half_a_code_unit), None);
    }
}
