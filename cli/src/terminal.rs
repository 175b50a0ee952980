//! Standard output. Text goes in to be printed, and the terminal's size and support for colour come out.

use std::io::{self, ErrorKind, IsTerminal, Write};

use terminal_size::{Height, Width, terminal_size_of};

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
    let (Width(columns), Height(rows)) = terminal_size_of(io::stdout())?;
    Some(Size { columns: columns.into(), rows: rows.into() })
}

/// A Windows console prints escape sequences as text until it is told to obey them. Elsewhere this does nothing.
pub(crate) fn enable_escape_sequences() {
    // It fails where there is no console, and then none are printed.
    let _ = anstyle_query::windows::enable_ansi_colors();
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
