//! Tests the `landfall` command as a user or a CI job sees it.
//!
//! The slow tests are ignored and named `nightly_…`, which is how `ci/slow-tests` finds them.
//!
//! Each test writes its input to a temporary folder, runs the real binary there, and looks at the
//! exit code, the output and the reports. The shared helpers are in [`project`].

mod chainsaw;
mod controllers;
mod errors;
mod existing;
mod fleet;
mod helm;
mod input;
mod isolation;
mod kind;
mod lane;
mod output;
mod page;
mod project;
mod providers;
mod reports;
mod secrets;
mod signals;
mod watch;
mod webhooks;
mod welcome;
