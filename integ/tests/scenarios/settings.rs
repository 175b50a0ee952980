//! Each program checks its settings when it starts, and exits with a message that names the bad one.

use std::process::Command;

use crate::prelude::{Result, assert_contains};

/// Starts a program with one variable set, expects it to fail, and returns its termination log.
fn termination_message(program: &str, variable: &str, value: &str) -> Result<String> {
    let log = tempfile::NamedTempFile::new()?;
    let mut command = Command::new(brupop_integ::program(&format!("brupop-{program}"))?);
    let output = command
        .env_clear()
        .env("MY_NODE_NAME", "a")
        .env("TERMINATION_LOG", log.path())
        .env(variable, value)
        .output()?;
    assert!(!output.status.success(), "{variable}={value}");

    // The program prints the message too.
    let message = std::fs::read_to_string(log.path())?;
    let first_line = message.lines().next().unwrap_or("an empty termination log");
    let printed = String::from_utf8([output.stdout, output.stderr].concat())?;
    assert_contains(printed, first_line);
    Ok(message)
}

#[test]
fn a_bad_setting_ends_the_program_naming_the_setting_the_value_and_an_example() -> Result<()> {
    let bad_settings = [
        ("controller", "MAX_CONCURRENT_UPDATE", "-1"),
        ("controller", "SCHEDULER_CRON_EXPRESSION", "* * 25 * * * *"),
        ("controller", "UPDATE_WINDOW_START", "9 o'clock"),
        ("controller", "UPDATE_WINDOW_STOP", "24:00:00"),
        ("controller", "EXCLUDE_FROM_LB_WAIT_TIME_IN_SEC", "1.5"),
        ("controller", "FLEET_FREEZES", "christmas"),
        ("controller", "FLEET_PAUSED", "perhaps"),
        ("controller", "DEFAULT_POLICY_ADOPT_AFTER", "soon"),
        ("controller", "LEASE_DURATION", "10ms"),
        ("agent", "MY_NODE_NAME", "Not/A/Name"),
        ("agent", "UPDATE_CHECK_INTERVAL", "0s"),
        ("agent", "APISERVER_SERVICE_PORT", "70000"),
        ("agent", "LOGGING_FORMATTER", "fancy"),
        ("linux-agent", "SENTINEL_FILES", "[]"),
        ("linux-agent", "CHECK_COMMAND", "needs-restarting -r"),
        ("apiserver", "APISERVER_INTERNAL_PORT", "https"),
        ("apiserver", "CERTIFICATE_LIFETIME", "1s"),
        ("apiserver", "LOGGING_ANSI_ENABLED", "yes please"),
        ("apiserver", "TRACING_FILTER_DIRECTIVE", "a=b=c"),
        ("apiserver", "BIND_ADDRESS", "localhost"),
    ];
    for (program, variable, value) in bad_settings {
        let message = termination_message(program, variable, value)?;
        for part in [variable, value, "for example"] {
            assert_contains(&message, part);
        }
    }
    Ok(())
}

#[test]
fn a_missing_kubeconfig_is_named() -> Result<()> {
    for program in ["agent", "linux-agent", "controller", "apiserver"] {
        let missing_file = termination_message(program, "KUBECONFIG", "/no/such/file")?;
        assert_contains(missing_file, "cannot use the kubeconfig /no/such/file");
        let unset = termination_message(program, "UNRELATED", "")?;
        assert_contains(unset, "--kubeconfig (KUBECONFIG) is needed");
    }
    Ok(())
}
