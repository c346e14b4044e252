//! The `landfall` command, as a user or a CI job sees it.

mod controllers;
mod faults;
mod fleet;
mod helm;
mod input;
mod kind;
mod lane;
mod project;
mod reports;
mod signals;
