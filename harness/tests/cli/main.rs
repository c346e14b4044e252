//! Tests the `landfall` command as a user or a CI job sees it.
//!
//! The tests that are slow, or that need Docker, Chromium or root, are ignored by default.
//! `ci/slow-tests` runs them.
//!
//! Each test writes its input to a temporary folder, runs the real binary there, and looks at the
//! exit code, the output and the reports. The shared helpers are in [`project`].

mod action;
mod chainsaw;
mod controllers;
mod diff;
mod errors;
mod existing;
mod fix;
mod fleet;
mod hardware;
mod helm;
mod input;
mod isolation;
mod kind;
mod lane;
mod limits;
mod output;
mod page;
mod project;
mod providers;
mod reports;
mod secrets;
mod signals;
mod verdicts;
mod watch;
mod webhooks;
mod welcome;
