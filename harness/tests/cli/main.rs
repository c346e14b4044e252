//! The `landfall` command, as a user or a CI job sees it.

mod chainsaw;
mod controllers;
mod existing;
mod faults;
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
