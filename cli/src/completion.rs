//! Tab completion. The words typed so far go in, and the subcommands or flags that could come next come out.
//!
//! kubectl asks by running this program under the name `kubectl_complete-brs`. A shell that completes `kubectl-brs`
//! directly uses the script that the command `completion` prints.

use clap::CommandFactory;
use clap_complete::Shell;

use crate::arguments::Arguments;

const FLAGS_THAT_TAKE_A_FILE: [&str; 3] = ["-f", "--filename", "--kubeconfig"];

// The last line of an answer is a Cobra directive, which tells kubectl whether to offer file names too.
const OFFER_FILES: &str = ":0\n";
const OFFER_NO_FILES: &str = ":4\n";

/// The words after `kubectl brs`, if kubectl has run this program to complete the last of them.
pub(crate) fn requested_words() -> Option<Vec<String>> {
    let mut words = std::env::args_os().map(|word| word.to_string_lossy().into_owned());
    let program = words.next()?;
    let program = program.strip_suffix(".exe").unwrap_or(&program);
    if program.ends_with("kubectl_complete-brs") { Some(words.collect()) } else { None }
}

/// The answer for kubectl: the completions of the last word, one a line, and then the directive.
pub(crate) fn candidates(words: &[String]) -> String {
    let (partial, earlier) = match words.split_last() {
        Some((last, earlier)) => (last.as_str(), earlier),
        None => ("", words),
    };
    let mut root = Arguments::command();
    root.build();
    let command = earlier.iter().find_map(|word| root.find_subcommand(word)).unwrap_or(&root);

    let mut names: Vec<String> = command.get_subcommands().map(|child| child.get_name().to_owned()).collect();
    if partial.starts_with('-') {
        for flag in command.get_arguments().filter_map(|argument| argument.get_long()) {
            names.push(format!("--{flag}"));
        }
    }

    let mut answer = String::new();
    for name in names {
        if name.starts_with(partial) {
            answer.push_str(&name);
            answer.push('\n');
        }
    }
    let expects_file = earlier.last().is_some_and(|flag| FLAGS_THAT_TAKE_A_FILE.contains(&flag.as_str()));
    answer.push_str(if expects_file { OFFER_FILES } else { OFFER_NO_FILES });
    answer
}

/// The completion script of `kubectl-brs` for a shell.
pub(crate) fn script(shell: Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "kubectl-brs", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}
