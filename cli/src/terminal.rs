//! Standard output. Text goes in to be printed, and the terminal's size and support for colour come out.

use std::io::{self, ErrorKind, IsTerminal, Write};

/// The size of a terminal, in characters.
pub(crate) struct Size {
    pub columns: usize,
    pub rows: usize,
}

/// Whether anything still reads standard output.
#[derive(PartialEq)]
pub(crate) enum Pipe {
    Open,
    Closed,
}

/// The size of the terminal, if standard output goes to one.
pub(crate) fn size() -> Option<Size> {
    let size = rustix::termios::tcgetwinsize(io::stdout()).ok()?;
    if size.ws_col == 0 {
        return None;
    }
    Some(Size { columns: size.ws_col.into(), rows: size.ws_row.into() })
}

pub(crate) fn supports_colour() -> bool {
    let opted_out = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    io::stdout().is_terminal() && !opted_out
}

/// Prints and flushes. A closed pipe is not an error, because `| head` closes it in ordinary use.
pub(crate) fn print(text: &str) -> io::Result<Pipe> {
    match write_and_flush(text) {
        Ok(()) => Ok(Pipe::Open),
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(Pipe::Closed),
        Err(error) => Err(error),
    }
}

fn write_and_flush(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes())?;
    stdout.flush()
}
