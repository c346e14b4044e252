//! Runs cases on clusters, and reports what happens as [`Event`]s.
//!
//! A [`Runner`] hands cases to its [`Worker`]s. Each worker provides a clean cluster, runs a case's
//! steps on it, and returns a [`CaseResult`]. Nothing here prints or writes a report.

mod check;
mod event;
mod evidence;
mod fix;
mod gpu_operator;
mod last_errors;
mod queue;
mod record;
mod redaction;
mod result;
mod runner;
mod signals;
mod steps;
mod worker;

pub use check::check;
pub use event::Event;
pub use fix::{Fix, find_fix};
pub use queue::{jobs_for_stacks, suitable_jobs};
pub use result::{CaseResult, NodeState, Outcome, StepTiming};
pub use runner::{Runner, Settings};
pub use signals::with_signal_handling;
pub use worker::Worker;
