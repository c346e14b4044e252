//! Finds what keeps a check from having a verdict: data that a dump lacks, hardware that is not known,
//! or a program that is only simulated.

pub mod dangling;
pub mod gaps;
pub mod unknown_hardware;
pub mod unmodelled;
