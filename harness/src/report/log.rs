//! The debug log, which `LANDFALL_LOG` turns on. It goes to standard error, and never to a report.

use std::io::{self, Write};
use std::str::FromStr;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::time::Uptime;
use tracing_subscriber::layer::{Layer, SubscriberExt};

use super::terminal::print_stderr;
use crate::util::text::printable;
use crate::util::yaml::Problem;

const VARIABLE: &str = "LANDFALL_LOG";

/// Starts logging at the level that `LANDFALL_LOG` names, if it names one.
pub fn init_from_env() -> Result<(), Problem> {
    let Some(value) = std::env::var_os(VARIABLE).filter(|value| !value.is_empty()) else {
        return Ok(());
    };
    let value = value.to_string_lossy();
    let level = LevelFilter::from_str(&value).map_err(|_| {
        Problem::new(format!(
            "{VARIABLE} is {value}, which is not one of: off, error, warn, info, debug, trace"
        ))
    })?;

    // Only Landfall's own events are logged, because kube's can quote whole objects, even Secrets.
    let filter = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    let layer = tracing_subscriber::fmt::layer()
        .with_timer(Uptime::default())
        .with_target(false)
        .with_writer(|| LogLine);
    // A test program that embeds Landfall may have installed a subscriber of its own.
    let _ = tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(layer.with_filter(filter)),
    );
    Ok(())
}

/// Prints a log line like any other output, so that a user's text in it can't drive the terminal.
struct LogLine;

impl Write for LogLine {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        print_stderr(printable(String::from_utf8_lossy(line).trim_end()));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
