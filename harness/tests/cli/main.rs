//! The `landfall` command, as a user or a CI job sees it.

mod chainsaw;
mod controllers;
mod existing;
mod faults;
mod fleet;
mod helm;
mod input;
mod kind;
mod lane;
mod page;
mod project;
mod providers;
mod reports;
mod signals;
mod watch;
mod welcome;
